//! The simulated controller's side of a queue pair.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use zerocopy::{FromZeros, IntoBytes};

use super::iommu::SimulatedIommu;
use crate::spec::command::{Command, StatusDword, completion};
use crate::sys::event::EventFd;

/// Its submission ring comes second, and has the same size.
pub(super) struct SimulatedQueue {
    pub(super) submissions: Option<u64>,
    completions: u64,
    entries: u32,
    submission_head: u32,
    pub(super) submission_tail: u32,
    pub(super) completion_head: u32,
    completion_tail: u32,
    phase: u32,
    /// The commands that have yet to end, the soonest first.
    scheduled: VecDeque<(Instant, StatusDword)>,
    /// The status and result of the completions that have no room yet.
    pub(super) backlog: VecDeque<(StatusDword, u32)>,
    /// What each completion signals.
    pub(super) interrupt: Option<Arc<EventFd>>,
}

impl SimulatedQueue {
    pub(super) fn new(submissions: Option<u64>, completions: u64, entries: u32) -> Self {
        Self {
            submissions,
            completions,
            entries,
            submission_head: 0,
            submission_tail: 0,
            completion_head: 0,
            completion_tail: 0,
            phase: StatusDword::PHASE,
            scheduled: VecDeque::new(),
            backlog: VecDeque::new(),
            interrupt: None,
        }
    }

    pub(super) fn fetch(&mut self, iommu: &SimulatedIommu) -> Option<Command> {
        let is_empty = self.submission_head == self.submission_tail % self.entries;
        let ring = self.submissions.filter(|_| !is_empty)?;
        let (mut command, offset) = (Command::new_zeroed(), self.submission_head << Command::SHIFT);
        iommu.read(ring + u64::from(offset), command.as_mut_bytes())?;
        self.submission_head = (self.submission_head + 1) % self.entries;
        Some(command)
    }

    pub(super) fn schedule(&mut self, end: Instant, status: StatusDword) {
        let place = self.scheduled.partition_point(|(other, _)| *other <= end);
        self.scheduled.insert(place, (end, status));
    }

    /// Posts the commands that have ended by `now`, the later ones first. Returns when the next does.
    pub(super) fn advance(&mut self, now: Instant, iommu: &SimulatedIommu) -> Option<Instant> {
        let ended = self.scheduled.partition_point(|(end, _)| *end <= now);
        self.scheduled.drain(..ended).for_each(|(_, status)| self.backlog.push_front((status, 0)));
        self.post_backlog(iommu);
        self.scheduled.front().map(|(end, _)| *end)
    }

    pub(super) fn post_backlog(&mut self, iommu: &SimulatedIommu) {
        while (self.completion_tail + 1) % self.entries != self.completion_head
            && let Some((status, result)) = self.backlog.pop_front()
        {
            let entry = self.completions + (u64::from(self.completion_tail) << completion::SHIFT);
            let dword = |index: usize| entry + (index * size_of::<u32>()) as u64;
            iommu.write(dword(completion::RESULT), result.as_bytes());
            // The phase tells another thread that all else is there.
            fence(Ordering::Release);
            let status = StatusDword(status.0 | self.phase);
            iommu.write(dword(completion::STATUS), status.as_bytes());
            self.completion_tail = (self.completion_tail + 1) % self.entries;
            if self.completion_tail == 0 {
                self.phase ^= StatusDword::PHASE;
            }
            self.interrupt.iter().for_each(|event| event.signal());
        }
    }
}
