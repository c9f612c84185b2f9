//! The simulated controller's registers and queues.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use nvfio_util::lock;

use super::iommu::SimulatedIommu;
use super::iotlb::Iotlb;
use super::medium::Medium;
use super::queue::SimulatedQueue;
use super::timing::{Dma, Timing};
use super::{Fault, SimulatorOptions};
use crate::spec::Status;
use crate::spec::command::{Command, MemoryRange, StatusDword};
use crate::spec::registers::{self, Capabilities, Configuration, ControllerStatus};
use crate::sys::event::EventFd;

pub(super) struct State {
    pub(super) options: SimulatorOptions,
    pub(super) iommu: Arc<SimulatedIommu>,
    pub(super) medium: Arc<Mutex<Medium>>,
    pub(super) iotlb: Iotlb,
    pub(super) timing: Timing,
    /// Of the command that is running.
    pub(super) dma: Dma,
    /// The registers that only hold what was written.
    pub(super) written: BTreeMap<usize, u32>,
    pub(super) status: ControllerStatus,
    pub(super) queues: BTreeMap<u16, SimulatedQueue>,
    pub(super) vectors: BTreeMap<u16, Arc<EventFd>>,
    /// The I/O commands fetched so far.
    pub(super) io_commands: u64,
    /// Those of them that have yet to run, each with its queue and its number.
    pub(super) pending: Vec<(u16, Command, u64)>,
    pub(super) has_doorbells: bool,
    /// The queue and identifier of a command that waits for its abort.
    pub(super) stalled: Option<(u16, u16)>,
    /// A command that has completed, and is to move its data again.
    pub(super) late: Option<Command>,
    /// A command's data, on its way.
    pub(super) staging: Vec<u8>,
    pub(super) host_memory: Vec<MemoryRange>,
    /// The host has said that it keeps to retry delays.
    pub(super) may_delay_retries: bool,
    pub(super) media_errors: u8,
    /// One for each admin command that it has refused.
    pub(super) error_log_entries: u8,
    /// The PCI Command register.
    pub(super) command: u16,
    pub(super) created: Instant,
    /// It ignores a reset, until its function is reset.
    pub(super) is_stuck: bool,
}

impl State {
    pub(super) fn new(
        options: SimulatorOptions,
        iommu: Arc<SimulatedIommu>,
        medium: Arc<Mutex<Medium>>,
    ) -> Self {
        let capabilities = Capabilities::new()
            .with_last_queue_entry(if options.hides_queue_entries {
                0
            } else {
                options.queue_entries - 1
            })
            .with_doorbell_stride(options.doorbell_stride)
            .with_timeout(1)
            .with_io_command_sets(options.format.zone_size.is_some())
            .with_nvm_command_set(true);
        let [low, high]: [u32; 2] = zerocopy::transmute!(capabilities.into_bits());
        let fixed = [
            (registers::CAPABILITIES, low),
            (registers::CAPABILITIES + 4, high),
            (registers::VERSION, options.version),
        ];
        Self {
            iotlb: Iotlb::new(&options),
            timing: Timing::new(&options, Instant::now()),
            dma: Dma::default(),
            is_stuck: options.fault == Some(Fault::StuckReset),
            status: ControllerStatus::new().with_ready(options.fault == Some(Fault::StuckReset)),
            options,
            iommu,
            medium,
            written: fixed.into(),
            queues: BTreeMap::new(),
            vectors: BTreeMap::new(),
            io_commands: 0,
            pending: Vec::new(),
            has_doorbells: true,
            stalled: None,
            late: None,
            staging: Vec::new(),
            host_memory: Vec::new(),
            may_delay_retries: false,
            media_errors: 0,
            error_log_entries: 0,
            command: 0,
            created: Instant::now(),
        }
    }

    /// Whether it reads as all ones.
    pub(super) fn is_silent(&self) -> bool {
        let elapsed = || self.created.elapsed().as_millis();
        self.status.is_absent()
            || matches!(self.options.fault, Some(Fault::SlowReset(time)) if elapsed() < time.into())
    }

    pub(super) fn register(&self, offset: usize) -> u32 {
        self.written.get(&offset).copied().unwrap_or(0)
    }

    pub(super) fn configure(&mut self, configuration: Configuration) {
        if self.is_stuck {
            return;
        }
        if !configuration.enable() {
            self.queues.clear();
            self.host_memory.clear();
            self.pending.clear();
            self.status = ControllerStatus::new();
        } else if configuration.shutdown() != 0 {
            if !self.host_memory.is_empty() {
                // Like the drives that keep their only tables there.
                *lock(&self.medium) = Medium::default();
            }
            self.status.set_shutdown(ControllerStatus::SHUTDOWN_COMPLETE);
        } else if self.options.fault != Some(Fault::NeverReady) {
            let address =
                |at| u64::from(self.register(at)) | u64::from(self.register(at + 4)) << 32;
            let admin = SimulatedQueue::new(
                Some(address(registers::ADMIN_SUBMISSION_QUEUE)),
                address(registers::ADMIN_COMPLETION_QUEUE),
                (self.register(registers::ADMIN_QUEUE_SIZES) & 0xfff) + 1,
            );
            self.queues.insert(0, admin);
            self.status.set_ready(true);
        }
    }

    /// Later commands complete first, so that nobody can count on the order.
    pub(super) fn complete(&mut self, queue: u16, id: u16, outcome: Result<u32, Status>) {
        let status = StatusDword::new(id, outcome.err().unwrap_or(Status::SUCCESS), None);
        self.complete_as(queue, status, outcome.unwrap_or(0));
    }

    pub(super) fn complete_as(&mut self, queue: u16, status: StatusDword, result: u32) {
        if let Some(queue) = self.queues.get_mut(&queue) {
            queue.backlog.push_front((status, result));
        }
    }

    pub(super) fn post_backlog(&mut self, queue: u16) -> Option<()> {
        self.queues.get_mut(&queue).map(|queue| queue.post_backlog(&self.iommu))
    }
}
