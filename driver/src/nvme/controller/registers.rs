//! Reset, enable and shutdown (§7.3, §7.6), each with its deadline.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nvfio_util::wait_for;

use super::quirks::Quirks;
use crate::dma::Iova;
use crate::nvme::Failure;
use crate::spec::command::{Command, completion};
use crate::spec::registers::{self, Capabilities, Configuration, ControllerStatus};
use crate::transport::Transport;

const TIMEOUT_UNIT: Duration = Duration::from_millis(500);
/// Some drives read as all ones for a moment during a reset, so that alone is not yet removal.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
/// The same after a reset of the function, as at each open under VFIO. The kernel may return from
/// that long before the drive answers.
const LONGEST_FUNCTION_RESET: Duration = Duration::from_secs(10);

/// A controller's registers, by what they do.
pub(in crate::nvme) struct Registers {
    transport: Arc<dyn Transport>,
    pub(in crate::nvme) quirks: Quirks,
}

impl Registers {
    pub(super) fn new(transport: Arc<dyn Transport>, quirks: Quirks) -> Self {
        Self { transport, quirks }
    }

    pub(in crate::nvme) fn transport(&self) -> &Arc<dyn Transport> {
        &self.transport
    }

    /// In two halves, low first: not every controller takes 64-bit accesses.
    pub(super) fn capabilities(&self) -> Capabilities {
        let [low, high] = [0, 4].map(|half| self.transport.read(registers::CAPABILITIES + half));
        let reported = Capabilities::from_bits(u64::from(low) | u64::from(high) << 32);
        match self.quirks.unreported_queue.filter(|_| reported.last_queue_entry() == 0) {
            Some(entries) => reported.with_last_queue_entry(entries - 1),
            None => reported,
        }
    }

    fn write_address(&self, register: usize, address: Iova) {
        self.transport.write(register, (address.0 & 0xffff_ffff) as u32);
        self.transport.write(register + 4, (address.0 >> 32) as u32);
    }

    pub(super) fn version(&self) -> u32 {
        self.transport.read(registers::VERSION)
    }

    fn status(&self) -> ControllerStatus {
        ControllerStatus::from_bits(self.transport.read(registers::STATUS))
    }

    fn configuration(&self) -> Configuration {
        Configuration::from_bits(self.transport.read(registers::CONFIGURATION))
    }

    fn configure(&self, configuration: Configuration) {
        self.transport.write(registers::CONFIGURATION, configuration.into_bits());
    }

    /// What is wrong with a controller that should be running.
    pub(in crate::nvme) fn failure(&self) -> Option<Failure> {
        match self.status() {
            status if status.is_absent() => Some(Failure::Removed),
            status if status.fatal() => Some(Failure::Fatal),
            status => (!status.ready()).then_some(Failure::NoLongerReady),
        }
    }

    fn ready_timeout(&self) -> Duration {
        let capabilities = self.capabilities();
        // NVMe 2.0 has a wider field, and drives are known to get either one wrong.
        let wide = capabilities
            .has_ready_timeouts()
            .then(|| self.transport.read(registers::READY_TIMEOUTS));
        TIMEOUT_UNIT * u32::from(capabilities.timeout()).max(wide.unwrap_or(0) & 0xffff).max(1)
    }

    fn answering_status(&self) -> Result<ControllerStatus, Failure> {
        let answer = || Some(self.status()).filter(|status| !status.is_absent());
        wait_for(LONGEST_SILENCE, answer).ok_or(Failure::Removed)
    }

    fn wait_until(
        &self,
        action: &'static str,
        limit: Duration,
        is_done: impl Fn(ControllerStatus) -> bool,
    ) -> Result<ControllerStatus, Failure> {
        let poll = || match self.answering_status() {
            Ok(status) if !is_done(status) => None,
            outcome => Some(outcome),
        };
        wait_for(limit, poll).unwrap_or(Err(Failure::Stuck { action, waited: limit }))
    }

    /// Waits for a function that was just opened or reset to answer, and leaves its DMA off.
    pub(super) fn await_function(&self) -> Result<(), Failure> {
        let answers = || self.transport.allow_dma(false).is_ok() && !self.status().is_absent();
        wait_for(LONGEST_FUNCTION_RESET, || answers().then_some(())).ok_or(Failure::Removed)
    }

    /// Resets the controller. On success it has dropped every command and does no more DMA.
    pub(super) fn disable(&self) -> Result<(), Failure> {
        self.reset_controller().or_else(|failure| {
            let is_stuck = matches!(failure, Failure::Stuck { .. });
            // As Linux does.
            let is_reset = is_stuck && self.transport.reset_function().is_ok();
            if !is_reset {
                return Err(failure);
            }
            self.await_function().and_then(|()| self.reset_controller())
        })
    }

    fn reset_controller(&self) -> Result<(), Failure> {
        // First, so that it holds even if the reset fails. It fails only if the device is gone.
        let _ = self.transport.allow_dma(false);
        self.answering_status()?;
        let (configuration, limit) = (self.configuration(), self.ready_timeout());
        if configuration.enable() {
            self.configure(configuration.with_enable(false).with_shutdown(0));
            thread::sleep(self.quirks.reset_pause);
        }
        self.wait_until("finish its reset", limit, |status| !status.ready()).map(drop)
    }

    /// Starts a disabled controller on these admin rings.
    pub(super) fn enable(&self, entries: u16, rings: [Iova; 2]) -> Result<(), Failure> {
        let last = u32::from(entries - 1);
        self.transport.write(registers::ADMIN_QUEUE_SIZES, last | last << 16);
        self.write_address(registers::ADMIN_SUBMISSION_QUEUE, rings[0]);
        self.write_address(registers::ADMIN_COMPLETION_QUEUE, rings[1]);
        // With every command set on, a zoned namespace shows as what it is, not as missing.
        let command_sets = if self.capabilities().io_command_sets() {
            Configuration::ALL_COMMAND_SETS
        } else {
            Configuration::NVM_COMMAND_SET
        };
        let configuration = Configuration::new()
            .with_command_sets(command_sets)
            .with_submission_entry_shift(Command::SHIFT)
            .with_completion_entry_shift(completion::SHIFT);
        // The timeout may depend on the configuration, so it is read in between.
        self.configure(configuration);
        let limit = self.ready_timeout();
        self.transport.allow_dma(true).map_err(|_| Failure::Removed)?;
        self.configure(configuration.with_enable(true));
        let status =
            self.wait_until("get ready", limit, |status| status.ready() || status.fatal())?;
        if status.fatal() { Err(Failure::Fatal) } else { Ok(()) }
    }

    /// Has the drive write out its caches. It must be disabled afterwards.
    pub(super) fn shut_down(&self, limit: Duration) -> Result<(), Failure> {
        self.configure(self.configuration().with_shutdown(Configuration::NORMAL_SHUTDOWN));
        let is_done = |status: ControllerStatus| {
            status.shutdown() == ControllerStatus::SHUTDOWN_COMPLETE
                || status.fatal()
                || !status.ready()
        };
        self.wait_until("shut down", limit, is_done).map(drop)
    }
}
