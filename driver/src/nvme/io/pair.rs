//! One I/O queue pair, from its creation on the controller to its deletion.

use std::time::Duration;

use super::options::PairSize;
use super::slots::{Occupancy, SlotState};
use crate::nvme::ring::{CompletionRing, SubmissionRing};
use crate::nvme::{Controller, Error, Failure};
use crate::spec::command::Command;
use crate::spec::registers::Side;

pub(super) struct QueuePair {
    pub(super) submissions: SubmissionRing,
    pub(super) completions: CompletionRing,
    /// That of a slot with a whole I/O here.
    pub(super) occupancy: Occupancy,
    /// Why the controller was given up, once this thread has heard.
    pub(super) failure: Option<Failure>,
    pub(super) controller: Controller,
    pub(super) number: u16,
    pub(super) size: PairSize,
    timeout: Duration,
    /// The commands that delete what has been created on the controller, last first.
    undo: Vec<Command>,
}

impl QueuePair {
    /// `index` is its place among the queue's pairs.
    pub(super) fn create(
        controller: &Controller,
        index: u16,
        size: PairSize,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let number = controller.take_queue_number()?;
        let mut pair = Self::allocate(controller, [index, number], size, timeout)
            .inspect_err(|_| controller.return_queue_number(number))?;

        let create =
            Command::create_completion_queue(number, size.entries, pair.completions.iova().0);
        controller.state.command("create a completion queue", create)?;
        pair.undo.push(Command::delete_completion_queue(number));
        let create =
            Command::create_submission_queue(number, size.entries, pair.submissions.iova().0);
        controller.state.command("create a submission queue", create)?;
        pair.undo.push(Command::delete_submission_queue(number));
        Ok(pair)
    }

    fn allocate(
        controller: &Controller,
        [index, number]: [u16; 2],
        size: PairSize,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let (space, PairSize { entries, commands, .. }) = (&controller.state.space, size);
        let doorbell = |side| controller.doorbell(number, side);
        Ok(Self {
            submissions: SubmissionRing::new(space, entries, doorbell(Side::Submission))?,
            completions: CompletionRing::new(space, entries, commands, doorbell(Side::Completion))?,
            occupancy: Occupancy { state: SlotState::Whole, is_watched: false, pair: index },
            failure: None,
            controller: controller.clone(),
            number,
            size,
            timeout,
            undo: Vec::new(),
        })
    }

    /// Whether a command may have ended.
    #[inline(always)]
    pub(super) fn has_news(&self) -> bool {
        self.completions.peek().is_some() || self.failure.is_some()
    }

    pub(super) fn doorbell_writes(&self) -> u64 {
        self.submissions.doorbell_writes() + self.completions.doorbell_writes()
    }
}

impl Drop for QueuePair {
    /// The controller has let go of the rings, and of every command's buffer, when this returns.
    fn drop(&mut self) {
        let state = &self.controller.state;
        if self
            .undo
            .drain(..)
            .rev()
            .any(|command| state.command("delete a queue", command).is_err())
        {
            state.fail(Failure::Stuck { action: "delete a queue", waited: self.timeout });
        }
        self.controller.return_queue_number(self.number);
    }
}
