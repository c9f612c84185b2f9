//! Where an I/O, or a piece of one, becomes a command.

use super::Operation;
use super::prp::{PrpLists, Prps};
use super::route::Route;
use super::slots::{Occupancy, Slots};
use crate::spec::Lba;
use crate::spec::command::{BlockRange, Command};

impl Route {
    /// A read or write.
    #[inline(always)]
    pub(super) fn transfer(&self, offset: u64, len: usize, prps: &Prps) -> Command {
        let (first, blocks) = (offset >> self.block_shift, len >> self.block_shift);
        self.template.command(Lba(first), blocks as u64, prps.entries(len))
    }

    /// A flush or trim, which is to go in `slot`.
    #[inline(never)]
    pub(super) fn without_buffer(
        &self,
        offset: u64,
        len: usize,
        lists: &mut PrpLists,
        slot: usize,
    ) -> Command {
        if self.operation == Operation::Flush {
            return Command::flush(self.nsid);
        }
        #[expect(clippy::cast_possible_truncation, reason = "it fits one command")]
        let blocks = (len >> self.block_shift) as u32;
        lists.store_range(
            slot,
            BlockRange { attributes: 0, blocks, first: offset >> self.block_shift },
        );
        Command::deallocate(self.nsid, lists.range_pages(slot))
    }

    /// Puts `command` in `slot` and in the ring, for the next commit.
    #[inline(always)]
    pub(super) fn post(
        &self,
        command: Command,
        slots: &mut Slots,
        slot: usize,
        occupancy: Occupancy,
    ) {
        self.ring.post(slots.occupy(slot, occupancy, command));
    }
}
