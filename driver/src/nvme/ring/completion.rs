//! The ring in which the controller posts completions.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::Doorbell;
use crate::dma::ring::Ring;
use crate::dma::{self, AddressSpace, Iova};
use crate::spec::command::{StatusDword, completion};
use crate::sys::barrier;

type CompletionEntry = [AtomicU32; completion::DWORDS];

/// The ring's cursor is its head, and its stop the entry after which the doorbell is rung.
pub(in crate::nvme) struct CompletionRing {
    entries: Ring<CompletionEntry>,
    /// The phase bit of a new entry. It flips with each lap.
    phase: u32,
    /// How many entries may be taken before the controller must be told.
    batch_len: usize,
    doorbell: Doorbell,
}

#[inline(always)]
fn status_of(entry: &CompletionEntry) -> StatusDword {
    StatusDword(entry[completion::STATUS].load(Acquire))
}

impl CompletionRing {
    /// The doorbell is rung as seldom as leaves the controller room for `in_flight` completions.
    pub(in crate::nvme) fn new(
        space: &AddressSpace,
        len: u16,
        in_flight: u16,
        doorbell: Doorbell,
    ) -> Result<Self, dma::Error> {
        let (mut entries, batch_len) = (Ring::new(space, len)?, usize::from(len - in_flight));
        entries.restart(0, batch_len - 1);
        Ok(Self { entries, phase: StatusDword::PHASE, batch_len, doorbell })
    }

    pub(in crate::nvme) fn iova(&self) -> Iova {
        self.entries.iova()
    }

    /// The next entry's status, if it has come.
    #[inline(always)]
    pub(in crate::nvme) fn peek(&self) -> Option<StatusDword> {
        let status = status_of(self.entries.current());
        // The rest of the entry, and the data, must not be read before the phase.
        status.has_phase(self.phase).then_some(status).inspect(|_| barrier::after_loads())
    }

    /// Takes the next entry if it has come, reports success, ends no batch, and has an identifier
    /// that `accept` knows.
    #[inline(always)]
    pub(in crate::nvme) fn pop_success<T>(
        &mut self,
        accept: impl FnOnce(u16) -> Option<T>,
    ) -> Option<T> {
        let accepted =
            self.entries.advance_if(|entry| accept(status_of(entry).successful_id(self.phase)?))?;
        // As in `peek`.
        barrier::after_loads();
        Some(accepted)
    }

    /// The result dwords of the entry that `peek` saw.
    pub(in crate::nvme) fn result(&self) -> [u32; 2] {
        [0, 1].map(|index| self.entries.current()[completion::RESULT + index].load(Relaxed))
    }

    #[inline(always)]
    pub(in crate::nvme) fn is_at_batch_end(&self) -> bool {
        self.entries.is_at_stop()
    }

    /// Steps past the entry that `peek` saw. After a batch, it gives the entries back to the
    /// controller. `peek` has ordered their reads before this.
    pub(in crate::nvme) fn pop(&mut self) {
        if self.entries.advance_if(|_| Some(())).is_none() {
            let (taken, rest) = self.entries.entries();
            let head = if rest.len() == 1 { 0 } else { taken.len() + 1 };
            if head == 0 {
                self.phase ^= StatusDword::PHASE;
            }
            self.entries.restart(head, self.batch_len - 1);
            self.doorbell.ring(self.entries.index());
        }
    }

    /// Gives back all entries that were taken. Some controllers hold their next interrupt until then.
    pub(in crate::nvme) fn acknowledge(&mut self) {
        let head = self.entries.index();
        if head != self.doorbell.index() {
            self.doorbell.ring(head);
        }
    }

    /// The entries that have come and are not taken yet.
    pub(in crate::nvme) fn waiting(&self) -> impl Iterator<Item = StatusDword> {
        let (next_lap, this_lap) = self.entries.entries();
        let with_phase = |phase| move |entry| (status_of(entry), phase);
        (this_lap.iter().map(with_phase(self.phase)))
            .chain(next_lap.iter().map(with_phase(self.phase ^ StatusDword::PHASE)))
            .map_while(|(status, phase)| status.has_phase(phase).then_some(status))
    }

    pub(in crate::nvme) fn doorbell_writes(&self) -> u64 {
        self.doorbell.writes()
    }
}
