//! Sending a request as children, each of which is one command.
//!
//! Each of a tag's slots takes a child. If there are more children than slots, the others follow as
//! those complete.

use zerocopy::transmute;

use super::buffers::Buffers;
use super::integrity::make_tuples;
use super::order::Dependency;
use super::prp::{PrpLists, Prps};
use super::route::Route;
use super::slots::{Blocks, Request, Slot, SlotState, Slots};
use super::{IoQueue, Operation};
use crate::dma::Access;
use crate::nvme::ring::SubmissionRing;
use crate::spec::command::{BlockRange, Command};

/// A tag's request, with the parts of the queue that sending its children takes.
pub(super) struct Sender<'a> {
    pub(super) tag: usize,
    pub(super) request: &'a mut Request,
    pub(super) route: &'a mut Route,
    pub(super) ring: &'a mut SubmissionRing,
    pub(super) lists: &'a mut PrpLists,
    pub(super) buffers: &'a mut Buffers,
}

impl IoQueue {
    #[inline(always)]
    pub(super) fn sender(&mut self, tag: usize) -> (Sender<'_>, &mut Slots) {
        let request = &mut self.requests[tag];
        let route = &mut self.routes[request.route];
        let ring = &mut self.pairs.at(&route.pair).submissions;
        let (lists, buffers) = (&mut self.lists, &mut self.buffers);
        (Sender { tag, request, route, ring, lists, buffers }, &mut self.slots)
    }

    /// Sends as many as the tag has slots for, but to a zone only one.
    #[inline(always)]
    pub(super) fn send_children(&mut self, tag: usize) -> &mut SubmissionRing {
        let (depth, end) = (self.options.depth, self.options.depth * self.slots_per_tag);
        let (mut sender, slots) = self.sender(tag);
        let (whole, mut index) = (slots.at(tag).prps, tag);
        loop {
            sender.send_child(index, slots.at(index), &whole);
            index += depth;
            if sender.request.unsent.count == 0
                || index >= end
                || sender.route.dependency == Dependency::ZoneWrite
            {
                return sender.ring;
            }
            sender.request.siblings += 1;
            sender.route.extra_commands += 1;
        }
    }
}

impl Sender<'_> {
    /// Sends all of a request as one command, in the tag's own slot.
    #[inline(always)]
    pub(super) fn send_whole(&mut self, slot: &mut Slot, mut blocks: Blocks) {
        if self.route.operation == Operation::Trim {
            self.lists.store_descriptor(self.tag, 0, range_descriptor(blocks));
            blocks = Blocks::ONE;
        }
        self.protect(blocks);
        slot.occupy(self.route.occupancy, blocks);
        self.post(self.tag, slot.cid, blocks, &slot.prps, 0);
    }

    /// Sends the request's next child. `whole` describes its buffer.
    #[inline(always)]
    pub(super) fn send_child(&mut self, index: usize, slot: &mut Slot, whole: &Prps) {
        let blocks = self.take_child(index);
        self.protect(blocks);
        slot.occupy(self.route.occupancy, blocks);
        slot.occupancy.state = SlotState::Child;
        self.post(
            index,
            slot.cid,
            blocks,
            whole,
            blocks.first.wrapping_sub(self.request.blocks.first),
        );
    }

    /// Takes as much of what is unsent as fits one command, for the slot with this `index`.
    #[inline(always)]
    fn take_child(&mut self, index: usize) -> Blocks {
        let Self { request, route, .. } = self;
        if route.operation == Operation::Trim {
            return self.list_ranges(index);
        }
        let first = request.unsent.first;
        let room = route.boundary.map_or(u64::MAX, |blocks| blocks.get() - first % blocks);
        request.unsent.take(route.longest_command.min(room))
    }

    /// Makes the tuples of blocks that are about to be sent, or has those that are read checked.
    #[inline(always)]
    fn protect(&mut self, blocks: Blocks) {
        match &self.route.tuples {
            None => {}
            Some(_) if self.route.access == Some(Access::DeviceWrites) => {
                self.request.needs_check = true
            }
            Some(_) => make_tuples(self.tag, self.request, self.route, self.buffers, blocks),
        }
    }

    /// Moves as many of a trim's unsent ranges to the slot's list as the drive takes at once.
    #[inline(always)]
    fn list_ranges(&mut self, index: usize) -> Blocks {
        let (Request { unsent, later_ranges, .. }, limits) =
            (&mut *self.request, &self.route.trim_limits);
        let (mut count, mut room) = (0, limits.blocks);
        loop {
            let range = unsent.take(room.min(limits.range_blocks.into()));
            self.lists.store_descriptor(index, count, range_descriptor(range));
            (count, room) = (count + 1, room - range.count);
            if unsent.count == 0
                && let Some(next) = later_ranges.pop_front()
            {
                *unsent = next;
            }
            if unsent.count == 0 || room == 0 || count == limits.ranges {
                return Blocks { first: 0, count: count as u64 };
            }
        }
    }

    /// Posts the child that is in a slot once more.
    pub(super) fn repost(&mut self, index: usize, slot: &Slot, whole: &Prps) {
        let skipped = slot.blocks().first.wrapping_sub(self.request.blocks.first);
        self.post(index, slot.cid, slot.blocks(), whole, skipped);
    }

    /// Writes one command into the ring. Its data starts `skipped` blocks into the `whole` buffer.
    #[inline(always)]
    fn post(&mut self, index: usize, cid: u16, blocks: Blocks, whole: &Prps, skipped: u64) {
        let Self { request, route, lists, .. } = self;
        let mut dptr = [0; 2];
        if route.access.is_some() {
            let (start, len) = (route.bytes(skipped), route.bytes(blocks.count));
            dptr = if route.encoding.has_sgl() {
                let (address, start) =
                    (self.buffers.addresses(request.offset, whole), request.offset + start);
                lists.describe_by_sgl(index, start..start + len, address)
            } else if skipped == 0 {
                whole.entries(len)
            } else {
                lists.part(self.tag, whole, index, start, len)
            };
        } else if let Operation::Flush | Operation::Trim = route.operation {
            let (nsid, ranges) = (route.encoding.nsid(), blocks.count.try_into().unwrap_or(1));
            let command = match route.operation {
                Operation::Flush => Command::flush(nsid),
                _ => Command::deallocate(nsid, lists.descriptor_pages(index), ranges),
            };
            *self.ring.post() = Command { cid, ..command };
            return;
        }
        let command = route.encoding.encode(self.ring.post(), cid, blocks, dptr);
        if route.encoding.is_extended {
            let mptr = if route.metadata_size == 0 { 0 } else { request.mptr };
            route.encoding.extend(
                command,
                mptr + route.metadata_bytes(skipped) as u64,
                request.placement,
            );
        }
    }
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "a drive's limit for a range has 32 bits")]
fn range_descriptor(Blocks { first, count }: Blocks) -> [u64; 2] {
    transmute!(BlockRange { attributes: 0, blocks: count as u32, first })
}
