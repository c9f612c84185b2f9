//! The admin queue: one command at a time, each with a deadline.

use std::time::Duration;

use nvfio_util::wait_for;

use super::registers::Registers;
use crate::dma::{self, AddressSpace, Region};
use crate::nvme::Failure;
use crate::nvme::ring::{CompletionRing, Doorbell, SubmissionRing};
use crate::spec::command::Command;
use crate::spec::identify::Page;
use crate::spec::registers::Side;
use crate::spec::{PAGE, Status};

const ENTRIES: u16 = 32;

/// The outer error means that the controller must be stopped; the inner is its answer.
type Reply<T> = Result<Result<T, Status>, Failure>;

pub(super) struct AdminQueue {
    submissions: SubmissionRing,
    completions: CompletionRing,
    data: Region,
    last_id: u16,
}

impl AdminQueue {
    pub(super) fn new(space: &AddressSpace, registers: &Registers) -> Result<Self, dma::Error> {
        let capabilities = registers.capabilities();
        // Without shadow doorbells, as in Linux: controllers differ on whether this queue has any.
        let doorbell = |side| {
            Doorbell::new(registers.transport(), capabilities.doorbell_offset(0, side), None)
        };
        Ok(Self {
            submissions: SubmissionRing::new(space, ENTRIES, doorbell(Side::Submission))?,
            completions: CompletionRing::new(space, ENTRIES, 1, doorbell(Side::Completion))?,
            data: space.queue_memory(PAGE)?,
            last_id: 0,
        })
    }

    pub(super) fn enable(&self, registers: &Registers) -> Result<(), Failure> {
        registers.enable(ENTRIES, [self.submissions.iova(), self.completions.iova()])
    }

    /// Returns the completion's result dword.
    pub(super) fn execute(
        &mut self,
        registers: &Registers,
        command: Command,
        limit: Duration,
    ) -> Reply<u32> {
        self.last_id = (self.last_id + 1) % u16::MAX;
        self.submissions.send_admin(command.with_id(self.last_id));
        let poll = || self.completions.peek().map(Ok).or_else(|| registers.failure().map(Err));
        let stuck = Failure::Stuck { action: "answer an admin command", waited: limit };
        let entry = wait_for(limit, poll).unwrap_or(Err(stuck))?;
        if entry.id() != self.last_id {
            return Err(Failure::UnknownCompletion(entry.id()));
        }
        let result = self.completions.result();
        self.completions.pop();
        Ok(if entry.is_success() { Ok(result) } else { Err(entry.status()) })
    }

    /// Runs a command that is given the address of a copy of `page`, which it may read or change.
    pub(super) fn execute_on(
        &mut self,
        registers: &Registers,
        page: &mut Page,
        command: impl FnOnce(u64) -> Command,
        limit: Duration,
    ) -> Reply<u32> {
        self.data.dwords().write(0, page);
        let outcome = self.execute(registers, command(self.data.iova(0).0), limit)?;
        self.data.dwords().read(0, page);
        Ok(outcome)
    }
}
