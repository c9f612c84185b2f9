//! The ring in which we post commands.

use super::Doorbell;
use crate::dma::ring::Ring;
use crate::dma::{self, AddressSpace, Iova};
use crate::spec::command::Command;
use crate::sys::barrier;

/// The ring's cursor is its tail, and the doorbell's index is the tail that was committed.
pub(in crate::nvme) struct SubmissionRing {
    entries: Ring<Command>,
    doorbell: Doorbell,
}

impl SubmissionRing {
    pub(in crate::nvme) fn new(
        space: &AddressSpace,
        len: u16,
        doorbell: Doorbell,
    ) -> Result<Self, dma::Error> {
        Ok(Self { entries: Ring::new(space, len)?, doorbell })
    }

    pub(in crate::nvme) fn iova(&self) -> Iova {
        self.entries.iova()
    }

    /// The next entry, all of which must be written before the next commit. The caller keeps fewer
    /// commands in flight than there are entries, so there is always room.
    #[inline(always)]
    pub(in crate::nvme) fn post(&mut self) -> &mut Command {
        self.entries.advance()
    }

    /// Rings the doorbell once for all that was posted, if anything was.
    #[inline]
    pub(in crate::nvme) fn commit(&mut self) {
        if !self.commit_by_store() {
            self.doorbell.ring(self.entries.index());
        }
    }

    /// The same, unless it takes a call: then false.
    #[inline(always)]
    pub(in crate::nvme) fn commit_by_store(&mut self) -> bool {
        let tail = self.entries.index();
        if tail == self.doorbell.index() {
            return true;
        }
        // The entries, their lists and their data must be there when the controller looks.
        barrier::after_stores();
        self.doorbell.ring_by_store(tail)
    }

    pub(in crate::nvme) fn doorbell_writes(&self) -> u64 {
        self.doorbell.writes()
    }
}
