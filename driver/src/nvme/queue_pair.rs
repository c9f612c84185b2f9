//! One I/O queue pair: commands in, completions out, each matched to its slot.

use super::options::Shape;
use super::ring::{CompletionRing, SubmissionRing};
use super::watchdog::Watchdog;
use super::{Controller, Error, Failure, QueueOptions, prp};
use crate::dma::Region;
use crate::spec::command::{Command, Verdict};
use crate::spec::registers::Side;

/// What a slot's command is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// There is none.
    Idle,
    /// A whole I/O, whose tag is the slot's number. Its completion is all there is to do.
    Whole,
    /// A piece of a [`Transfer`](super::transfer::Transfer).
    Piece,
}

/// The place of one command in flight.
#[repr(C, align(4))]
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    /// The slot's number in the low bits. The others count its uses, so that a completion which
    /// comes twice is not taken for the next command's.
    pub(super) id: u16,
    pub(super) role: Role,
    /// The watchdog has seen this command.
    pub(super) is_watched: bool,
}

pub(super) struct QueuePair {
    submissions: SubmissionRing,
    pub(super) completions: CompletionRing,
    /// One for each tag, then the spares, then idle ones up to a power of two.
    pub(super) slots: Box<[Slot]>,
    /// What an identifier grows by with each use: the number of `slots`.
    id_step: u16,
    pub(super) controller: Controller,
    pub(super) number: u16,
    pub(super) shape: Shape,
    /// The spare slots that are idle.
    pub(super) spares: Vec<usize>,
    /// By slot: the tag that a piece belongs to.
    pub(super) owners: Box<[usize]>,
    /// By slot: room for a PRP list or a range to deallocate.
    pub(super) lists: Region,
    pub(super) list_bytes: usize,
    pub(super) watchdog: Watchdog,
    /// The commands that delete what has been created on the controller, last first.
    undo: Vec<Command>,
}

impl QueuePair {
    pub(super) fn create(controller: &Controller, options: &QueueOptions) -> Result<Self, Error> {
        let shape = options.shape(controller)?;
        let number = controller.take_queue_number()?;
        let mut pair = Self::allocate(controller, number, shape, options)
            .inspect_err(|_| controller.return_queue_number(number))?;

        let create =
            Command::create_completion_queue(number, shape.entries, pair.completions.iova().0);
        controller.core.command("create a completion queue", create)?;
        pair.undo.push(Command::delete_completion_queue(number));
        let create =
            Command::create_submission_queue(number, shape.entries, pair.submissions.iova().0);
        controller.core.command("create a submission queue", create)?;
        pair.undo.push(Command::delete_submission_queue(number));
        Ok(pair)
    }

    fn allocate(
        controller: &Controller,
        number: u16,
        shape: Shape,
        options: &QueueOptions,
    ) -> Result<Self, Error> {
        let space = &controller.core.space;
        let doorbell = |side| controller.doorbell(number, side);
        let (id_step, slots) = (shape.slots.next_power_of_two(), usize::from(shape.slots));
        let list_bytes = prp::list_bytes(options.largest_io.min(shape.largest_transfer));
        Ok(Self {
            submissions: SubmissionRing::new(space, shape.entries, doorbell(Side::Submission))?,
            completions: CompletionRing::new(
                space,
                shape.entries,
                shape.slots,
                doorbell(Side::Completion),
            )?,
            slots: (0..id_step)
                .map(|id| Slot { id, role: Role::Idle, is_watched: false })
                .collect(),
            id_step,
            controller: controller.clone(),
            number,
            shape,
            spares: (options.depth..slots).collect(),
            owners: vec![0; slots].into(),
            lists: space.queue_memory(slots * list_bytes)?,
            list_bytes,
            watchdog: Watchdog::new(slots, options.timeout),
            undo: Vec::new(),
        })
    }

    #[inline]
    pub(super) fn is_idle(&self, slot: usize) -> bool {
        self.slots.get(slot).is_some_and(|slot| slot.role == Role::Idle)
    }

    /// Puts `command` in the ring, for the next `commit`. The slot must be idle.
    #[inline]
    pub(super) fn post(&mut self, slot: usize, role: Role, command: Command) {
        let slot = &mut self.slots[slot];
        let id = slot.id.wrapping_add(self.id_step);
        *slot = Slot { id, role, is_watched: false };
        self.submissions.post(command.with_id(id));
    }

    /// Rings the doorbell once for all that was posted.
    #[inline]
    pub(super) fn commit(&mut self) {
        if self.submissions.has_news() && !self.controller.core.is_halted() {
            self.submissions.announce();
        }
    }

    /// Takes the next completion, and frees its slot. Returns the slot, and what it was for.
    #[inline]
    pub(super) fn complete(&mut self) -> Option<(usize, Role, Verdict)> {
        let verdict = self.completions.peek()?;
        if self.completions.advance() {
            self.release_completions();
        }
        let index = usize::from(verdict.id() & (self.id_step - 1));
        match self.slots.get_mut(index) {
            Some(slot) if slot.id == verdict.id() && slot.role != Role::Idle => {
                Some((index, std::mem::replace(&mut slot.role, Role::Idle), verdict))
            }
            _ => self.reject(verdict),
        }
    }

    #[cold]
    fn release_completions(&mut self) {
        self.completions.release(self.controller.core.is_halted());
    }

    /// A controller that completes what it was not sent may also write where it should not.
    #[cold]
    fn reject<T>(&self, verdict: Verdict) -> Option<T> {
        self.controller.core.fail(Failure::UnknownCompletion(verdict.id()));
        None
    }

    #[cfg(test)]
    pub(super) fn last_command(&self) -> Command {
        self.submissions.last()
    }

    pub(super) fn doorbell_writes(&self) -> u64 {
        self.submissions.doorbell.writes + self.completions.doorbell.writes
    }
}

impl Drop for QueuePair {
    /// The controller has let go of the rings, and of every command's buffer, when this returns.
    fn drop(&mut self) {
        let core = &self.controller.core;
        if self.undo.drain(..).rev().any(|command| core.command("delete a queue", command).is_err())
        {
            core.fail(Failure::Stuck { action: "delete a queue", waited: self.watchdog.timeout });
        }
        self.controller.return_queue_number(self.number);
    }
}
