//! What a queue remembers of the commands in flight, and of the requests that they belong to.
//!
//! A queue has one table for all its drives, so a tag cannot be in flight twice. Slot `n` belongs to
//! tag `n`. So does every depth-th slot after it, for further children of the tag's requests.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut, Range};

use zerocopy::{Immutable, IntoBytes, transmute};

use super::prp::Prps;
use crate::nvme::IoError;
use crate::slices::Masked;

/// Identifiers have 16 bits, of which at least one counts a slot's uses.
pub(super) const MOST_SLOTS: usize = 1 << 15;

/// Blocks that follow one another.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Blocks {
    pub(super) first: u64,
    pub(super) count: u64,
}

impl Blocks {
    #[inline(always)]
    pub(super) fn range(self) -> Range<u64> {
        self.first..self.first + self.count
    }

    /// Takes up to `most` off the front.
    #[inline(always)]
    pub(super) fn take(&mut self, most: u64) -> Self {
        let taken = Self { first: self.first, count: self.count.min(most) };
        *self = Self { first: self.first + taken.count, count: self.count - taken.count };
        taken
    }
}

#[repr(u8)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Immutable, IntoBytes)]
pub(super) enum SlotState {
    /// In flight with a bare I/O, whose completion is all there is to do.
    Bare,
    /// In flight with a child of its tag's request.
    Child,
    /// It has no command, and takes no new I/O: it is a further slot, or its tag's request goes on.
    Reserved,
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

impl PartialEq for Occupancy {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs]: [u32; 2] = transmute!([*self, *other]);
        ours == theirs
    }
}

/// One command, in one cache line.
#[repr(C, align(64))]
pub(super) struct Slot {
    pub(super) occupancy: Occupancy,
    /// The low bits are the slot's number. The others count its uses, so that a completion which
    /// comes twice is not taken for the next command's.
    pub(super) cid: u16,
    /// The tag that it belongs to.
    pub(super) owner: u16,
    /// The number of the command's route.
    pub(super) route: usize,
    /// A trim has no blocks here: its `count` is that of the ranges in its list.
    pub(super) blocks: Blocks,
    /// In a tag's own slot: all of its buffer.
    pub(super) prps: Prps,
}

const _: () = assert!(size_of::<Slot>() == 64);

impl Slot {
    #[inline(always)]
    pub(super) fn state(&self) -> SlotState {
        self.occupancy.state
    }

    #[inline(always)]
    pub(super) fn is_free(&self) -> bool {
        matches!(self.state(), SlotState::Ready | SlotState::Idle)
    }

    #[inline(always)]
    pub(super) fn is_in_flight(&self) -> bool {
        matches!(self.state(), SlotState::Bare | SlotState::Child)
    }

    #[inline(always)]
    pub(super) fn is_on(&self, pair: u16) -> bool {
        self.is_in_flight() && self.occupancy.pair == pair
    }
}

/// A tag's I/O on the general path. It ends with its last child.
#[derive(Default)]
pub(super) struct Request {
    pub(super) route: usize,
    /// For a trim of several ranges, from the lowest to the highest.
    pub(super) blocks: Blocks,
    /// What no child was sent for yet: of its present range, and a trim's other ranges.
    pub(super) unsent: Blocks,
    pub(super) later_ranges: VecDeque<Blocks>,
    /// Those in flight.
    pub(super) children: usize,
    /// The first thing that went wrong.
    pub(super) error: Option<IoError>,
    /// Where in the memory its buffer lies, which is what the tag's PRPs describe.
    pub(super) offset: usize,
    /// Where that of the tag's next I/O does.
    pub(super) next_offset: usize,
    /// Where the drive finds its metadata.
    pub(super) mptr: u64,
    pub(super) placement: Option<u16>,
}

pub(super) struct Slots {
    slots: Masked<Slot>,
    /// What an identifier grows by with each use of its slot.
    cid_step: u16,
}

impl Slots {
    /// At least `len`, up to [`MOST_SLOTS`], of which the first are for `tags`.
    pub(super) fn new(tags: usize, len: usize, blank: impl Fn(usize) -> Prps) -> Self {
        let cid_step = u16::try_from(len.next_power_of_two()).expect("at most `MOST_SLOTS`");
        let new = |cid: u16| {
            let (index, owner) = (usize::from(cid), usize::from(cid) % tags);
            let state = if index < tags { SlotState::Idle } else { SlotState::Reserved };
            Slot {
                occupancy: Occupancy { state, is_watched: false, pair: 0 },
                cid,
                owner: owner.try_into().unwrap_or(cid),
                route: 0,
                blocks: Blocks::default(),
                prps: blank(owner),
            }
        };
        Self { slots: Masked::new((0..cid_step).map(new).collect()), cid_step }
    }

    /// Gives the slot the identifier for its next command, or for its next attempt at this one.
    #[inline(always)]
    pub(super) fn renew(&mut self, index: usize) -> &mut Slot {
        let (step, slot) = (self.cid_step, &mut self[index]);
        slot.cid = slot.cid.wrapping_add(step);
        slot
    }

    /// The slot whose latest command has `cid`, with its number.
    #[inline(always)]
    pub(super) fn find(&mut self, cid: u16) -> Option<(usize, &mut Slot)> {
        Some(self.slots.at(cid.into())).filter(|(_, slot)| slot.cid == cid)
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
