//! The simulated controller's registers and rings. It does its work inside the doorbell write.

use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Mutex};
use std::{io, mem};

use zerocopy::{FromZeros, IntoBytes};

use super::iommu::SimulatedIommu;
use super::iotlb::Iotlb;
use super::medium::Medium;
use super::{Fault, SimulatorOptions};
use crate::hardware::Hardware;
use crate::lock::lock;
use crate::spec::Status;
use crate::spec::command::{Command, Completion, Verdict};
use crate::spec::registers::{self, Capabilities, Configuration, ControllerStatus, version};

pub(super) struct Device(Mutex<State>);

pub(super) struct State {
    pub(super) options: SimulatorOptions,
    pub(super) iommu: Arc<SimulatedIommu>,
    pub(super) medium: Arc<Mutex<Medium>>,
    pub(super) iotlb: Iotlb,
    /// The registers that only hold what was written.
    written: BTreeMap<usize, u32>,
    pub(super) status: ControllerStatus,
    pub(super) queues: BTreeMap<u16, Queue>,
    pub(super) io_commands: u64,
    /// The queue and identifier of a command that waits for its abort.
    pub(super) stalled: Option<(u16, u16)>,
    /// A command's data, on its way.
    pub(super) staging: Vec<u8>,
}

/// A queue pair. Its submission ring comes second, and has the same size.
pub(super) struct Queue {
    pub(super) submissions: Option<u64>,
    completions: u64,
    entries: u32,
    next_command: u32,
    next_completion: u32,
    released: u32,
    phase: u32,
    /// Identifier, status and result of the completions that have no room yet.
    pub(super) backlog: VecDeque<(u16, Status, u32)>,
}

impl Queue {
    pub(super) fn new(submissions: Option<u64>, completions: u64, entries: u32) -> Self {
        Self {
            submissions,
            completions,
            entries,
            next_command: 0,
            next_completion: 0,
            released: 0,
            phase: Verdict::PHASE,
            backlog: VecDeque::new(),
        }
    }

    fn fetch(&mut self, iommu: &SimulatedIommu, tail: u32) -> Option<Command> {
        let ring = self.submissions.filter(|_| self.next_command != tail % self.entries)?;
        let mut command = Command::new_zeroed();
        iommu.read(
            ring + (u64::from(self.next_command) << Command::SHIFT),
            command.as_mut_bytes(),
        )?;
        self.next_command = (self.next_command + 1) % self.entries;
        Some(command)
    }

    fn post_backlog(&mut self, iommu: &SimulatedIommu) {
        while (self.next_completion + 1) % self.entries != self.released
            && let Some((id, status, result)) = self.backlog.pop_front()
        {
            let entry = self.completions + (u64::from(self.next_completion) << Completion::SHIFT);
            iommu.write(entry, result.as_bytes());
            // The phase tells another thread that all else is there.
            fence(Ordering::Release);
            let verdict = entry + mem::offset_of!(Completion, verdict) as u64;
            iommu.write(verdict, Verdict::new(id, self.phase, status).as_bytes());
            self.next_completion = (self.next_completion + 1) % self.entries;
            if self.next_completion == 0 {
                self.phase ^= Verdict::PHASE;
            }
        }
    }
}

impl Device {
    pub(super) fn new(
        options: SimulatorOptions,
        iommu: Arc<SimulatedIommu>,
        medium: Arc<Mutex<Medium>>,
    ) -> Self {
        let capabilities = Capabilities::new()
            .with_last_queue_entry(options.queue_entries - 1)
            .with_doorbell_stride(options.doorbell_stride)
            .with_timeout(1)
            .with_nvm_command_set(true);
        let [low, high]: [u32; 2] = zerocopy::transmute!(capabilities.into_bits());
        let fixed = [
            (registers::CAPABILITIES, low),
            (registers::CAPABILITIES + 4, high),
            (registers::VERSION, version(1, 4)),
        ];
        Self(Mutex::new(State {
            iotlb: Iotlb::new(options.iotlb_entries, options.iotlb_miss_cost),
            options,
            iommu,
            medium,
            written: fixed.into(),
            status: ControllerStatus::new(),
            queues: BTreeMap::new(),
            io_commands: 0,
            stalled: None,
            staging: Vec::new(),
        }))
    }
}

impl State {
    fn register(&self, offset: usize) -> u32 {
        self.written.get(&offset).copied().unwrap_or(0)
    }

    fn configure(&mut self, configuration: Configuration) {
        if !configuration.enable() {
            self.queues.clear();
            self.status = ControllerStatus::new();
        } else if configuration.shutdown() != 0 {
            self.status.set_shutdown(ControllerStatus::SHUTDOWN_COMPLETE);
        } else if self.options.fault != Some(Fault::NeverReady) {
            let address =
                |at| u64::from(self.register(at)) | u64::from(self.register(at + 4)) << 32;
            let admin = Queue::new(
                Some(address(registers::ADMIN_SUBMISSION_QUEUE)),
                address(registers::ADMIN_COMPLETION_QUEUE),
                (self.register(registers::ADMIN_QUEUE_SIZES) & 0xfff) + 1,
            );
            self.queues.insert(0, admin);
            self.status.set_ready(true);
        }
    }

    fn ring(&mut self, offset: usize, index: u32) -> Option<()> {
        let doorbell = offset >> (2 + self.options.doorbell_stride);
        let number = u16::try_from(doorbell / 2).ok()?;
        if doorbell % 2 == 1 {
            self.queues.get_mut(&number)?.released = index;
        } else {
            while !self.status.fatal()
                && let Some(command) = self.queues.get_mut(&number)?.fetch(&self.iommu, index)
            {
                if number == 0 { self.run_admin(&command) } else { self.run_io(number, &command) }
            }
        }
        self.post_backlog(number)
    }

    /// Later commands complete first, so that nobody can count on the order.
    pub(super) fn complete(&mut self, queue: u16, id: u16, outcome: Result<u32, Status>) {
        if let Some(queue) = self.queues.get_mut(&queue) {
            queue.backlog.push_front((
                id,
                outcome.err().unwrap_or(Status::SUCCESS),
                outcome.unwrap_or(0),
            ));
        }
    }

    pub(super) fn post_backlog(&mut self, queue: u16) -> Option<()> {
        self.queues.get_mut(&queue).map(|queue| queue.post_backlog(&self.iommu))
    }
}

impl Hardware for Device {
    fn read(&self, offset: usize) -> u32 {
        let state = lock(&self.0);
        let is_status = offset == registers::STATUS || state.status.is_absent();
        if is_status { state.status.into_bits() } else { state.register(offset) }
    }

    fn write(&self, offset: usize, value: u32) {
        let mut state = lock(&self.0);
        if state.status.is_absent() {
            return;
        }
        if let Some(doorbell) = offset.checked_sub(registers::DOORBELLS) {
            // The doorbell of a queue that does not exist does nothing.
            state.ring(doorbell, value);
            return;
        }
        state.written.insert(offset, value);
        if offset == registers::CONFIGURATION {
            state.configure(Configuration::from_bits(value));
        }
    }

    fn size(&self) -> usize {
        4 * registers::DOORBELLS
    }

    fn address_of(&self, _: usize) -> Option<NonNull<u32>> {
        None
    }

    /// It does no DMA outside a doorbell write, so there is nothing to cut off.
    fn allow_dma(&self, _: bool) -> io::Result<()> {
        Ok(())
    }
}
