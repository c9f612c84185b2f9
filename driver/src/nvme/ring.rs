//! The two rings of a queue pair (§4.1).

use std::mem::offset_of;
use std::ptr::NonNull;

use super::doorbell::Doorbell;
use crate::dma::{self, AddressSpace, Iova, Region};
use crate::spec::command::{Command, Completion, Verdict};
use crate::sys::barrier;

/// The entries that both kinds of ring go round, and our place among them.
struct Entries<T> {
    /// From `first` to `last`, always.
    next: NonNull<T>,
    first: NonNull<T>,
    last: NonNull<T>,
    memory: Region,
}

// SAFETY: the pointers are into `memory`, which any thread may use.
unsafe impl<T> Send for Entries<T> {}

impl<T> Entries<T> {
    fn new(space: &AddressSpace, count: u16) -> Result<Self, dma::Error> {
        let len = usize::from(count) * size_of::<T>();
        let memory = space.queue_memory(len)?;
        let (first, last) = (memory.slice_at(0, 1), memory.slice_at(len - size_of::<T>(), 1));
        Ok(Self { next: first, first, last, memory })
    }

    #[inline]
    fn after(&self, entry: NonNull<T>) -> NonNull<T> {
        // SAFETY: every entry but the last has one after it.
        if entry == self.last { self.first } else { unsafe { entry.add(1) } }
    }

    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "a ring has at most 32768 entries")]
    fn index_of(&self, entry: NonNull<T>) -> u32 {
        ((entry.addr().get() - self.first.addr().get()) / size_of::<T>()) as u32
    }
}

pub(super) struct SubmissionRing {
    entries: Entries<Command>,
    /// Something has been posted that the controller does not know of.
    is_unannounced: bool,
    pub(super) doorbell: Doorbell,
}

impl SubmissionRing {
    pub(super) fn new(
        space: &AddressSpace,
        count: u16,
        doorbell: Doorbell,
    ) -> Result<Self, dma::Error> {
        Ok(Self { entries: Entries::new(space, count)?, is_unannounced: false, doorbell })
    }

    pub(super) fn iova(&self) -> Iova {
        self.entries.memory.iova(0)
    }

    /// Writes the entry straight into the ring. The caller keeps fewer commands in flight than
    /// there are entries, so there is always room.
    #[inline]
    pub(super) fn post(&mut self, command: Command) {
        let mut entry = self.entries.next;
        self.entries.next = self.entries.after(entry);
        self.is_unannounced = true;
        // SAFETY: it is an entry of the ring. The controller does not touch it before the barrier in
        // `announce`, which also keeps the compiler from moving these stores past it.
        command.store_in(unsafe { entry.as_mut() });
    }

    #[cfg(test)]
    pub(super) fn last_posted(&self) -> Command {
        let Entries { next, first, last, memory } = &self.entries;
        let index = if next == first {
            self.entries.index_of(*last)
        } else {
            self.entries.index_of(*next) - 1
        };
        memory.read(index as usize * size_of::<Command>())
    }

    #[inline]
    pub(super) fn is_unannounced(&self) -> bool {
        self.is_unannounced
    }

    #[inline]
    pub(super) fn announce(&mut self) {
        self.is_unannounced = false;
        let tail = self.entries.index_of(self.entries.next);
        // The entries, their lists and their data must be there when the controller looks.
        barrier::after_stores();
        self.doorbell.ring(tail);
    }
}

pub(super) struct CompletionRing {
    entries: Entries<Completion>,
    /// The phase bit of a new entry. It flips with each lap.
    phase: u32,
    /// The address of the entry after which the doorbell is rung. The last one always is such.
    milestone: usize,
    /// How many entries may be taken before the controller must be told.
    credit: usize,
    pub(super) doorbell: Doorbell,
}

impl CompletionRing {
    /// The doorbell is rung as seldom as leaves the controller room for `in_flight` completions.
    pub(super) fn new(
        space: &AddressSpace,
        count: u16,
        in_flight: u16,
        doorbell: Doorbell,
    ) -> Result<Self, dma::Error> {
        let (entries, credit) = (Entries::new(space, count)?, usize::from(count - in_flight));
        let mut ring = Self { entries, phase: Verdict::PHASE, milestone: 0, credit, doorbell };
        ring.set_milestone();
        Ok(ring)
    }

    fn set_milestone(&mut self) {
        let furthest = self.entries.next.addr().get() + (self.credit - 1) * size_of::<Completion>();
        self.milestone = furthest.min(self.entries.last.addr().get());
    }

    #[inline]
    fn is_at_milestone(&self) -> bool {
        self.entries.next.addr().get() == self.milestone
    }

    pub(super) fn iova(&self) -> Iova {
        self.entries.memory.iova(0)
    }

    #[inline]
    fn verdict_of(&self, entry: NonNull<Completion>) -> Verdict {
        // SAFETY: callers pass entries of this ring, and any bits are a valid verdict.
        unsafe { entry.byte_add(offset_of!(Completion, verdict)).cast::<Verdict>().read_volatile() }
    }

    /// The next entry's verdict, if it has come.
    #[inline]
    pub(super) fn peek(&self) -> Option<Verdict> {
        let verdict = self.verdict_of(self.entries.next);
        // The rest of the entry, and the data, must not be read before the phase.
        verdict.has_phase(self.phase).then_some(verdict).inspect(|_| barrier::after_loads())
    }

    /// Takes the next entry if it has come, reports success, is no milestone, and has an identifier
    /// that `accept` knows.
    #[inline(always)]
    pub(super) fn take_plain<T>(&mut self, accept: impl FnOnce(u16) -> Option<T>) -> Option<T> {
        let entry = self.entries.next;
        let id = self.verdict_of(entry).successful_id(self.phase)?;
        if self.is_at_milestone() {
            return None;
        }
        let accepted = accept(id)?;
        // SAFETY: the last entry is a milestone, so this one has another after it.
        self.entries.next = unsafe { entry.add(1) };
        // As in `peek`.
        barrier::after_loads();
        Some(accepted)
    }

    /// The result dword of the entry that `peek` saw.
    pub(super) fn result(&self) -> u32 {
        let index = self.entries.index_of(self.entries.next);
        self.entries.memory.read(index as usize * size_of::<Completion>())
    }

    /// Steps past the entry that `peek` saw. At a milestone it gives the entries taken so far back
    /// to the controller, unless that `is_halted`. `peek` has ordered their reads before this.
    pub(super) fn advance(&mut self, is_halted: bool) {
        let was_at_milestone = self.is_at_milestone();
        self.entries.next = self.entries.after(self.entries.next);
        if self.entries.next == self.entries.first {
            self.phase ^= Verdict::PHASE;
        }
        if was_at_milestone {
            self.set_milestone();
            if !is_halted {
                self.doorbell.ring(self.entries.index_of(self.entries.next));
            }
        }
    }

    /// The verdicts that have come and are not taken yet.
    pub(super) fn waiting(&self) -> impl Iterator<Item = Verdict> {
        let head = self.entries.next;
        let lap = std::iter::successors(Some(head), move |&entry| {
            Some(self.entries.after(entry)).filter(|&next| next != head)
        });
        lap.map_while(move |entry| {
            let phase = if entry < head { self.phase ^ Verdict::PHASE } else { self.phase };
            Some(self.verdict_of(entry)).filter(|verdict| verdict.has_phase(phase))
        })
    }
}
