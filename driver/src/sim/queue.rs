//! The simulated controller's side of a queue pair.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use zerocopy::{FromZeros, IntoBytes};

use super::iommu::SimulatedIommu;
use crate::spec::command::{Command, StatusDword, completion};
use crate::sys::event::Event;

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
    /// The status and result of the completions that have no room yet.
    pub(super) backlog: VecDeque<(StatusDword, u32)>,
    /// What each completion signals.
    pub(super) interrupt: Option<Arc<Event>>,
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
