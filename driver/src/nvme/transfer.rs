//! I/O that is more than one plain command: it has a PRP list or a range, or is split.

use super::queue_pair::{Ended, Role};
use super::{Completion, Io, IoError, IoQueue, Operation, prp};
use crate::dma::{Access, Iova};
use crate::spec::Status;
use crate::spec::command::{BlockRange, Command, io};

/// An I/O in progress. It completes once, when its last piece does.
pub(super) struct Transfer {
    /// What has not been sent yet.
    rest: Io,
    /// Where its first byte is in the buffer memory.
    buffer_offset: usize,
    /// Where a policy has mapped that byte.
    mapped_at: Option<Iova>,
    pieces_in_flight: usize,
    /// The first thing that went wrong.
    error: Option<IoError>,
}

impl From<Status> for IoError {
    fn from(status: Status) -> Self {
        if status == Status::ABORT_REQUESTED { Self::Aborted } else { Self::Status(status) }
    }
}

impl IoQueue {
    /// Sends the first piece from the tag's own slot, and more from whatever spares there are.
    /// The others follow as these complete, so an I/O never waits for another's.
    #[inline(never)]
    pub(super) fn begin_transfer(&mut self, tag: usize, mut io: Io) -> Result<(), IoError> {
        let access = self.check(tag, &io).map_err(IoError::Invalid)?;
        let buffer_offset = self.buffers.places[tag].offset;
        let bytes = buffer_offset..buffer_offset.wrapping_add(io.len);
        let gate = self.buffers.gate().zip(access);
        let mapped_at = gate.map(|(gate, access)| gate.open(tag, bytes, access)).transpose()?;
        let target = &mut self.targets[io.namespace];
        let pair = target.pair;
        target.ios += 1;
        if io.operation == Operation::Flush {
            io.len = 0;
        }
        let mut transfer =
            Transfer { rest: io, buffer_offset, mapped_at, pieces_in_flight: 0, error: None };
        self.send_piece(&mut transfer, tag, tag);
        while transfer.rest.len > 0
            && let Some(spare) = self.pairs[pair].spares.pop()
        {
            self.targets[io.namespace].extra_commands += 1;
            self.send_piece(&mut transfer, tag, spare);
        }
        self.transfers[tag] = Some(transfer);
        Ok(())
    }

    /// Returns what the device will do with the buffer, if anything.
    fn check(&self, tag: usize, io: &Io) -> Result<Option<Access>, &'static str> {
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
        let target = self.targets.get(io.namespace).ok_or("the queue has no such namespace")?;
        let (pair, options) = (&self.pairs[target.pair], &self.options);
        let is_free = self.transfers.get(tag).is_some_and(Option::is_none)
            && pair.is_idle(tag)
            && !self.buffers.is_open(tag);
        require(is_free, "its tag is in flight, or not below the depth")?;
        let is_whole = io.len > 0 && (io.offset | io.len as u64) & target.block_mask == 0;
        let is_whole = is_whole && io.offset.checked_add(io.len as u64).is_some();
        require(is_whole || io.operation == Operation::Flush, "it is not made of whole blocks")?;
        require(
            io.operation != Operation::Trim || pair.controller.can_trim(),
            "the drive cannot trim",
        )?;
        let Some(access) = io.operation.access() else { return Ok(None) };
        require(options.access.allows(access), "the queue was opened for the other direction")?;
        require(io.len <= options.largest_io, "it is larger than the queue was opened for")?;
        Ok(Some(access))
    }

    fn send_piece(&mut self, transfer: &mut Transfer, tag: usize, slot: usize) {
        let Transfer { rest, buffer_offset, mapped_at, .. } = transfer;
        let target = &self.targets[rest.namespace];
        let pair = &mut self.pairs[target.pair];
        let list = slot * pair.list_bytes;

        let (command, len) = match rest.operation {
            Operation::Flush => (Command::flush(target.nsid), 0),
            Operation::Trim => {
                let blocks = u32::try_from(rest.len >> target.block_shift).unwrap_or(u32::MAX);
                let blocks = blocks.min(pair.controller.facts.largest_deallocation);
                let first = rest.offset >> target.block_shift;
                pair.lists.write(list, BlockRange { attributes: 0, blocks, first });
                let command =
                    Command::deallocate(target.nsid, pair.lists.iova(list).0, pair.lists.iova(0).0);
                (command, (blocks as usize) << target.block_shift)
            }
            Operation::Read | Operation::Write | Operation::DurableWrite => {
                let len = rest.len.min(pair.shape.largest_transfer);
                let address = |offset| match *mapped_at {
                    Some(start) => (start + offset).0,
                    None => self.buffers.addresses.iova(*buffer_offset + offset).0,
                };
                let store =
                    |index, entry: u64| pair.lists.write(list + index * size_of::<u64>(), entry);
                let prp = prp::build(len, address, pair.lists.iova(list).0, store);
                let opcode = if rest.operation == Operation::Read { io::READ } else { io::WRITE };
                *buffer_offset += len;
                *mapped_at = mapped_at.map(|start| start + len);
                let command = target.command(opcode, &Io { len, ..*rest }, prp);
                let is_durable = rest.operation == Operation::DurableWrite;
                (if is_durable { command.with_force_unit_access() } else { command }, len)
            }
        };
        pair.owners[slot] = tag;
        pair.post(slot, Role::Piece, command);
        rest.offset += len as u64;
        rest.len -= len;
        transfer.pieces_in_flight += 1;
    }

    /// Handles the end of a piece. If it was the last, that is the end of its I/O.
    pub(super) fn end_piece(&mut self, pair: usize, piece: Ended) -> Option<Completion> {
        let Ended { slot, outcome, .. } = piece;
        let tag = self.pairs[pair].owners[slot];
        let mut transfer = self.transfers[tag].take()?;
        transfer.pieces_in_flight -= 1;
        transfer.error = transfer.error.or(outcome.err());
        if transfer.rest.len > 0 && transfer.error.is_none() {
            self.targets[transfer.rest.namespace].extra_commands += 1;
            self.send_piece(&mut transfer, tag, slot);
            self.pairs[pair].commit();
        } else if slot != tag {
            self.pairs[pair].spares.push(slot);
        }
        if transfer.pieces_in_flight > 0 {
            self.transfers[tag] = Some(transfer);
            return None;
        }
        Some(self.buffers.close(tag, transfer.error.map_or(Ok(()), Err)))
    }
}
