//! An I/O that is too long for one command, or crosses a boundary.
//!
//! Its first piece goes in the tag's own slot, and more in whatever spares there are. The others
//! follow as those complete, so an I/O never waits for another's.

use super::queue::{CommandError, Split};
use super::slots::SlotState;
use super::{Io, IoQueue};

impl IoQueue {
    #[inline(always)]
    pub(super) fn begin_split(&mut self, tag: usize, io: Io) {
        let (pair, owner) = (usize::from(self.route(&io).occupancy.pair), self.slots[tag].owner);
        let (mut sent, mut pieces_in_flight) = (self.send_piece(&io, tag, 0, tag), 1);
        while sent < io.len
            && let Some(spare) = self.pairs[pair].spares.pop()
        {
            self.slots[spare].owner = owner;
            sent = self.send_piece(&io, tag, sent, spare);
            pieces_in_flight += 1;
        }
        self.route_mut(&io).extra_commands += pieces_in_flight - 1;
        self.splits[tag] = Split { io, sent, pieces_in_flight, error: None };
    }

    /// Sends the piece that follows the first `sent` bytes, and returns where it ends.
    #[inline(always)]
    fn send_piece(&mut self, io: &Io, tag: usize, sent: usize, slot: usize) -> usize {
        let offset = io.offset + sent as u64;
        let len = (io.len - sent).min(self.route(io).room_at(offset));
        let command = self.command(&Io { offset, len, ..*io }, tag, sent, slot);
        self.post(command, io, slot, SlotState::Piece);
        sent + len
    }

    /// Fails the I/O that the piece in `slot` belongs to, once all its pieces have ended.
    pub(super) fn fail_piece(&mut self, slot: usize, error: CommandError) {
        let split = &mut self.splits[usize::from(self.slots[slot].owner)];
        split.error.get_or_insert(error);
        split.sent = split.io.len;
    }

    /// Handles the end of the piece in `slot`. If it was the last, returns its I/O's tag and error.
    #[inline(always)]
    pub(super) fn end_piece(&mut self, slot: usize) -> Option<(usize, Option<CommandError>)> {
        let (tag, pair) = (usize::from(self.slots[slot].owner), self.slots[slot].occupancy.pair);
        let split = &mut self.splits[tag];
        if split.sent < split.io.len {
            self.continue_split(tag, slot);
            return None;
        }
        if slot == tag {
            self.slots[slot].occupancy.state = SlotState::Waiting;
        } else {
            self.slots[slot].free();
            self.pairs[usize::from(pair)].spares.push(slot);
        }
        split.pieces_in_flight -= 1;
        (split.pieces_in_flight == 0).then_some((tag, split.error))
    }

    #[inline(never)]
    fn continue_split(&mut self, tag: usize, slot: usize) {
        let Split { io, sent, .. } = self.splits[tag];
        self.splits[tag].sent = self.send_piece(&io, tag, sent, slot);
        self.route_mut(&io).extra_commands += 1;
        self.pairs[usize::from(self.slots[slot].occupancy.pair)].submissions.commit();
    }
}
