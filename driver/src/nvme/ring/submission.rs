//! The ring in which we post commands.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use zerocopy::transmute;

use super::Doorbell;
use crate::dma::ring::Ring;
use crate::dma::{self, AddressSpace, Iova};
use crate::spec::command::Command;
use crate::sys::barrier;

/// A way to post commands in a ring. Each of the ring's users keeps one, and so finds it in one load.
#[derive(Clone)]
pub(in crate::nvme) struct Producer(Arc<Ring<[AtomicU64; Command::QWORDS]>>);

impl Producer {
    /// Writes a command on plain blocks straight into the ring. The caller keeps fewer commands in flight than
    /// there are entries, so there is always room.
    #[inline(always)]
    pub(in crate::nvme) fn post(&self, command: Command) {
        self.store(command, Command::PLAIN_QWORDS);
    }

    /// The same for a command that may use any field. If it does, all others in the ring must come
    /// this way too.
    #[inline(always)]
    pub(in crate::nvme) fn post_whole(&self, command: Command) {
        self.store(command, 0..Command::QWORDS);
    }

    #[inline(always)]
    fn store(&self, command: Command, which: impl IntoIterator<Item = usize>) {
        let (entry, qwords): (_, [u64; Command::QWORDS]) = (self.0.advance(), transmute!(command));
        which.into_iter().for_each(|index| entry[index].store(qwords[index], Relaxed));
    }
}

/// The ring's cursor is its tail, and the doorbell's index is the tail that was committed.
pub(in crate::nvme) struct SubmissionRing {
    pub(in crate::nvme) producer: Producer,
    doorbell: Doorbell,
}

impl SubmissionRing {
    pub(in crate::nvme) fn new(
        space: &AddressSpace,
        len: u16,
        doorbell: Doorbell,
    ) -> Result<Self, dma::Error> {
        Ok(Self { producer: Producer(Arc::new(Ring::new(space, len)?)), doorbell })
    }

    pub(in crate::nvme) fn iova(&self) -> Iova {
        self.producer.0.iova()
    }

    /// Posts and commits a command that may use any field.
    pub(in crate::nvme) fn send(&mut self, command: Command) {
        self.producer.post_whole(command);
        self.commit();
    }

    /// Rings the doorbell once for all that was posted, if anything was.
    #[inline]
    pub(in crate::nvme) fn commit(&mut self) {
        if !self.commit_by_store() {
            self.doorbell.ring(self.producer.0.index());
        }
    }

    /// The same, unless it takes a call: then false.
    #[inline(always)]
    pub(in crate::nvme) fn commit_by_store(&mut self) -> bool {
        let tail = self.producer.0.index();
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
