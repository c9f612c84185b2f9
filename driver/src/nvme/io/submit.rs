//! Where an I/O enters either path.

use std::ops::Range;

use super::order::Dependency;
use super::slots::{Blocks, SlotState};
use super::split::Sender;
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
        let Some(route) = self.routes.get_mut(io.route()) else { return false };
        if !route.validate(Path::Bare, &io) {
            return false;
        }
        let Some(slot) = self.slots.get_mut(tag) else { return false };
        if !slot.is_free() {
            return false;
        }
        let (entry, blocks) =
            (self.pairs.at(&route.pair).submissions.post(), route.blocks(Path::Bare, &io));
        route.ios += 1;
        slot.occupy(route.occupancy, blocks);
        route.encoding.encode(entry, slot.cid, blocks, slot.prps.entries(io.len));
        true
    }

    /// The second half, which takes any I/O.
    #[inline(always)]
    pub fn submit_general(&mut self, tag: usize, io: Io) -> Result<(), IoError> {
        let Some((route, blocks)) = self.validate(tag, &io) else {
            return Err(self.explain(tag, io.route(), io.len));
        };
        let (route, slot) = (&mut self.routes[route], &mut self.slots[tag]);
        let request = &mut self.requests[tag];
        (request.route, request.blocks, request.offset) = (io.route(), blocks, slot.offset);
        if let Some(access) = route.access {
            self.buffers.map(tag, slot, io.len, access, &mut self.lists)?;
            if route.metadata_size > 0 {
                request.mptr =
                    self.buffers.map_metadata(tag, route.metadata_bytes(blocks.count), access)?;
            }
        }
        route.ios += 1;
        if route.is_whole(blocks) && self.order.ignores(route.dependency) {
            let (ring, lists) = (&mut self.pairs.at(&route.pair).submissions, &mut self.lists);
            Sender { tag, request, route, ring, lists, buffers: &mut self.buffers }
                .send_whole(slot, blocks);
        } else {
            request.unsent = blocks;
            self.begin_request(tag);
        }
        Ok(())
    }

    /// The number of the I/O's route, and its blocks.
    #[inline(always)]
    fn validate(&self, tag: usize, io: &Io) -> Option<(usize, Blocks)> {
        self.slots.get(tag).filter(|slot| slot.is_free())?;
        let route = self.routes.get(io.route())?;
        if route.validate(Path::General, io) {
            return Some((io.route(), route.blocks(Path::General, io)));
        }
        (io.operation == Operation::Flush).then_some((io.route(), Blocks::ONE))
    }

    /// Like [`submit`](Self::submit), for one trim of several ranges of bytes: up to
    /// [`trim_ranges`](super::QueueOptions::trim_ranges). They go in one command if the drive allows.
    pub fn submit_trim(
        &mut self,
        tag: usize,
        namespace: usize,
        ranges: impl IntoIterator<Item = Range<u64>>,
    ) -> Result<(), IoError> {
        let trim = Io { operation: Operation::Trim, namespace, offset: 0, len: 0 };
        let validate = |queue: &Self, range: Range<u64>| {
            let len = range.end.saturating_sub(range.start).try_into().unwrap_or(0);
            let io = Io { offset: range.start, len, ..trim };
            queue.validate(tag, &io).ok_or_else(|| queue.explain(tag, io.route(), len))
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
        let request = &mut self.requests[tag];
        request.blocks = Blocks { first: all.start, count: all.end - all.start };
        (request.route, request.offset) = (route, self.slots[tag].offset);
        (request.unsent, request.later_ranges) = (first, later);
        self.routes[route].ios += 1;
        self.begin_request(tag);
        Ok(())
    }

    /// Sends the first children of the tag's request, or has it wait for those that it depends on.
    #[inline(never)]
    fn begin_request(&mut self, tag: usize) {
        let dependency = self.routes[self.requests[tag].route].dependency;
        if self.order.ignores(dependency) || dependency == Dependency::None || self.admit(tag) {
            self.send_children(tag);
        } else {
            self.slots[tag].occupancy.state = SlotState::Reserved;
        }
    }

    /// False if the request must wait.
    #[inline(always)]
    fn admit(&mut self, tag: usize) -> bool {
        let request = &self.requests[tag];
        let claim = self.routes[request.route].claim(request.blocks);
        if self.order.misses_requests_for(claim.dependency) {
            self.list_requests_in_flight();
        }
        let was_open = self.order.ignores(Dependency::Blocks);
        let is_admitted = self.order.admit(tag, claim);
        if was_open != self.order.ignores(Dependency::Blocks) {
            self.open_bare_path(!was_open);
        }
        is_admitted
    }

    /// It knows of no order, and so is closed while any I/O may have to wait for a trim.
    #[cold]
    fn open_bare_path(&mut self, is_open: bool) {
        for route in &mut self.routes {
            route.bare.largest = if is_open { route.largest_bare } else { 0 };
        }
    }

    #[cold]
    fn list_requests_in_flight(&mut self) {
        for tag in 0..self.options.depth {
            if !self.slots[tag].is_free() && !self.order.is_listed(tag) {
                self.adopt(tag);
                let request = &self.requests[tag];
                let claim = self.routes[request.route].claim(request.blocks);
                if claim.dependency != Dependency::None {
                    self.order.insert(tag, claim);
                }
            }
        }
    }

    /// If the slot has a whole I/O, makes that a request with one child, whose end takes the general path.
    pub(super) fn adopt(&mut self, index: usize) {
        let slot = self.slots.at(index);
        if slot.state() == SlotState::Whole {
            slot.occupancy.state = SlotState::Child;
            // The bare path writes no request.
            let is_bare =
                self.routes.get(slot.occupancy.route()).is_some_and(|it| it.largest_bare > 0);
            if let Some(request) = self.requests.get_mut(index).filter(|_| is_bare) {
                (request.route, request.blocks) = (slot.occupancy.route(), slot.blocks());
                request.offset = slot.offset;
            }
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
