//! Where an I/O, or a piece of one, becomes a command.

use super::prp::Prps;
use super::slots::SlotState;
use super::{Io, IoQueue, Operation};
use crate::spec::Lba;
use crate::spec::command::{BlockRange, Command};

impl IoQueue {
    /// The command for `io`, which fits one and begins `skipped` bytes into `tag`'s buffer. It is to
    /// go in `slot`.
    #[inline(always)]
    pub(super) fn command(&mut self, io: &Io, tag: usize, skipped: usize, slot: usize) -> Command {
        match io.operation {
            Operation::Flush => Command::flush(self.namespaces[io.namespace].nsid),
            Operation::Trim => self.deallocation(*io, slot),
            Operation::Read | Operation::Write | Operation::DurableWrite => {
                let mut prps = self.slots[tag].prps;
                if skipped > 0 {
                    prps = self.lists.piece((tag, &prps), slot, skipped, io.len);
                }
                self.transfer(io, &prps)
            }
        }
    }

    /// The case of a read or write.
    #[inline(always)]
    pub(super) fn transfer(&self, io: &Io, prps: &Prps) -> Command {
        let namespace = &self.namespaces[io.namespace];
        let (first, blocks) = (io.offset >> namespace.block_shift, io.len >> namespace.block_shift);
        let template = &namespace.rules(io.operation).template;
        template.command(Lba(first), blocks as u64, prps.entries(io.len))
    }

    #[inline(always)]
    fn deallocation(&mut self, io: Io, slot: usize) -> Command {
        let namespace = &self.namespaces[io.namespace];
        #[expect(clippy::cast_possible_truncation, reason = "it fits one command")]
        let blocks = (io.len >> namespace.block_shift) as u32;
        let range = BlockRange { attributes: 0, blocks, first: io.offset >> namespace.block_shift };
        let [range, any_page] = self.lists.store_range(slot, range);
        Command::deallocate(namespace.nsid, range.0, any_page.0)
    }

    /// Puts `command` in `slot` and in the ring of `pair`, for the next commit.
    #[inline(always)]
    pub(super) fn post(&mut self, command: Command, pair: usize, slot: usize, state: SlotState) {
        let ring = &mut self.pairs[pair].submissions;
        ring.post(command.with_id(self.slots.occupy(slot, state, pair)));
    }
}
