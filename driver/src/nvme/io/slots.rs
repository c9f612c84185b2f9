//! What a queue remembers of the commands in flight, and of the requests that they belong to.
//!
//! A queue has one table for all its drives, so a tag cannot be in flight twice. Slot `n` belongs to
//! tag `n`. So does every depth-th slot after it, for further children of the tag's requests.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut, Range};

use zerocopy::{Immutable, IntoBytes, transmute_ref};

use super::QueueOptions;
use super::prp::{PrpLists, Prps};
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
    pub(super) const ONE: Self = Self { first: 0, count: 1 };

    #[inline(always)]
    pub(super) fn range(self) -> Range<u64> {
        self.first..self.first + self.count
    }

    /// Their number less one, for as many as fit one command.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "a command has 65536 blocks at most")]
    pub(super) fn nlb(self) -> u16 {
        (self.count - 1) as u16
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
    /// In flight with all of an I/O, whose completion is all there is to do.
    Whole,
    /// In flight with a child of its tag's request.
    Child,
    /// It has no command, and takes no new I/O: it is a further slot, or its tag's request goes on.
    Reserved,
    /// Its tag is free. Under `static`, `prps` then describes the tag's buffer.
    Free,
}

/// What a slot holds, in one word that a submission stores.
#[repr(C, align(8))]
#[derive(Clone, Copy, Immutable, IntoBytes)]
pub(super) struct Occupancy {
    pub(super) state: SlotState,
    /// The watchdog has seen this command.
    pub(super) is_watched: bool,
    /// The queue pair that has its command.
    pub(super) pair: u16,
    pub(super) route: u32,
}

impl Occupancy {
    #[inline(always)]
    pub(super) fn pair(self) -> usize {
        self.pair.into()
    }

    #[inline(always)]
    pub(super) fn route(self) -> usize {
        self.route as usize
    }

    /// Whether they differ in their routes at most, in one comparison.
    #[inline(always)]
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let [[ours, _], [theirs, _]]: [&[u32; 2]; 2] =
            [transmute_ref!(self), transmute_ref!(other)];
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
    /// What `cid` grows by with each use: the number of slots.
    cid_step: u16,
    /// The command's blocks. A trim has no first, and counts the ranges in its list.
    nlb: u16,
    first: u64,
    /// In a tag's own slot: all of its buffer, and where in the memory that of its next I/O lies.
    pub(super) prps: Prps,
    pub(super) offset: usize,
}

const _: () = assert!(size_of::<Slot>() == 64);

impl Slot {
    /// Takes a command, with a new identifier.
    #[inline(always)]
    pub(super) fn occupy(&mut self, occupancy: Occupancy, blocks: Blocks) {
        (self.occupancy, self.first, self.nlb) = (occupancy, blocks.first, blocks.nlb());
        self.renew();
    }

    /// Gives its command a new identifier.
    #[inline(always)]
    pub(super) fn renew(&mut self) {
        self.cid = self.cid.wrapping_add(self.cid_step);
    }

    #[inline(always)]
    pub(super) fn blocks(&self) -> Blocks {
        Blocks { first: self.first, count: u64::from(self.nlb) + 1 }
    }

    #[inline(always)]
    pub(super) fn state(&self) -> SlotState {
        self.occupancy.state
    }

    #[inline(always)]
    pub(super) fn is_free(&self) -> bool {
        self.state() == SlotState::Free
    }

    #[inline(always)]
    pub(super) fn is_in_flight(&self) -> bool {
        matches!(self.state(), SlotState::Whole | SlotState::Child)
    }

    #[inline(always)]
    pub(super) fn is_on(&self, pair: u16) -> bool {
        self.is_in_flight() && self.occupancy.pair == pair
    }
}

/// A tag's I/O on the general path. It ends with its last child.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Request {
    pub(super) route: usize,
    /// For a trim of several ranges, from the lowest to the highest.
    pub(super) blocks: Blocks,
    /// What no child was sent for yet: of its present range, and a trim's other ranges.
    pub(super) unsent: Blocks,
    pub(super) later_ranges: VecDeque<Blocks>,
    /// The children in flight, less one.
    pub(super) siblings: usize,
    /// The driver is to check the protection information that it reads.
    pub(super) needs_check: bool,
    /// The first thing that went wrong.
    pub(super) error: Option<Box<IoError>>,
    /// Where in the memory its buffer lies.
    pub(super) offset: usize,
    /// Where the drive finds its metadata.
    pub(super) mptr: u64,
    pub(super) placement: Option<u16>,
}

impl Request {
    /// It sends no more children, and keeps its first error.
    #[cold]
    pub(super) fn fail(&mut self, error: IoError) {
        self.error.get_or_insert(error.into());
        self.unsent.count = 0;
        self.later_ranges.clear();
    }
}

pub(super) struct Slots {
    slots: Masked<Slot>,
    tags: NonZeroUsize,
}

impl Slots {
    /// At least `len`, up to [`MOST_SLOTS`], of which the first are the tags' own.
    pub(super) fn new(len: usize, options: &QueueOptions, lists: &PrpLists) -> Self {
        let tags = NonZeroUsize::new(options.depth).expect("the options were checked");
        let cid_step = u16::try_from(len.next_power_of_two()).expect("at most `MOST_SLOTS`");
        let new = |cid: u16| {
            let (index, owner) = (usize::from(cid), usize::from(cid) % tags);
            let state = if index == owner { SlotState::Free } else { SlotState::Reserved };
            Slot {
                occupancy: Occupancy { state, is_watched: false, pair: 0, route: 0 },
                cid,
                cid_step,
                nlb: 0,
                first: 0,
                prps: lists.blank(owner),
                offset: owner * options.first_stride(),
            }
        };
        Self { slots: Masked::new((0..cid_step).map(new).collect()), tags }
    }

    /// The slot with this number, which must exist. Unlike indexing, it cannot panic.
    #[inline(always)]
    pub(super) fn at(&mut self, index: usize) -> &mut Slot {
        self.slots.at(index).1
    }

    /// The tag that a slot belongs to.
    #[inline(always)]
    pub(super) fn owner(&self, index: usize) -> usize {
        if index < self.tags.get() { index } else { index % self.tags }
    }

    /// The slot whose latest command has `cid`, with its number.
    #[inline(always)]
    pub(super) fn find(&mut self, cid: u16) -> Option<(usize, &mut Slot)> {
        let (index, slot) = self.slots.at(cid.into());
        (slot.cid == cid).then_some((index, slot))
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
