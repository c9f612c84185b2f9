//! One I/O queue pair, from its creation on the controller to its deletion.

use std::sync::Arc;

use super::options::PairSize;
use super::slots::{Occupancy, SlotState};
use crate::nvme::controller::Vector;
use crate::nvme::ring::{CompletionRing, SubmissionRing};
use crate::nvme::{Controller, Error, Failure};
use crate::spec::registers::Side;
use crate::sys::event::EventFd;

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
    is_created: bool,
    /// Dropped once the pair is deleted.
    vector: Option<Vector>,
}

impl QueuePair {
    /// `index` is its place among the queue's pairs. Its completions signal `event`, if there is one.
    pub(super) fn create(
        controller: &Controller,
        index: u16,
        size: PairSize,
        event: Option<&Arc<EventFd>>,
    ) -> Result<Self, Error> {
        let number = controller.take_queue_number()?;
        let mut pair = Self::allocate(controller, [index, number], size)
            .inspect_err(|_| controller.return_queue_number(number))?;
        pair.vector = event.map(|event| controller.take_vector(event)).transpose()?;
        let rings = [pair.submissions.iova(), pair.completions.iova()];
        let vector = pair.vector.as_ref().map(|vector| vector.number);
        controller.create_pair(number, size.entries, rings, vector)?;
        pair.is_created = true;
        Ok(pair)
    }

    fn allocate(
        controller: &Controller,
        [index, number]: [u16; 2],
        size: PairSize,
    ) -> Result<Self, Error> {
        let (space, PairSize { entries, commands }) = (&controller.state.space, size);
        let doorbell = |side| controller.doorbell(number, side);
        Ok(Self {
            submissions: SubmissionRing::new(space, entries, doorbell(Side::Submission))?,
            completions: CompletionRing::new(space, entries, commands, doorbell(Side::Completion))?,
            occupancy: Occupancy {
                state: SlotState::Whole,
                is_watched: false,
                pair: index,
                route: 0,
            },
            failure: None,
            controller: controller.clone(),
            number,
            size,
            is_created: false,
            vector: None,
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
        if self.is_created {
            self.controller.delete_pair(self.number);
        }
        self.controller.return_queue_number(self.number);
    }
}
