//! Where an I/O enters either path.

use std::ops::Range;

use super::order::Dependency;
use super::slots::{Blocks, SlotState};
use super::validate::Path;
use super::{Io, IoQueue, Operation};
use crate::nvme::IoError;

impl IoQueue {
    /// Queues `io` for the next [`commit`](Self::commit). `tag` is below the depth, and is the
    /// caller's again once its [`Completion`](super::Completion) has been taken. After an error
    /// nothing is queued.
    ///
    /// I/Os may run in any order, with two exceptions. The writes to a zone keep theirs, and so do a
    /// trim and any other I/O to its blocks.
    #[inline(always)]
    pub fn submit(&mut self, tag: usize, io: Io) -> Result<(), IoError> {
        #[inline(never)]
        fn general(queue: &mut IoQueue, tag: usize, io: Io) -> Result<(), IoError> {
            queue.submit_general(tag, io)
        }
        if self.submit_bare(tag, io) { Ok(()) } else { general(self, tag, io) }
    }

    /// The first half of [`submit`](Self::submit), for a caller that counts instructions. It calls
    /// nothing. If it returns false it has done nothing, and `submit_general` must follow.
    #[inline(always)]
    #[must_use]
    pub fn submit_bare(&mut self, tag: usize, io: Io) -> bool {
        let valid = self.validate(Path::Bare, tag, &io).filter(|_| !self.order.has_trims());
        let Some((number, blocks)) = valid else { return false };
        let route = &mut self.routes[number];
        let Some(pair) = self.pairs.get_mut(usize::from(route.occupancy.pair)) else {
            return false;
        };
        let slot = self.slots.renew(tag);
        (slot.occupancy, slot.route, slot.blocks) = (route.occupancy, number, blocks);
        route.ios += 1;
        route.encoding.encode(pair.submissions.post(), slot.cid, blocks, slot.prps.entries(io.len));
        true
    }

    /// The second half, which takes any I/O.
    #[inline(always)]
    pub fn submit_general(&mut self, tag: usize, io: Io) -> Result<(), IoError> {
        let Some((route, blocks)) = self.validate(Path::General, tag, &io) else {
            return Err(self.explain(tag, io));
        };
        if let Some(access) = self.routes[route].access {
            self.map_buffer(tag, io.len, access)?;
            if self.routes[route].metadata_size > 0 {
                self.map_metadata(tag, self.routes[route].metadata_bytes(blocks.count), access)?;
            }
        }
        self.begin_request(tag, route, blocks, blocks);
        Ok(())
    }

    /// Like [`submit`](Self::submit), for one trim of several ranges of bytes: up to
    /// [`trim_ranges`](super::QueueOptions::trim_ranges). They go in one command if the drive allows.
    pub fn submit_trim(
        &mut self,
        tag: usize,
        namespace: usize,
        ranges: impl IntoIterator<Item = Range<u64>>,
    ) -> Result<(), IoError> {
        let validate = |queue: &Self, range: Range<u64>| {
            let len = range.end.saturating_sub(range.start).try_into().unwrap_or(0);
            let io = Io { operation: Operation::Trim, namespace, offset: range.start, len };
            queue.validate(Path::General, tag, &io).ok_or_else(|| queue.explain(tag, io))
        };
        let mut ranges = ranges.into_iter();
        let (route, first) =
            validate(self, ranges.next().ok_or(IoError::Invalid("it has no range"))?)?;
        let mut later = std::mem::take(&mut self.requests[tag].later_ranges);
        for range in ranges {
            if later.len() + 1 == self.options.trim_ranges {
                return Err(IoError::Invalid("it has more ranges than the queue was opened for"));
            }
            later.push_back(validate(self, range)?.1);
        }
        let all = later.iter().map(|blocks| blocks.range());
        let all = all.fold(first.range(), |a, b| a.start.min(b.start)..a.end.max(b.end));
        self.requests[tag].later_ranges = later;
        self.begin_request(
            tag,
            route,
            Blocks { first: all.start, count: all.end - all.start },
            first,
        );
        Ok(())
    }

    /// Sends the request, or has it wait for those that it depends on.
    #[inline(always)]
    fn begin_request(&mut self, tag: usize, route: usize, blocks: Blocks, unsent: Blocks) {
        let request = &mut self.requests[tag];
        (request.route, request.blocks, request.unsent) = (route, blocks, unsent);
        let route = &mut self.routes[route];
        route.ios += 1;
        let (dependency, namespace) = (route.dependency, route.namespace);
        if self.order.must_list(dependency) {
            if dependency == Dependency::Trim && !self.order.has_trims() {
                self.list_requests_in_flight();
            }
            if !self.order.insert(tag, dependency, namespace, blocks.range()) {
                self.slots[tag].occupancy.state = SlotState::Reserved;
                return;
            }
        }
        self.send_children(tag);
    }

    /// For the trim that is about to be listed. Without one, nobody has needed to know of them.
    #[cold]
    fn list_requests_in_flight(&mut self) {
        for tag in 0..self.options.depth {
            if self.slots[tag].is_free() || self.order.is_listed(tag) {
                continue;
            }
            self.adopt(tag);
            let request = &self.requests[tag];
            let route = &self.routes[request.route];
            if route.dependency == Dependency::Blocks {
                self.order.insert(tag, route.dependency, route.namespace, request.blocks.range());
            }
        }
    }

    /// If the slot has a bare I/O, hands it over to the general path, as a request with one child.
    pub(super) fn adopt(&mut self, slot: usize) {
        let (tag, slot) = (slot, &mut self.slots[slot]);
        if slot.state() == SlotState::Bare {
            let request = &mut self.requests[tag];
            (request.route, request.blocks, request.children) = (slot.route, slot.blocks, 1);
            slot.occupancy.state = SlotState::Child;
        }
    }

    /// Hands what was submitted to the drives, with one doorbell for each that has news.
    #[inline]
    pub fn commit(&mut self) {
        self.pairs.iter_mut().for_each(|pair| pair.submissions.commit());
    }

    /// The part of [`commit`](Self::commit) that calls nothing: that of a queue on one real drive.
    /// If it returns false it has done nothing, and `commit` must follow.
    #[inline(always)]
    #[must_use]
    pub fn commit_bare(&mut self) -> bool {
        let [pair] = &mut *self.pairs else { return false };
        pair.submissions.commit_by_store()
    }
}
