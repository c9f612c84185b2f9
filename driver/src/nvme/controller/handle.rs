//! A controller as its users hold it: attaching, and what it can do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nvfio_util::{in_parallel, lock};

use super::options::ControllerOptions;
use super::reclaim::reclaim;
use super::state::{ControllerInfo, ControllerState};
use crate::Drive;
use crate::dma::{AddressSpace, Mode};
use crate::nvme::ring::Doorbell;
use crate::nvme::{Error, Failure};
use crate::pci::{Claim, ControllerLock, PciId};
use crate::spec::PAGE;
use crate::spec::registers::Side;
use crate::transport::Transport;

/// A ring of this many commands fills a 2 MiB page, the most that is physically contiguous.
const LARGEST_QUEUE: u16 = 1 << 15;

/// An enabled controller. It is shut down when the last clone, namespace and queue are gone.
#[derive(Clone)]
pub struct Controller {
    pub(in crate::nvme) state: Arc<ControllerState>,
    pub(in crate::nvme) info: Arc<ControllerInfo>,
}

impl Controller {
    /// Resets and enables the claimed drives, all at once, in one address space. A claim has one
    /// controller at a time.
    pub fn attach(
        claims: &[Arc<Claim>],
        mode: Mode,
        options: &ControllerOptions,
    ) -> Result<Vec<Self>, Error> {
        let began = Instant::now();
        claims.iter().try_for_each(|claim| reclaim(claim).map(drop))?;
        let locks: Result<Vec<_>, _> = claims.iter().map(|claim| claim.lock_controller()).collect();
        let locks = locks.map_err(Error::Claim)?;
        let devices: Vec<_> = claims.iter().map(|claim| claim.device()).collect();
        let (space, functions) = AddressSpace::open(mode, &devices)?;
        let space = Arc::new(space);
        in_parallel(claims.iter().cloned().zip(locks).zip(functions), |(claim, function)| {
            let (transport, space) = (Arc::new(function), Arc::clone(&space));
            let id = PciId::of(claim.0.device());
            Self::start(transport, space, Some(claim), id, options, began)
        })
    }

    /// Without a claim it is the simulator.
    pub(crate) fn start(
        transport: Arc<dyn Transport>,
        space: Arc<AddressSpace>,
        claim: Option<(Arc<Claim>, ControllerLock)>,
        id: PciId,
        options: &ControllerOptions,
        began: Instant,
    ) -> Result<Self, Error> {
        let state =
            Arc::new(ControllerState::enable(transport, space, claim, id, options.timeout)?);
        let info = Arc::new(state.configure(options, began.elapsed())?);
        *lock(&state.health) = state.read_health()?;
        Ok(Self { state, info })
    }

    /// Which drive it is.
    pub fn drive(&self) -> Drive {
        self.state.drive
    }

    /// How it addresses memory; `None` for the simulator.
    pub fn mode(&self) -> Option<Mode> {
        self.state.space.mode()
    }

    /// Whether it is the simulator or QEMU's, whose figures say nothing about hardware.
    pub fn is_emulated(&self) -> bool {
        self.state.claim.as_ref().is_none_or(|claim| claim.device().is_emulated())
    }

    /// Its model number.
    pub fn model(&self) -> &str {
        &self.info.data.model
    }

    /// Its serial number.
    pub fn serial(&self) -> &str {
        &self.info.data.serial
    }

    /// Its firmware revision.
    pub fn firmware(&self) -> &str {
        &self.info.data.firmware
    }

    /// How many [`IoQueue`](crate::IoQueue)s can use it at once.
    pub fn queue_pairs(&self) -> usize {
        self.info.queue_pairs.into()
    }

    /// Whether it takes scatter gather lists: see [`QueueOptions::sgl`](crate::QueueOptions::sgl).
    pub fn has_sgls(&self) -> bool {
        self.info.data.has_sgls
    }

    /// Whether it says that it has shadow doorbells, as only virtual controllers do.
    pub fn offers_shadow_doorbells(&self) -> bool {
        self.info.data.has_shadow_doorbells
    }

    /// Whether shadow doorbells are in use.
    pub fn has_shadow_doorbells(&self) -> bool {
        self.state.shadow.get().is_some()
    }

    /// The bytes of host memory buffer that it would like, and those that it has.
    pub fn host_memory(&self) -> [u64; 2] {
        [
            u64::from(self.info.data.host_memory.preferred) * PAGE as u64,
            self.info.host_memory as u64,
        ]
    }

    /// How long it took to open the device, reset it and see it ready.
    pub fn reset_time(&self) -> Duration {
        self.info.reset_time
    }

    /// Why it was given up, if it was.
    pub fn failure(&self) -> Option<Failure> {
        self.state.failure()
    }

    pub(in crate::nvme) fn largest_queue(&self) -> u16 {
        self.info.capabilities.last_queue_entry().min(LARGEST_QUEUE - 1) + 1
    }

    pub(in crate::nvme) fn doorbell(&self, queue: u16, side: Side) -> Doorbell {
        let offset = self.info.capabilities.doorbell_offset(queue, side);
        Doorbell::new(self.state.registers.transport(), offset, self.state.shadow.get())
    }
}
