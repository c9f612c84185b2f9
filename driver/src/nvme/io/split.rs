//! An I/O that is too long for one command.
//!
//! Its first piece goes in the tag's own slot, and more in whatever spares there are. The others
//! follow as those complete, so an I/O never waits for another's.

use super::queue::Split;
use super::slots::SlotState;
use super::{Io, IoQueue};
use crate::nvme::IoError;

impl IoQueue {
    #[inline(always)]
    pub(super) fn begin_split(&mut self, tag: usize, io: Io) {
        let pair = self.namespaces[io.namespace].pair;
        let (mut sent, mut pieces_in_flight) = (self.send_piece(&io, tag, 0, tag), 1);
        while sent < io.len
            && let Some(spare) = self.pairs[pair].spares.pop()
        {
            self.slots[spare].owner = tag;
            sent = self.send_piece(&io, tag, sent, spare);
            pieces_in_flight += 1;
        }
        self.splits[tag] = Some(Split { io, sent, pieces_in_flight, error: None });
    }

    /// Sends the piece that follows the first `sent` bytes, and returns where it ends.
    #[inline(always)]
    fn send_piece(&mut self, io: &Io, tag: usize, sent: usize, slot: usize) -> usize {
        let namespace = &mut self.namespaces[io.namespace];
        namespace.extra_commands += u64::from(sent > 0);
        let len = (io.len - sent).min(namespace.rules(io.operation).longest_command);
        let (piece, pair) = (Io { offset: io.offset + sent as u64, len, ..*io }, namespace.pair);
        let command = self.command(&piece, tag, sent, slot);
        self.post(command, pair, slot, SlotState::Piece);
        sent + len
    }

    /// Fails the I/O that the piece in `slot` belongs to, once all its pieces have ended.
    pub(super) fn fail_piece(&mut self, slot: usize, error: IoError) {
        if let Some(split) = &mut self.splits[self.slots[slot].owner] {
            split.error.get_or_insert(error);
            split.sent = split.io.len;
        }
    }

    /// Handles the end of the piece in `slot`. If it was the last, returns its I/O's tag and error.
    #[inline(always)]
    pub(super) fn end_piece(&mut self, slot: usize) -> Option<(usize, Option<IoError>)> {
        let (tag, pair) = (self.slots[slot].owner, self.slots[slot].pair);
        let split = self.splits[tag].as_mut()?;
        if split.sent < split.io.len {
            self.continue_split(tag, slot);
            return None;
        }
        if slot == tag {
            self.slots[slot].state = SlotState::Waiting;
        } else {
            self.slots[slot].free();
            self.pairs[pair].spares.push(slot);
        }
        split.pieces_in_flight -= 1;
        (split.pieces_in_flight == 0).then(|| (tag, split.error.take()))
    }

    #[inline(never)]
    fn continue_split(&mut self, tag: usize, slot: usize) -> Option<()> {
        let &Split { io, sent, .. } = self.splits[tag].as_ref()?;
        self.splits[tag].as_mut()?.sent = self.send_piece(&io, tag, sent, slot);
        self.pairs[self.slots[slot].pair].submissions.commit();
        Some(())
    }
}
