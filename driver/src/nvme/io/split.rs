//! Sending a request as children, each of which is one command.
//!
//! Each of a tag's slots takes a child. If there are more children than slots, the others follow as
//! those complete.

use zerocopy::transmute;

use super::order::Dependency;
use super::slots::{Blocks, Occupancy, Request, SlotState};
use super::{IoQueue, Operation};
use crate::dma::Access;
use crate::spec::command::{BlockRange, Command};

impl IoQueue {
    /// Sends as many as the tag has slots for, or to a zone only the first.
    #[inline(always)]
    pub(super) fn send_children(&mut self, tag: usize) {
        self.requests[tag].children = 1;
        self.send_child(tag, tag);
        if self.requests[tag].unsent.count > 0 {
            self.send_further_children(tag);
        }
    }

    #[inline(never)]
    fn send_further_children(&mut self, tag: usize) {
        if let Dependency::ZoneWrite(_) = self.routes[self.requests[tag].route].dependency {
            return;
        }
        let depth = self.options.depth;
        for slot in (1..self.slots_per_tag).map(|n| tag + n * depth) {
            if self.requests[tag].unsent.count == 0 {
                break;
            }
            self.requests[tag].children += 1;
            self.routes[self.requests[tag].route].extra_commands += 1;
            self.send_child(tag, slot);
        }
    }

    /// Takes as much of what is unsent as fits one command, and posts that in `slot`.
    #[inline(always)]
    pub(super) fn send_child(&mut self, tag: usize, slot: usize) {
        let request = &mut self.requests[tag];
        let (number, route) = (request.route, &self.routes[request.route]);
        let occupancy = Occupancy { state: SlotState::Child, ..route.occupancy };
        let blocks = if route.operation == Operation::Trim {
            self.list_ranges(tag, slot)
        } else {
            let first = request.unsent.first;
            let room = route.boundary.map_or(u64::MAX, |blocks| blocks.get() - first % blocks);
            let blocks = request.unsent.take(route.longest_command.min(room));
            if route.tuples.is_some() && route.access == Some(Access::DeviceReads) {
                self.make_tuples(tag, blocks);
            }
            blocks
        };
        let child = self.slots.renew(slot);
        (child.occupancy, child.route, child.blocks) = (occupancy, number, blocks);
        self.post(tag, slot);
    }

    /// Moves as many of a trim's unsent ranges to the slot's list as the drive takes at once.
    #[inline(always)]
    fn list_ranges(&mut self, tag: usize, slot: usize) -> Blocks {
        let Request { route, unsent, later_ranges, .. } = &mut self.requests[tag];
        let controller = self.namespaces[self.routes[*route].namespace].controller();
        let limits = controller.info.limits.deallocate.as_ref().expect("the trim was validated");
        let (mut count, mut room) = (0, limits.blocks);
        while unsent.count > 0 && room > 0 && count < limits.ranges.min(self.options.trim_ranges) {
            let Blocks { first, count: len } = unsent.take(room.min(limits.range_blocks.into()));
            let range = BlockRange { attributes: 0, blocks: len.try_into().unwrap_or(0), first };
            self.lists.store_descriptor(slot, count, transmute!(range));
            (count, room) = (count + 1, room - len);
            if unsent.count == 0 {
                *unsent = later_ranges.pop_front().unwrap_or_default();
            }
        }
        Blocks { first: 0, count: count as u64 }
    }

    /// Writes the command of the child in `slot` into its ring, for the first time or for a retry.
    #[inline(always)]
    pub(super) fn post(&mut self, tag: usize, slot: usize) {
        let (cid, blocks) = (self.slots[slot].cid, self.slots[slot].blocks);
        let request = &self.requests[tag];
        let route = &self.routes[request.route];
        let entry = self.pairs[usize::from(route.occupancy.pair)].submissions.post();
        let (mut dptr, mut mptr) = ([0; 2], 0);
        if route.access.is_some() {
            let skipped = blocks.first - request.blocks.first;
            let (start, len) = (route.bytes(skipped), route.bytes(blocks.count));
            let whole = &self.slots[tag].prps;
            dptr = match self.options.sgl {
                None => self.lists.part((tag, whole), slot, start, len).entries(len),
                Some(options) => {
                    let address = self.buffers.addresses(request.offset, whole);
                    let start = request.offset + start;
                    self.lists.describe_by_sgl(slot, start..start + len, options, address)
                }
            };
            if route.metadata_size > 0 {
                mptr = request.mptr + route.metadata_bytes(skipped) as u64;
            }
        } else if let Operation::Flush | Operation::Trim = route.operation {
            let (nsid, ranges) = (self.namespaces[route.namespace].nsid(), blocks.count.try_into());
            *entry = match route.operation {
                Operation::Flush => Command::flush(nsid),
                _ => Command::deallocate(
                    nsid,
                    self.lists.descriptor_pages(slot),
                    ranges.unwrap_or(1),
                ),
            };
            entry.cid = cid;
            return;
        }
        let command = route.encoding.encode(entry, cid, blocks, dptr);
        route.encoding.extend(command, mptr, request.placement);
    }
}
