//! A read or write of plain blocks that is too long for one command, or crosses a boundary.
//!
//! Each of a tag's slots takes a piece, and keeps that piece's PRPs for the tag's next I/O. If there
//! are more pieces than slots, the others follow as those complete.

use super::pieces::{CommandError, NOT_DESCRIBED, PieceLayout, Split};
use super::prp::Prps;
use super::slots::SlotState;
use super::{Io, IoQueue};

impl IoQueue {
    /// What the PRPs in the tag's further slots must be for, if it is to send `io`.
    #[inline(always)]
    fn piece_layout(&self, tag: usize, io: &Io) -> PieceLayout {
        let route = &self.routes[io.namespace][io.operation as usize];
        (self.slots[tag].prps.address(), route.first_piece_len(io.offset), route.piece_len)
    }

    /// Whether the tag's last I/O has left its slots ready for this one.
    #[inline(always)]
    pub(super) fn has_pieces_for(&self, tag: usize, io: &Io) -> bool {
        self.splits.get(tag).is_some_and(|split| split.described == self.piece_layout(tag, io))
    }

    /// Splits a read or write.
    #[inline(never)]
    pub(super) fn begin_split(&mut self, tag: usize, io: Io, is_mapped: bool) {
        let layout @ (_, first, step) = self.piece_layout(tag, &io);
        // A policy has mapped this I/O alone. Otherwise the PRPs are to serve any length.
        let len = if is_mapped { io.len } else { self.options.largest_io };
        let slots = (tag..).step_by(self.options.depth).take(self.slots_per_tag).skip(1);
        for (slot, skipped) in slots.zip((first..len).step_by(step)) {
            self.slots[slot].prps = self.prps_of_piece(slot, skipped, step.min(len - skipped));
        }
        self.splits[tag].described = layout;
        self.send_pieces(tag, io, is_mapped);
    }

    /// Sends as many pieces as the tag has slots, which have their PRPs.
    #[inline(always)]
    pub(super) fn send_pieces(&mut self, tag: usize, io: Io, is_mapped: bool) {
        let (_, mut len, step) = self.piece_layout(tag, &io);
        let unsent = (io.len - len).saturating_sub(step * (self.slots_per_tag - 1));
        let mut state = if is_mapped { SlotState::Piece } else { SlotState::PlainPiece };
        self.splits[tag].io = io;
        if unsent > 0 {
            (self.splits[tag].unsent, state) = (unsent, SlotState::Piece);
        }
        let route = &mut self.routes[io.namespace][io.operation as usize];
        let occupancy = route.occupancy.with(state);
        let (mut slot, mut offset, mut rest, mut further) = (tag, io.offset, io.len - unsent, 0);
        loop {
            let command = route.transfer(offset, len, &self.slots[slot].prps);
            route.post(command, &mut self.slots, slot, occupancy);
            rest -= len;
            if rest == 0 {
                break;
            }
            (slot, offset, further) = (slot + self.options.depth, offset + len as u64, further + 1);
            len = rest.min(step);
        }
        route.extra_commands += u64::from(further);
        self.slots[tag].pieces = further + 1;
    }

    /// For `len` bytes after the first `skipped` of the buffer of the tag that has `slot`.
    pub(super) fn prps_of_piece(&mut self, slot: usize, skipped: usize, len: usize) -> Prps {
        let tag = usize::from(self.slots[slot].owner);
        self.lists.piece((tag, &self.slots[tag].prps), slot, skipped, len)
    }

    fn send_next_piece(&mut self, tag: usize, slot: usize) {
        let Split { io, unsent, .. } = self.splits[tag];
        let sent = io.len - unsent;
        let [namespace, operation] = [io.namespace, io.operation as usize];
        let (offset, len) =
            (io.offset + sent as u64, unsent.min(self.routes[namespace][operation].piece_len));
        let prps = self.prps_of_piece(slot, sent, len);
        let route = &mut self.routes[namespace][operation];
        let command = route.transfer(offset, len, &prps);
        route.post(command, &mut self.slots, slot, route.occupancy.with(SlotState::Piece));
        route.extra_commands += 1;
        // The slot's copy of a list may have been overwritten.
        (self.splits[tag].unsent, self.splits[tag].described) = (unsent - len, NOT_DESCRIBED);
    }

    /// Handles the end of the piece in `slot`. If it was the last, returns its I/O's tag and error.
    #[inline(never)]
    pub(super) fn end_piece(
        &mut self,
        slot: usize,
        error: Option<CommandError>,
    ) -> Option<(usize, Option<CommandError>)> {
        let tag = usize::from(self.slots[slot].owner);
        let split = &mut self.splits[tag];
        if let Some(error) = error {
            (split.error, split.unsent) = (split.error.or(Some(error)), 0);
            let siblings = self.slots[tag..].iter_mut().step_by(self.options.depth);
            let plain = siblings.filter(|slot| slot.state() == SlotState::PlainPiece);
            plain.for_each(|slot| slot.occupancy.state = SlotState::Piece);
        }
        if split.unsent == 0 {
            return self.slots.end_piece(slot).map(|tag| (tag, split.error.take()));
        }
        self.send_next_piece(tag, slot);
        self.commit_on_pair_of(slot);
        None
    }
}
