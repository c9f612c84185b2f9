//! A controller from reset to shutdown, shared by every queue pair on it.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use nvfio_util::lock;

use super::host_memory::HostMemory;
use super::options::ControllerOptions;
use super::quirks::Quirks;
use super::registers::Registers;
use super::serial::SerialQueue;
use crate::Drive;
use crate::dma::{AddressSpace, Mode, Region};
use crate::nvme::ring::Doorbell;
use crate::nvme::{Error, Failure};
use crate::pci::{Claim, ControllerLock, PciId};
use crate::spec::command::{Command, feature};
use crate::spec::identify::{self, CommandLimits, ControllerData, IdentifyData, structure};
use crate::spec::registers::{Capabilities, DOORBELLS, Side, version};
use crate::spec::{Health, PAGE, Status};
use crate::transport::Transport;

/// However short the I/O timeout, admin commands get this long.
const SHORTEST_ADMIN_TIMEOUT: Duration = Duration::from_secs(5);
/// Microsoft's virtual controller takes only whole pages of them.
const ADMIN_ENTRIES: u16 = 64;
const SHUTDOWN_TIMEOUTS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];

/// What must be stopped before its memory goes.
pub(in crate::nvme) struct ControllerState {
    /// Set once the controller has been stopped for this reason.
    failure: OnceLock<Failure>,
    pub(super) drive: Drive,
    pub(super) timeout: Duration,
    shutdown_timeout: OnceLock<Duration>,
    pub(super) free_queues: Mutex<Vec<u16>>,
    admin: Mutex<SerialQueue>,
    /// For I/O commands that come through no `IoQueue`, with its number. Lock it before the others.
    pub(super) service: Mutex<Option<(u16, SerialQueue)>>,
    /// `None` until interrupts are first asked for.
    pub(super) free_vectors: Mutex<Option<Vec<u16>>>,
    pub(super) shadow: OnceLock<Arc<Region>>,
    host_memory: OnceLock<HostMemory>,
    /// As last read.
    pub(super) health: Mutex<Option<Health>>,
    pub(in crate::nvme) registers: Registers,
    pub(in crate::nvme) space: Arc<AddressSpace>,
    /// Let go after the device is closed.
    controller_lock: Mutex<Option<ControllerLock>>,
    pub(super) claim: Option<Arc<Claim>>,
}

/// What the controller said of itself.
pub(in crate::nvme) struct ControllerInfo {
    pub(super) capabilities: Capabilities,
    pub(in crate::nvme) data: ControllerData,
    pub(in crate::nvme) limits: CommandLimits,
    pub(super) queue_pairs: u16,
    pub(super) reset_time: Duration,
    /// In bytes.
    pub(super) host_memory: usize,
}

fn check_capabilities(drive: Drive, registers: &Registers) -> Result<(), Error> {
    let capabilities = registers.capabilities();
    let unsupported = |reason| Err(Error::Unsupported { drive, reason });
    if registers.quirks.has_odd_queues {
        unsupported("has Apple's own kind of queues")
    } else if !capabilities.nvm_command_set() && !capabilities.io_command_sets() {
        unsupported("has no NVM command set")
    } else if capabilities.smallest_page() != 0 {
        unsupported("needs memory pages larger than 4 KiB")
    } else if capabilities.last_queue_entry() == 0 {
        Err(Error::Nonsense { drive, field: "its queue size" })
    } else if DOORBELLS + capabilities.doorbell_offset(1, Side::Completion)
        >= registers.transport().size()
    {
        Err(Error::Nonsense { drive, field: "its doorbell stride" })
    } else {
        Ok(())
    }
}

