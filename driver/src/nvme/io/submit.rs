//! Checking an I/O, giving it addresses, and handing it to the drive.

use super::buffers::BufferMemory;
use super::general::NOT_BLOCKS;
use super::slots::SlotState;
use super::{Io, IoQueue, Operation};
use crate::dma::Access;
use crate::nvme::IoError;

impl IoQueue {
    /// Queues `io` for the next [`commit`](Self::commit). `tag` is below the depth, and is the
    /// caller's again once its [`Completion`](super::Completion) has been taken. After an error
    /// nothing is queued.
    #[inline(always)]
    pub fn submit(&mut self, tag: usize, io: Io) -> Result<(), IoError> {
        if self.submit_plain(tag, io) {
            return Ok(());
        }
        self.submit_any(tag, io)
    }

    /// The same as [`submit`](Self::submit), without a try at the plain case.
    #[inline(always)]
    pub fn submit_any(&mut self, tag: usize, io: Io) -> Result<(), IoError> {
        let Io { operation, namespace, offset, len } = io;
        if self.submit_split_again(tag, operation, namespace, offset, len) {
            return Ok(());
        }
        self.submit_in_parts(tag, operation, namespace, offset, len)
    }

    /// The case of an I/O that is split like its tag's last, which calls nothing either.
    #[cold]
    #[inline(never)]
    fn submit_split_again(
        &mut self,
        tag: usize,
        operation: Operation,
        namespace: usize,
        offset: u64,
        len: usize,
    ) -> bool {
        let io = Io { operation, namespace, offset, len };
        let is_split = self.slots.get(tag).is_some_and(|slot| slot.state() == SlotState::Ready)
            && operation.access().is_some()
            && self.validate::<false>(tag, &io).is_ok()
            && !self.routes[namespace][operation as usize].fits(offset, len);
        if !is_split || !self.has_pieces_for(tag, &io) {
            return false;
        }
        self.routes[namespace][operation as usize].ios += 1;
        self.send_pieces(tag, io, false);
        true
    }

    /// The part of [`submit`](Self::submit) that calls nothing, for callers who count instructions.
    /// It takes a valid read or write that fits one command, and whose buffer is mapped already.
    /// If it returns false it has done nothing, and `submit` or `submit_any` must follow.
    #[inline(always)]
    #[must_use]
    pub fn submit_plain(&mut self, tag: usize, io: Io) -> bool {
        if self.validate::<true>(tag, &io).is_err() {
            return false;
        }
        let route = &mut self.routes[io.namespace][io.operation as usize];
        let command = route.transfer(io.offset, io.len, &self.slots[tag].prps);
        let command = self.slots.occupy(tag, route.occupancy, command);
        route.ios += 1;
        route.ring.post(command);
        true
    }

    /// Takes the I/O in parts, so that the plain case can keep it in registers.
    #[cold]
    #[inline(never)]
    fn submit_in_parts(
        &mut self,
        tag: usize,
        operation: Operation,
        namespace: usize,
        offset: u64,
        len: usize,
    ) -> Result<(), IoError> {
        let io = Io { operation, namespace, offset, len };
        let Some(access) = operation.access().filter(|_| self.is_plain) else {
            return self.submit_general(tag, io);
        };
        self.validate::<false>(tag, &io).map_err(IoError::Invalid)?;
        let state = self.find_buffer(tag, &io, access)?;
        let route = &mut self.routes[namespace][operation as usize];
        route.ios += 1;
        if route.fits(offset, len) {
            let command = route.transfer(offset, len, &self.slots[tag].prps);
            route.post(command, &mut self.slots, tag, route.occupancy.with(state));
        } else {
            self.begin_split(tag, io, state == SlotState::Mapped);
        }
        Ok(())
    }

    /// Every read or write of plain blocks passes here. With `PLAIN`, all but the plain ones are refused too, and the reason
    /// means nothing.
    #[inline(always)]
    fn validate<const PLAIN: bool>(&self, tag: usize, io: &Io) -> Result<(), &'static str> {
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
        let is_free = |state| state == SlotState::Ready || !PLAIN && state == SlotState::Idle;
        let is_free = self.slots.get(tag).is_some_and(|slot| is_free(slot.state()));
        require(is_free, "its tag is in flight, or not below the depth")?;
        require(io.namespace < self.routes.len(), "the queue has no such namespace")?;
        let route = &self.routes[io.namespace][io.operation as usize];
        let (longest, mask) = match PLAIN {
            true => (route.longest_plain, route.plain_mask),
            false => (route.longest_io, route.block_mask),
        };
        if io.len.wrapping_sub(1) >= longest {
            return Err(if PLAIN { NOT_BLOCKS } else { self.explain_length(*io) });
        }
        let ends = PLAIN || io.offset.checked_add(io.len as u64).is_some();
        require(ends && (io.offset | io.len as u64) & mask == 0, NOT_BLOCKS)
    }

    /// Makes the tag's PRPs describe the I/O's buffer, which a policy maps for it. Returns the state
    /// for a command with all of the I/O.
    #[inline(always)]
    fn find_buffer(&mut self, tag: usize, io: &Io, access: Access) -> Result<SlotState, IoError> {
        let slot = &mut self.slots[tag];
        if slot.state() == SlotState::Idle {
            if let BufferMemory::Streaming(buffers) = &mut self.buffers.memory {
                let offset = self.buffer_offsets[tag];
                let start = buffers.acquire(tag, offset..offset + io.len, access)?;
                let address = move |at| start + (at - offset);
                self.lists.describe((tag, &mut slot.prps), offset, io.len, address);
                return Ok(SlotState::Mapped);
            }
            self.make_ready(tag);
        }
        Ok(SlotState::Whole)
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
    pub fn commit_plain(&mut self) -> bool {
        let [pair] = &mut *self.pairs else { return false };
        pair.submissions.commit_by_store()
    }
}
