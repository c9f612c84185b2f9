//! The places of the commands in flight.
//!
//! A queue has one table for all its drives, so a tag cannot be in flight twice. Slot `n` belongs to
//! tag `n`. The spare slots after those carry further pieces of split I/Os.

use std::ops::{Deref, DerefMut};

use super::prp::Prps;

/// Identifiers have 16 bits, of which at least one counts a slot's uses.
pub(super) const MOST_SLOTS: usize = 1 << 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SlotState {
    /// In flight with a whole I/O, whose completion is all there is to do.
    Whole,
    /// The same under a policy, which must hear of its completion.
    Mapped,
    /// In flight with a piece of a split I/O.
    Piece,
    /// Its own piece has ended, but others of its tag's I/O have not.
    Waiting,
    /// Its tag is free, and `prps` describes the tag's buffer.
    Ready,
    /// Its tag is free, and `prps` must be worked out for the next I/O.
    Idle,
    /// Free, and it belongs to no tag.
    Spare,
}

/// All that an I/O touches of it lies in one cache line.
#[repr(C, align(64))]
pub(super) struct Slot {
    pub(super) state: SlotState,
    /// The watchdog has seen this command.
    pub(super) is_watched: bool,
    /// The slot's number in the low bits. The others count its uses, so that a completion which
    /// comes twice is not taken for the next command's.
    pub(super) id: u16,
    /// What `state` becomes when the slot is free again.
    pub(super) free_state: SlotState,
    /// The queue pair that has its command.
    pub(super) pair: usize,
    /// The tag whose piece it carries.
    pub(super) owner: usize,
    /// Where in the buffer memory its own tag's next I/O has its data.
    pub(super) buffer_offset: usize,
    pub(super) prps: Prps,
}

const _: () = assert!(size_of::<Slot>() == 64);

impl Slot {
    #[inline(always)]
    pub(super) fn is_in_flight(&self) -> bool {
        matches!(self.state, SlotState::Whole | SlotState::Mapped | SlotState::Piece)
    }

    #[inline(always)]
    pub(super) fn is_on(&self, pair: usize) -> bool {
        self.is_in_flight() && self.pair == pair
    }

    #[inline(always)]
    pub(super) fn free(&mut self) {
        self.state = self.free_state;
    }
}

pub(super) struct Slots {
    slots: Box<[Slot]>,
    /// What an identifier grows by with each use: a power of two.
    id_step: u16,
    /// One less, which leaves the slot's number of an identifier.
    id_mask: usize,
}

impl Slots {
    /// `len` of them, up to [`MOST_SLOTS`], of which the first are for `tags`.
    pub(super) fn new(tags: usize, len: usize, blank: impl Fn(usize) -> Prps) -> Self {
        let id_step = u16::try_from(len.next_power_of_two()).expect("at most `MOST_SLOTS`");
        let new = |(index, id)| {
            let (state, prps) = if index < tags {
                (SlotState::Idle, blank(index))
            } else {
                (SlotState::Spare, blank(0))
            };
            Slot {
                state,
                is_watched: false,
                id,
                free_state: state,
                pair: 0,
                owner: index,
                buffer_offset: 0,
                prps,
            }
        };
        Self {
            slots: (0..len).zip(0..).map(new).collect(),
            id_step,
            id_mask: usize::from(id_step - 1),
        }
    }

    /// Puts a command for `pair` in the slot, which has none in flight. Returns its identifier.
    #[inline(always)]
    pub(super) fn occupy(&mut self, index: usize, state: SlotState, pair: usize) -> u16 {
        let slot = &mut self.slots[index];
        (slot.state, slot.is_watched, slot.pair) = (state, false, pair);
        slot.id = slot.id.wrapping_add(self.id_step);
        slot.id
    }

    /// The slot whose latest command went to `pair` under `id`, with its number.
    #[inline(always)]
    pub(super) fn find(&mut self, id: u16, pair: usize) -> Option<(usize, &mut Slot)> {
        let index = usize::from(id) & self.id_mask;
        let slot = self.slots.get_mut(index)?;
        (slot.id == id && slot.pair == pair).then_some((index, slot))
    }
}

impl Deref for Slots {
    type Target = [Slot];

    #[inline(always)]
    fn deref(&self) -> &[Slot] {
        &self.slots
    }
}

impl DerefMut for Slots {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Slot] {
        &mut self.slots
    }
}