impl ControllerState {
    /// Resets the controller, and starts it on a new admin queue. Without a claim it is the simulator.
    pub(super) fn enable(
        transport: Arc<dyn Transport>,
        space: Arc<AddressSpace>,
        claim: Option<(Arc<Claim>, ControllerLock)>,
        id: PciId,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let (claim, controller_lock) = claim.unzip();
        let device = claim.as_deref().map(Claim::device);
        let drive = device.map_or(Drive::Sim, |device| Drive::Pci(device.address()));
        let registers = Registers::new(transport, Quirks::of(id));
        let disabled = registers.await_function().and_then(|()| registers.disable());
        disabled.map_err(|failure| Error::Controller { drive, failure })?;
        check_capabilities(drive, &registers)?;

        // Without shadow doorbells, as in Linux: controllers differ on whether this queue has any.
        let capabilities = registers.capabilities();
        let doorbell = |side| {
            Doorbell::new(registers.transport(), capabilities.doorbell_offset(0, side), None)
        };
        let admin = SerialQueue::new(&space, ADMIN_ENTRIES, doorbell)?;

        // From here on, dropping the state stops the controller before its memory is freed.
        let state = Self {
            failure: OnceLock::new(),
            drive,
            timeout: timeout.max(SHORTEST_ADMIN_TIMEOUT),
            shutdown_timeout: OnceLock::new(),
            free_queues: Mutex::default(),
            admin: Mutex::new(admin),
            service: Mutex::default(),
            free_vectors: Mutex::default(),
            shadow: OnceLock::new(),
            host_memory: OnceLock::new(),
            health: Mutex::default(),
            registers,
            space,
            controller_lock: Mutex::new(controller_lock),
            claim,
        };
        state.with_admin(|admin| state.registers.enable(ADMIN_ENTRIES, admin.rings()))?;
        Ok(state)
    }

    /// Learns what the controller can do, and settles on its queues and doorbells.
    pub(super) fn configure(
        &self,
        options: &ControllerOptions,
        reset_time: Duration,
    ) -> Result<ControllerInfo, Error> {
        let capabilities = self.registers.capabilities();
        let page =
            self.identify(structure::CONTROLLER, 0)?.map_err(self.refusal("identify itself"))?;
        let mut data = ControllerData::decode(&page).map_err(self.nonsense())?;
        data.has_sgls &= !self.registers.quirks.has_broken_sgls;
        let [shortest, longest] = SHUTDOWN_TIMEOUTS;
        self.shutdown_timeout.get_or_init(|| data.shutdown_time.clamp(shortest, longest));

        // A drive logs each question that it does not know as an error, which alarms its owner.
        let has_limits = data.optional_commands != 0
            && (self.registers.version() >= version(2, 0) || capabilities.io_command_sets());
        let limits = has_limits.then(|| self.identify(structure::COMMAND_SET_LIMITS, 0));
        let limits = limits.transpose()?.and_then(Result::ok);
        let mut limits =
            CommandLimits::decode(data.optional_commands, &limits.unwrap_or([0; PAGE]));
        limits.write_zeroes.take_if(|_| self.registers.quirks.has_broken_write_zeroes);

        let has_delays = data.retry_delays != Default::default();
        if has_delays || data.has_extended_formats {
            // Says that we keep to the delays, and know the formats. A controller that refuses uses
            // neither.
            let mut behavior = [0; PAGE];
            (behavior[0], behavior[2]) = (has_delays.into(), data.has_extended_formats.into());
            let _ = self.command_on(&mut behavior, |page| {
                Command::set_feature(feature::HOST_BEHAVIOR, 0, page)
            })?;
        }
        let mut host_memory = 0;
        if let Some(memory) = HostMemory::allocate(&self.space, data.host_memory, options)? {
            let memory = self.host_memory.get_or_init(|| memory);
            // As under Linux, a drive that refuses runs without.
            let is_taken = self.command_on(&mut [0; PAGE], |_| memory.offer())?.is_ok();
            host_memory = if is_taken { memory.pages as usize * PAGE } else { 0 };
        }

        let granted = self.command("set the number of queues", Command::request_all_queues())?;
        let [submission, completion]: [u16; 2] = zerocopy::transmute!(granted);
        let mut doorbell_bytes = self.registers.transport().size() - DOORBELLS;
        let shadow_fits = capabilities.doorbell_offset(1, Side::Completion) < PAGE;
        if options.shadow_doorbells && data.has_shadow_doorbells && shadow_fits {
            let pages = Arc::new(self.space.queue_memory(2 * PAGE)?);
            let command = Command::set_shadow_doorbells(pages.iova(0).0, pages.iova(PAGE).0);
            // As under Linux, a controller that refuses runs without.
            if self.command_on(&mut [0; PAGE], |_| command)?.is_ok() {
                self.shadow.get_or_init(|| pages);
                doorbell_bytes = doorbell_bytes.min(PAGE);
            }
        }
        let has_doorbell =
            |&queue: &u16| capabilities.doorbell_offset(queue, Side::Completion) < doorbell_bytes;
        let queues = (1..=submission.min(completion).saturating_add(1)).take_while(has_doorbell);
        let queue_pairs = queues.last().unwrap_or(0);
        *lock(&self.free_queues) = (1..=queue_pairs).rev().collect();
        Ok(ControllerInfo { capabilities, data, limits, queue_pairs, reset_time, host_memory })
    }

