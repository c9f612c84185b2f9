//! One I/O queue pair: commands in, completions out, each matched to its slot.

use super::options::Shape;
use super::ring::{CompletionRing, SubmissionRing};
use super::watchdog::Watchdog;
use super::{Controller, Error, Failure, IoError, QueueOptions, prp};
use crate::dma::Region;
use crate::spec::command::Command;
use crate::spec::registers::Side;

/// What a slot's command is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Role {
    /// A whole I/O, whose tag is the slot's number. Its completion is all there is to do.
    Whole,
    /// The same under a policy, which must hear of its completion.
    Gated,
    /// A piece of a [`Transfer`](super::transfer::Transfer).
    Piece,
    /// There is none, and the slot belongs to the tag of its number.
    Idle,
    /// There is none, and the slot belongs to no tag.
    Spare,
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

impl Slot {
    pub(super) fn is_busy(self) -> bool {
        matches!(self.role, Role::Whole | Role::Gated | Role::Piece)
    }
}

/// A command that is over.
pub(super) struct Ended {
    pub(super) slot: usize,
    pub(super) role: Role,
    pub(super) outcome: Result<(), IoError>,
}

pub(super) struct QueuePair {
    submissions: SubmissionRing,
    pub(super) completions: CompletionRing,
    /// One for each tag, then the spares, then unused ones up to a power of two.
    pub(super) slots: Box<[Slot]>,
    /// What an identifier grows by with each use: the number of `slots`.
    id_step: u16,
    /// One less, which leaves the slot's number of an identifier.
    id_mask: u16,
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
    /// Why the controller was given up, once the watchdog has heard.
    pub(super) failure: Option<Failure>,
    depth: usize,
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
        let role = |id| if usize::from(id) < options.depth { Role::Idle } else { Role::Spare };
        let new_slot = |id| Slot { id, role: role(id), is_watched: false };
        Ok(Self {
            submissions: SubmissionRing::new(space, shape.entries, doorbell(Side::Submission))?,
            completions: CompletionRing::new(
                space,
                shape.entries,
                shape.slots,
                doorbell(Side::Completion),
            )?,
            slots: (0..id_step).map(new_slot).collect(),
            id_step,
            id_mask: id_step - 1,
            controller: controller.clone(),
            number,
            shape,
            spares: (options.depth..slots).collect(),
            owners: vec![0; slots].into(),
            lists: space.queue_memory(slots * list_bytes)?,
            list_bytes,
            watchdog: Watchdog::new(slots, options.timeout),
            failure: None,
            depth: options.depth,
            undo: Vec::new(),
        })
    }

    /// Whether `tag` is one, and its slot is free.
    #[inline]
    pub(super) fn is_idle(&self, tag: usize) -> bool {
        self.slots.get(tag).is_some_and(|slot| slot.role == Role::Idle)
    }

    /// Puts `command` in the ring, for the next `commit`. The slot must be free.
    #[inline(always)]
    pub(super) fn post(&mut self, slot: usize, role: Role, command: Command) {
        let slot = &mut self.slots[slot];
        let id = slot.id.wrapping_add(self.id_step);
        *slot = Slot { id, role, is_watched: false };
        self.submissions.post(command.with_id(id));
    }

    /// Rings the doorbell once for all that was posted.
    #[inline]
    pub(super) fn commit(&mut self) {
        if self.submissions.is_unannounced() && !self.controller.core.is_halted() {
            self.submissions.announce();
        }
    }

    /// Whether [`complete`](Self::complete) may find anything.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.completions.peek().is_some() || self.failure.is_some()
    }

    /// Takes the next completion if it is the usual kind: the success of a whole I/O in this
    /// `role`. Returns its tag.
    #[inline(always)]
    pub(super) fn complete_plain(&mut self, role: Role) -> Option<usize> {
        self.completions.take_plain(|id| {
            let tag = usize::from(id & self.id_mask);
            // SAFETY: there are `id_mask + 1` slots.
            let slot = unsafe { self.slots.get_unchecked_mut(tag) };
            (slot.id == id && slot.role == role).then(|| {
                slot.role = Role::Idle;
                tag
            })
        })
    }

    /// Ends the next command that has completed or never will, and frees its slot.
    pub(super) fn complete(&mut self) -> Option<Ended> {
        while let Some(verdict) = self.completions.peek() {
            self.completions.advance(self.controller.core.is_halted());
            let index = usize::from(verdict.id() & self.id_mask);
            if self.slots[index].id == verdict.id() && self.slots[index].is_busy() {
                let outcome =
                    if verdict.is_success() { Ok(()) } else { Err(verdict.status().into()) };
                return Some(self.end(index, outcome));
            }
            // A controller that completes what it was not sent may also write where it should not.
            self.failure =
                Some(self.controller.core.fail(Failure::UnknownCompletion(verdict.id())));
        }
        let failure = self.failure?;
        let index = self.slots.iter().position(|slot| slot.is_busy())?;
        Some(self.end(index, Err(IoError::Controller(failure))))
    }

    fn end(&mut self, slot: usize, outcome: Result<(), IoError>) -> Ended {
        let free = if slot < self.depth { Role::Idle } else { Role::Spare };
        Ended { slot, role: std::mem::replace(&mut self.slots[slot].role, free), outcome }
    }

    #[cfg(test)]
    pub(super) fn last_command(&self) -> Command {
        self.submissions.last_posted()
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
