//! The admin queue: one command at a time, each with a deadline.

use std::time::Duration;

use super::Failure;
use super::doorbell::Doorbell;
use super::lifecycle::Registers;
use super::ring::{CompletionRing, SubmissionRing};
use crate::deadline::wait_for;
use crate::dma::{self, AddressSpace, Region};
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
        let doorbell =
            |side| Doorbell::new(registers.hardware(), capabilities.doorbell_offset(0, side), None);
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
        self.submissions.post(command.with_id(self.last_id));
        self.submissions.announce();
        let poll = || self.completions.peek().map(Ok).or_else(|| registers.ailment().map(Err));
        let stuck = Failure::Stuck { action: "answer an admin command", waited: limit };
        let verdict = wait_for(limit, poll).unwrap_or(Err(stuck))?;
        if verdict.id() != self.last_id {
            return Err(Failure::UnknownCompletion(verdict.id()));
        }
        let result = self.completions.result();
        self.completions.advance(false);
        Ok(if verdict.is_success() { Ok(result) } else { Err(verdict.status()) })
    }

    pub(super) fn identify(
        &mut self,
        registers: &Registers,
        structure: u8,
        nsid: u32,
        limit: Duration,
    ) -> Reply<Page> {
        self.data.clear();
        let command = Command::identify(structure, nsid, self.data.iova(0).0);
        Ok(self.execute(registers, command, limit)?.map(|_| self.data.copy_page()))
    }
}