    pub(super) fn with_admin<T>(
        &self,
        step: impl FnOnce(&mut SerialQueue) -> Result<T, Failure>,
    ) -> Result<T, Error> {
        let mut admin = lock(&self.admin);
        self.attempt(|| step(&mut admin))
    }

    /// Takes a step unless the controller has been given up, and gives it up if the step fails.
    pub(super) fn attempt<T>(&self, step: impl FnOnce() -> Result<T, Failure>) -> Result<T, Error> {
        let outcome = self.failure().map_or_else(step, Err);
        outcome
            .map_err(|failure| Error::Controller { drive: self.drive, failure: self.fail(failure) })
    }

    /// Returns the completion's result dword.
    pub(in crate::nvme) fn command(
        &self,
        action: &'static str,
        command: Command,
    ) -> Result<u32, Error> {
        let execute =
            |admin: &mut SerialQueue| admin.execute(&self.registers, command, self.timeout);
        Ok(self.with_admin(execute)?.map_err(self.refusal(action))?[0])
    }

    pub(super) fn identify(
        &self,
        structure: u8,
        nsid: u32,
    ) -> Result<Result<IdentifyData, Status>, Error> {
        self.identify_in(identify::NVM_COMMAND_SET, structure, nsid)
    }

    pub(super) fn identify_in(
        &self,
        command_set: u8,
        structure: u8,
        nsid: u32,
    ) -> Result<Result<IdentifyData, Status>, Error> {
        self.read_page(|page| Command::identify(structure, command_set, nsid, page))
    }

    pub(super) fn read_page(
        &self,
        command: impl FnOnce(u64) -> Command,
    ) -> Result<Result<IdentifyData, Status>, Error> {
        let mut page = [0; PAGE];
        Ok(self.command_on(&mut page, command)?.map(|_| page))
    }

    /// For a command with a page of data, which the controller may refuse.
    pub(super) fn command_on(
        &self,
        page: &mut IdentifyData,
        command: impl FnOnce(u64) -> Command,
    ) -> Result<Result<u32, Status>, Error> {
        self.with_admin(|admin| admin.execute_on(&self.registers, page, command, self.timeout))
    }

    pub(super) fn read_health(&self) -> Result<Option<Health>, Error> {
        let page = self.read_page(Command::get_health_log)?.ok();
        Ok(page.and_then(|page| page.first_chunk().map(Health::decode)))
    }

    pub(super) fn refusal(&self, action: &'static str) -> impl FnOnce(Status) -> Error {
        let drive = self.drive;
        move |status| Error::Refused { drive, action, status }
    }

    pub(super) fn nonsense(&self) -> impl FnOnce(&'static str) -> Error {
        let drive = self.drive;
        move |field| Error::Nonsense { drive, field }
    }

    /// Why it was given up, once it can no longer reach memory.
    pub(in crate::nvme) fn failure(&self) -> Option<Failure> {
        self.failure.get().copied()
    }

    /// Gives the controller up, and returns the first reason that anyone had. By then it can no
    /// longer reach memory.
    pub(in crate::nvme) fn fail(&self, reason: Failure) -> Failure {
        *self.failure.get_or_init(|| {
            self.stop();
            // We will not touch it again. Under VFIO our open device would still block a rebind.
            if self.space.mode() == Some(Mode::Phys) {
                lock(&self.controller_lock).take();
            }
            reason
        })
    }

    fn stop(&self) {
        // Other threads may be about to ring, and some drives are harmed by that during a reset.
        self.registers.transport().revoke_doorbells();
        if self.registers.disable().is_err() {
            self.space.note_unstopped(self.drive);
        }
    }
}

impl Drop for ControllerState {
    fn drop(&mut self) {
        if self.host_memory.get().is_some() {
            // So that it saves what it keeps there. The reset takes the memory back in any case.
            let _ = self.command(
                "give memory back",
                Command::set_feature(feature::HOST_MEMORY_BUFFER, 0, 0),
            );
        }
        if self.failure().is_none() {
            let limit = self.shutdown_timeout.get().copied().unwrap_or(SHUTDOWN_TIMEOUTS[0]);
            // A drive that does not finish is reset all the same.
            let _ = self.registers.shut_down(limit);
            self.stop();
        }
    }
}
