//! A controller as its users hold it: attaching, and what it can do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::core::{Core, Facts};
use super::doorbell::Doorbell;
use super::{Error, Failure, reclaim};
use crate::Drive;
use crate::dma::{AddressSpace, Mode};
use crate::hardware::Hardware;
use crate::lock::lock;
use crate::parallel::in_parallel;
use crate::pci::Claim;
use crate::spec::registers::Side;

/// A ring of this many commands fills a 2 MiB page, the most that is physically contiguous.
const LARGEST_QUEUE: u16 = 1 << 15;

/// How to set a controller up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ControllerOptions {
    /// Use shadow doorbells if the controller offers them.
    pub shadow_doorbells: bool,
    /// An admin command's deadline; at least five seconds.
    pub timeout: Duration,
}

impl Default for ControllerOptions {
    fn default() -> Self {
        Self { shadow_doorbells: true, timeout: Duration::from_secs(30) }
    }
}

/// An enabled controller. It is shut down when the last clone, namespace and queue are gone.
#[derive(Clone)]
pub struct Controller {
    pub(super) core: Arc<Core>,
    pub(super) facts: Arc<Facts>,
}

impl Controller {
    /// Resets and enables the claimed drives, all at once, in one address space.
    pub fn attach(
        claims: &[Arc<Claim>],
        mode: Mode,
        options: &ControllerOptions,
    ) -> Result<Vec<Self>, Error> {
        let began = Instant::now();
        claims.iter().try_for_each(|claim| reclaim(claim).map(drop))?;
        let devices: Vec<_> = claims.iter().map(|claim| claim.device()).collect();
        let (space, functions) = AddressSpace::open(mode, &devices)?;
        let space = Arc::new(space);
        in_parallel(claims.iter().zip(functions), |(claim, function)| {
            let (hardware, space) = (Arc::new(function), Arc::clone(&space));
            Self::start(hardware, space, Some(Arc::clone(claim)), options, began)
        })
    }

    /// Without a claim it is the simulator.
    pub(crate) fn start(
        hardware: Arc<dyn Hardware>,
        space: Arc<AddressSpace>,
        claim: Option<Arc<Claim>>,
        options: &ControllerOptions,
        began: Instant,
    ) -> Result<Self, Error> {
        let core = Arc::new(Core::enable(hardware, space, claim, options.timeout)?);
        let facts = Arc::new(core.introduce(options.shadow_doorbells, began.elapsed())?);
        Ok(Self { core, facts })
    }

    /// Which drive it is.
    pub fn drive(&self) -> Drive {
        self.core.drive
    }

    /// How it addresses memory; `None` for the simulator.
    pub fn mode(&self) -> Option<Mode> {
        self.core.space.mode()
    }

    /// Whether it is the simulator or QEMU's, whose figures say nothing about hardware.
    pub fn is_emulated(&self) -> bool {
        self.core.claim.as_ref().is_none_or(|claim| claim.device().is_emulated())
    }

    /// Its model number.
    pub fn model(&self) -> &str {
        &self.facts.data.model
    }

    /// Its serial number.
    pub fn serial(&self) -> &str {
        &self.facts.data.serial
    }

    /// Its firmware revision.
    pub fn firmware(&self) -> &str {
        &self.facts.data.firmware
    }

    /// How many [`IoQueue`](super::IoQueue)s can use it at once.
    pub fn queue_pairs(&self) -> usize {
        self.facts.queue_pairs.into()
    }

    /// Whether it takes [`Operation::Trim`](super::Operation::Trim).
    pub fn can_trim(&self) -> bool {
        self.facts.data.has_deallocate
    }

    /// Whether shadow doorbells are in use.
    pub fn has_shadow_doorbells(&self) -> bool {
        self.core.shadow.get().is_some()
    }

    /// How long it took to open the device, reset it and see it ready.
    pub fn reset_time(&self) -> Duration {
        self.facts.reset_time
    }

    /// Why it was given up, if it was.
    pub fn failure(&self) -> Option<Failure> {
        self.core.failure()
    }

    pub(super) fn largest_queue(&self) -> u16 {
        self.facts.capabilities.last_queue_entry().min(LARGEST_QUEUE - 1) + 1
    }

    pub(super) fn doorbell(&self, queue: u16, side: Side) -> Doorbell {
        let offset = self.facts.capabilities.doorbell_offset(queue, side);
        Doorbell::new(self.core.registers.hardware(), offset, self.core.shadow.get())
    }

    pub(super) fn take_queue_number(&self) -> Result<u16, Error> {
        let (drive, available) = (self.drive(), self.queue_pairs());
        lock(&self.core.free_queues).pop().ok_or(Error::QueuePairs {
            drive,
            available,
            needed: available + 1,
        })
    }

    pub(super) fn return_queue_number(&self, queue: u16) {
        lock(&self.core.free_queues).push(queue);
    }
}
