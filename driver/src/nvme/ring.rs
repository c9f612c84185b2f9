//! The two rings of a queue pair (§4.1).

use std::mem::offset_of;
use std::ptr::NonNull;

use super::doorbell::Doorbell;
use crate::dma::{self, AddressSpace, Iova, Region};
use crate::spec::command::{Command, Completion, Verdict};
use crate::sys::barrier;

/// The entries that both kinds of ring go round.
struct Entries<T> {
    start: NonNull<T>,
    count: u32,
    memory: Region,
}

// SAFETY: `start` points into `memory`, which any thread may use.
unsafe impl<T> Send for Entries<T> {}

impl<T> Entries<T> {
    fn new(space: &AddressSpace, count: u16) -> Result<Self, dma::Error> {
        assert!(count >= 2);
        let memory = space.queue_memory(usize::from(count) * size_of::<T>())?;
        Ok(Self { start: memory.slice_at(0, count.into()), count: count.into(), memory })
    }
}

pub(super) struct SubmissionRing {
    entries: Entries<Command>,
    /// Always below the count.
    tail: u32,
    /// The tail that the controller knows of.
    announced: u32,
    pub(super) doorbell: Doorbell,
}

impl SubmissionRing {
    pub(super) fn new(
        space: &AddressSpace,
        count: u16,
        doorbell: Doorbell,
    ) -> Result<Self, dma::Error> {
        Ok(Self { entries: Entries::new(space, count)?, tail: 0, announced: 0, doorbell })
    }

    pub(super) fn iova(&self) -> Iova {
        self.entries.memory.iova(0)
    }

    /// Writes the entry straight into the ring. The caller keeps fewer commands in flight than
    /// there are entries, so there is always room.
    #[inline]
    pub(super) fn post(&mut self, command: Command) {
        // SAFETY: the tail is below the count. The controller does not read the entry before the
        // barrier in `announce`, which also keeps the compiler from moving this store past it.
        unsafe { self.entries.start.add(self.tail as usize).write(command) };
        self.tail += 1;
        if self.tail == self.entries.count {
            self.tail = 0;
        }
    }

    #[cfg(test)]
    pub(super) fn last(&self) -> Command {
        let index = self.tail.checked_sub(1).unwrap_or(self.entries.count - 1);
        self.entries.memory.read(index as usize * size_of::<Command>())
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.tail != self.announced
    }

    #[inline]
    pub(super) fn announce(&mut self) {
        self.announced = self.tail;
        // The entries, their lists and their data must be there when the controller looks.
        barrier::after_stores();
        self.doorbell.ring(self.tail);
    }
}

pub(super) struct CompletionRing {
    entries: Entries<Completion>,
    /// Always below the count.
    head: u32,
    /// The phase bit of a new entry. It flips with each lap.
    phase: u32,
    /// How many more entries may be taken before the controller must be told.
    credit: u32,
    full_credit: u32,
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
        let (entries, credit) = (Entries::new(space, count)?, u32::from(count - in_flight));
        Ok(Self { entries, head: 0, phase: Verdict::PHASE, credit, full_credit: credit, doorbell })
    }

    pub(super) fn iova(&self) -> Iova {
        self.entries.memory.iova(0)
    }

    /// The next entry's verdict, if it has come.
    #[inline]
    pub(super) fn peek(&self) -> Option<Verdict> {
        // SAFETY: the head is below the count, and any bits are a valid verdict.
        let verdict = unsafe {
            let entry = self.entries.start.add(self.head as usize);
            entry.byte_add(offset_of!(Completion, verdict)).cast::<Verdict>().read_volatile()
        };
        // The rest of the entry, and the data, must not be read before the phase.
        verdict.has_phase(self.phase).then_some(verdict).inspect(|_| barrier::after_loads())
    }

    /// The result dword of the entry that `peek` saw.
    pub(super) fn result(&self) -> u32 {
        self.entries.memory.read(self.head as usize * size_of::<Completion>())
    }

    /// Steps past the entry that `peek` saw. True if [`release`](Self::release) is due.
    #[inline]
    #[must_use]
    pub(super) fn advance(&mut self) -> bool {
        self.head += 1;
        if self.head == self.entries.count {
            self.head = 0;
            self.phase ^= Verdict::PHASE;
        }
        self.credit -= 1;
        self.credit == 0
    }

    /// Gives the entries taken so far back to the controller, unless it `is_halted`. The barrier
    /// in `peek` has ordered their reads before this.
    pub(super) fn release(&mut self, is_halted: bool) {
        self.credit = self.full_credit;
        if !is_halted {
            self.doorbell.ring(self.head);
        }
    }

    /// The verdicts that have come and are not taken yet.
    pub(super) fn waiting(&self) -> impl Iterator<Item = Verdict> {
        let this_lap = (self.head..self.entries.count).map(|index| (index, self.phase));
        let next_lap = (0..self.head).map(|index| (index, self.phase ^ Verdict::PHASE));
        this_lap.chain(next_lap).map_while(|(index, phase)| {
            let at = index as usize * size_of::<Completion>() + offset_of!(Completion, verdict);
            Some(self.entries.memory.read::<Verdict>(at)).filter(|verdict| verdict.has_phase(phase))
        })
    }
}
