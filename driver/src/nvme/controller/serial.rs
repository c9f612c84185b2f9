//! A queue pair that takes one command at a time, each with a deadline, as the admin queue does.

use std::time::{Duration, Instant};
use std::{hint, thread};

use nvfio_util::wait_for;

use super::registers::Registers;
use crate::dma::{self, AddressSpace, Iova, Region};
use crate::nvme::Failure;
use crate::nvme::ring::{CompletionRing, Doorbell, SubmissionRing};
use crate::spec::command::{Command, StatusDword};
use crate::spec::identify::IdentifyData;
use crate::spec::registers::Side;
use crate::spec::retry::RetryDelays;
use crate::spec::{PAGE, Status};

/// The outer error means that the controller must be stopped; the inner is its answer.
pub(super) type SerialReply<T> = Result<Result<T, Status>, Failure>;

pub(super) struct SerialQueue {
    submissions: SubmissionRing,
    completions: CompletionRing,
    data: Region,
    last_id: u16,
    /// How long it spins for an answer before it starts to sleep, which would add to a time taken.
    pub(super) spin_time: Duration,
    /// `None` if a command is sent once, as Linux does on the admin queue.
    pub(super) retry_delays: Option<RetryDelays>,
}

impl SerialQueue {
    pub(super) fn new(
        space: &AddressSpace,
        entries: u16,
        doorbell: impl Fn(Side) -> Doorbell,
    ) -> Result<Self, dma::Error> {
        Ok(Self {
            submissions: SubmissionRing::new(space, entries, doorbell(Side::Submission))?,
            completions: CompletionRing::new(space, entries, 1, doorbell(Side::Completion))?,
            data: space.queue_memory(PAGE)?,
            last_id: 0,
            spin_time: Duration::ZERO,
            retry_delays: None,
        })
    }

    /// The submission ring's address, and the completion ring's.
    pub(super) fn rings(&self) -> [Iova; 2] {
        [self.submissions.iova(), self.completions.iova()]
    }

    /// Returns the completion's result dwords.
    pub(super) fn execute(
        &mut self,
        registers: &Registers,
        command: Command,
        limit: Duration,
    ) -> SerialReply<[u32; 2]> {
        let (began, mut retries) = (Instant::now(), 0);
        loop {
            let entry = self.send(registers, command, limit)?;
            let result = self.completions.result();
            self.completions.pop();
            if entry.is_success() {
                return Ok(Ok(result));
            }
            match self.retry_delays.and_then(|delays| delays.before_retry(entry, retries)) {
                Some(delay) if began.elapsed() + delay < limit => thread::sleep(delay),
                _ => return Ok(Err(entry.status())),
            }
            retries += 1;
        }
    }

    /// Returns once the command's completion is the ring's next.
    fn send(
        &mut self,
        registers: &Registers,
        command: Command,
        limit: Duration,
    ) -> Result<StatusDword, Failure> {
        self.last_id = (self.last_id + 1) % u16::MAX;
        *self.submissions.post() = Command { cid: self.last_id, ..command };
        self.submissions.commit();
        let sent = Instant::now();
        while self.completions.peek().is_none() && sent.elapsed() < self.spin_time {
            hint::spin_loop();
        }
        let poll = || self.completions.peek().map(Ok).or_else(|| registers.failure().map(Err));
        let stuck = Failure::Stuck { action: "answer a command", waited: limit };
        let entry = wait_for(limit, poll).unwrap_or(Err(stuck))?;
        if entry.id() != self.last_id {
            return Err(Failure::UnknownCompletion(entry.id()));
        }
        Ok(entry)
    }

    /// Runs a command that is given the address of a copy of `page`, which it may read or change.
    pub(super) fn execute_on(
        &mut self,
        registers: &Registers,
        page: &mut IdentifyData,
        command: impl FnOnce(u64) -> Command,
        limit: Duration,
    ) -> SerialReply<u32> {
        self.data.dwords().write(0, page);
        let outcome = self.execute(registers, command(self.data.iova(0).0), limit)?;
        self.data.dwords().read(0, page);
        Ok(outcome.map(|[result, _]| result))
    }
}
