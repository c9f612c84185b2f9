//! The ring in which we post commands.

use super::Doorbell;
use crate::dma::views::{Array, Ring};
use crate::dma::{self, AddressSpace, Iova};
use crate::spec::command::Command;
use crate::sys::barrier;

/// The ring's index is its tail, and the doorbell's is the tail that was committed.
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
        Ok(Self { entries: Ring::new(Array::new(space, len.into())?), doorbell })
    }

    pub(in crate::nvme) fn iova(&self) -> Iova {
        self.entries.iova()
    }

    /// Writes the entry straight into the ring. The caller keeps fewer commands in flight than
    /// there are entries, so there is always room.
    #[inline(always)]
    pub(in crate::nvme) fn post(&mut self, command: Command) {
        command.store_in(self.entries.produce());
    }

    /// Rings the doorbell once for all that was posted, if anything was.
    #[inline]
    pub(in crate::nvme) fn commit(&mut self) {
        if let Some(tail) = self.publish() {
            self.doorbell.ring(tail);
        }
    }

    /// The same, unless it takes a call: then false.
    #[inline(always)]
    pub(in crate::nvme) fn commit_by_store(&mut self) -> bool {
        self.publish().is_none_or(|tail| self.doorbell.ring_by_store(tail))
    }

    /// The tail, if it has moved.
    #[inline(always)]
    fn publish(&self) -> Option<u32> {
        let tail = self.entries.index();
        // The entries, their lists and their data must be there when the controller looks.
        (tail != self.doorbell.index()).then_some(tail).inspect(|_| barrier::after_stores())
    }

    pub(in crate::nvme) fn doorbell_writes(&self) -> u64 {
        self.doorbell.writes()
    }

    #[cfg(test)]
    pub(in crate::nvme) fn last_posted(&self) -> Command {
        *self.entries.last_produced()
    }
}
