//! Where an I/O, or a piece of one, becomes a command.

use super::prp::Prps;
use super::route::Route;
use super::slots::SlotState;
use super::{Io, IoQueue, Operation};
use crate::spec::Lba;
use crate::spec::command::{BlockRange, Command};

impl Route {
    /// The case of a read or write.
    #[inline(always)]
    pub(super) fn transfer(&self, offset: u64, len: usize, prps: &Prps) -> Command {
        let (first, blocks) = (offset >> self.block_shift, len >> self.block_shift);
        self.template.command(Lba(first), blocks as u64, prps.entries(len))
    }
}

impl IoQueue {
    #[inline(always)]
    pub(super) fn route(&self, io: &Io) -> &Route {
        &self.routes[io.namespace][io.operation as usize]
    }

    #[inline(always)]
    pub(super) fn route_mut(&mut self, io: &Io) -> &mut Route {
        &mut self.routes[io.namespace][io.operation as usize]
    }

    /// The command for `io`, which fits one and begins `skipped` bytes into `tag`'s buffer. It is to
    /// go in `slot`.
    #[inline(always)]
    pub(super) fn command(&mut self, io: &Io, tag: usize, skipped: usize, slot: usize) -> Command {
        let route = &self.routes[io.namespace][io.operation as usize];
        match io.operation {
            Operation::Flush => Command::flush(route.nsid),
            Operation::Trim => {
                #[expect(clippy::cast_possible_truncation, reason = "it fits one command")]
                let blocks = (io.len >> route.block_shift) as u32;
                let range =
                    BlockRange { attributes: 0, blocks, first: io.offset >> route.block_shift };
                self.lists.store_range(slot, range);
                Command::deallocate(route.nsid, self.lists.range_pages(slot))
            }
            Operation::Read | Operation::Write | Operation::DurableWrite => {
                let prps = self.lists.piece((tag, &self.slots[tag].prps), slot, skipped, io.len);
                route.transfer(io.offset, io.len, &prps)
            }
        }
    }

    /// Puts `command` in `slot` and in the ring of `io`'s route, for the next commit.
    #[inline(always)]
    pub(super) fn post(&mut self, command: Command, io: &Io, slot: usize, state: SlotState) {
        let route = &self.routes[io.namespace][io.operation as usize];
        route.ring.post(self.slots.occupy(slot, route.occupancy_as(state), command));
    }
}
