//! The places of the commands in flight.
//!
//! A queue has one table for all its drives, so a tag cannot be in flight twice. Slot `n` belongs to
//! tag `n`. So does every depth-th slot after it, for further pieces of the tag's split I/Os.

use std::ops::{Deref, DerefMut};

use zerocopy::{Immutable, IntoBytes, transmute};

use super::prp::Prps;
use crate::slices::Masked;
use crate::spec::command::Command;

/// Identifiers have 16 bits, of which at least one counts a slot's uses.
pub(super) const MOST_SLOTS: usize = 1 << 15;

#[repr(u8)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Immutable, IntoBytes)]
pub(super) enum SlotState {
    /// In flight with a whole I/O, whose completion is all there is to do.
    Whole,
    /// The same under a policy, which must hear of its completion.
    Mapped,
    /// In flight with a piece of a split I/O.
    Piece,
    /// The same where all pieces are sent, none has failed, and no policy waits for their end.
    PlainPiece,
    /// In flight with all or a piece of a request of the general path.
    General,
    /// It has no command, and takes no new I/O: it is for pieces, other pieces are in flight, or its
    /// write waits for its turn in a zone.
    Waiting,
    /// Its tag is free, and `prps` describes the tag's buffer.
    Ready,
    /// Its tag is free, and `prps` must be worked out for the next I/O.
    Idle,
}

/// What a slot holds, in one word that a submission stores and a completion compares.
#[repr(C, align(4))]
#[derive(Clone, Copy, Immutable, IntoBytes)]
pub(super) struct Occupancy {
    pub(super) state: SlotState,
    /// The watchdog has seen this command.
    pub(super) is_watched: bool,
    /// The queue pair that has its command.
    pub(super) pair: u16,
}

impl Occupancy {
    #[inline(always)]
    pub(super) fn with(self, state: SlotState) -> Self {
        Self { state, ..self }
    }
}

impl PartialEq for Occupancy {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs]: [u32; 2] = transmute!([*self, *other]);
        ours == theirs
    }
}

/// One cache line.
#[repr(C, align(64))]
pub(super) struct Slot {
    /// Of its last command, as are the operands. The identifier there has the slot's number in its
    /// low bits. The others count its uses, so that a completion which comes twice is not taken for
    /// the next command's.
    header: u64,
    operands: [u64; 2],
    pub(super) occupancy: Occupancy,
    /// What the state becomes when the slot is free again.
    pub(super) free_state: SlotState,
    /// In a tag's own slot: how many pieces of its I/O are in flight.
    pub(super) pieces: u8,
    /// The tag that it belongs to.
    pub(super) owner: u16,
    pub(super) prps: Prps,
}

const _: () = assert!(size_of::<Slot>() == 64);

impl Slot {
    #[inline(always)]
    pub(super) fn state(&self) -> SlotState {
        self.occupancy.state
    }

    #[inline(always)]
    pub(super) fn is_in_flight(&self) -> bool {
        matches!(
            self.state(),
            SlotState::Whole
                | SlotState::Mapped
                | SlotState::Piece
                | SlotState::PlainPiece
                | SlotState::General
        )
    }

    #[inline(always)]
    pub(super) fn is_on(&self, pair: u16) -> bool {
        self.is_in_flight() && self.occupancy.pair == pair
    }

    #[inline(always)]
    pub(super) fn free(&mut self) {
        self.occupancy.state = self.free_state;
    }

    /// Its last command, without the PRP entries.
    #[inline(always)]
    pub(super) fn command(&self) -> Command {
        Command::from_parts(self.header, [0, 0], self.operands)
    }
}

pub(super) struct Slots {
    slots: Masked<Slot>,
    /// What a header grows by with each use of its slot.
    id_step: u32,
}

impl Slots {
    /// At least `len`, up to [`MOST_SLOTS`], of which the first are for `tags`.
    pub(super) fn new(tags: usize, len: usize, blank: impl Fn(usize) -> Prps) -> Self {
        let step = u16::try_from(len.next_power_of_two()).expect("at most `MOST_SLOTS`");
        let new = |(index, id)| {
            let (state, prps) = if index < tags {
                (SlotState::Idle, blank(index))
            } else {
                (SlotState::Waiting, blank(0))
            };
            Slot {
                header: u64::from(id) << Command::ID_SHIFT,
                operands: [0, 0],
                occupancy: Occupancy { state, is_watched: false, pair: 0 },
                free_state: state,
                pieces: 0,
                owner: u16::try_from(index % tags).unwrap_or(id),
                prps,
            }
        };
        Self {
            slots: Masked::new((0..step.into()).zip(0..).map(new).collect()),
            id_step: u32::from(step) << Command::ID_SHIFT,
        }
    }

    /// Puts `command` in the slot, which has none in flight. Returns it with its identifier.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the identifier ends the first dword")]
    pub(super) fn occupy(
        &mut self,
        index: usize,
        occupancy: Occupancy,
        mut command: Command,
    ) -> Command {
        let (step, slot) = (self.id_step, &mut self[index]);
        let id = (slot.header as u32).wrapping_add(step) & u32::MAX << Command::ID_SHIFT;
        command.header |= u64::from(id);
        (slot.header, slot.occupancy) = (command.header, occupancy);
        slot.operands = [command.operands[0], command.operands[1]];
        command
    }

    /// Gives the slot's command another identifier, for another attempt.
    pub(super) fn renew(&mut self, index: usize) {
        let (mut command, occupancy) = (self[index].command(), self[index].occupancy);
        command.header &= !(u64::from(u16::MAX) << Command::ID_SHIFT);
        self.occupy(index, occupancy, command);
    }

    /// Notes that the piece in a slot has ended, and that no other follows there. Returns the tag,
    /// which is then free, if that was the last.
    #[inline(always)]
    pub(super) fn end_piece(&mut self, index: usize) -> Option<usize> {
        let (_, slot) = self.slots.at(index);
        slot.occupancy.state = SlotState::Waiting;
        let owner = slot.owner.into();
        let (tag, slot) = self.slots.at(owner);
        slot.pieces -= 1;
        (slot.pieces == 0).then(|| slot.free()).map(|()| tag)
    }

    /// The slot whose latest command has `id`, with its number.
    #[inline(always)]
    pub(super) fn find(&mut self, id: u16) -> Option<(usize, &mut Slot)> {
        let (index, slot) = self.slots.at(id.into());
        (slot.command().id() == id).then_some((index, slot))
    }
}

impl Deref for Slots {
    type Target = [Slot];

    #[inline(always)]
    fn deref(&self) -> &[Slot] {
        self.slots.as_slice()
    }
}

impl DerefMut for Slots {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Slot] {
        self.slots.as_mut_slice()
    }
}
