//! Rings in DMA memory, whose cursors need no bounds check.

use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use super::views::Array;
use super::{AddressSpace, Error, Iova};

/// An entry of a ring: atomics, for which any bits are valid, and which others may change.
///
/// # Safety
/// It must be so.
pub(crate) unsafe trait RingEntry: Sync {}
// SAFETY: they are atomics.
unsafe impl<const N: usize> RingEntry for [AtomicU32; N] {}
// SAFETY: they are atomics.
unsafe impl<const N: usize> RingEntry for [AtomicU64; N] {}

/// An array with a cursor that goes round. One thread moves it at a time: two would lose steps,
/// though neither would leave the array.
pub(crate) struct Ring<T> {
    /// Always at one of the entries.
    cursor: AtomicPtr<T>,
    last: NonNull<T>,
    entries: Array<T>,
}

// SAFETY: the pointers are into `entries`, which hold only atomics.
unsafe impl<T: RingEntry> Send for Ring<T> {}
// SAFETY: as above, and the cursor is atomic.
unsafe impl<T: RingEntry> Sync for Ring<T> {}

impl<T: RingEntry> Ring<T> {
    pub(crate) fn new(space: &AddressSpace, len: u16) -> Result<Self, Error> {
        let len = usize::from(len).max(1);
        let entries = Array::<T>::new(space, len)?;
        Ok(Self {
            cursor: entries.first.as_ptr().into(),
            last: entries.checked(&(len - 1..len)),
            entries,
        })
    }

    pub(crate) fn iova(&self) -> Iova {
        self.entries.iova(0)
    }

    pub(crate) fn entries(&self) -> &[T] {
        // SAFETY: see `RingEntry`.
        unsafe { slice::from_raw_parts(self.entries.first.as_ptr(), self.entries.len) }
    }

    /// The entry at the cursor.
    #[inline(always)]
    pub(crate) fn current(&self) -> &T {
        // SAFETY: it is one of the entries.
        unsafe { &*self.cursor.load(Relaxed) }
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the length has 16 bits")]
    pub(crate) fn index(&self) -> u32 {
        ((self.cursor.load(Relaxed).addr() - self.entries.first.addr().get()) / size_of::<T>())
            as u32
    }

    /// Steps past the current entry, and returns it.
    #[inline(always)]
    pub(crate) fn advance(&self) -> &T {
        let entry = self.cursor.load(Relaxed);
        self.cursor.store(self.after(entry), Relaxed);
        // SAFETY: it is one of the entries.
        unsafe { &*entry }
    }

    #[inline(always)]
    fn after(&self, entry: *mut T) -> *mut T {
        if entry == self.last.as_ptr() { self.wrap() } else { entry.wrapping_add(1) }
    }

    #[cold]
    #[inline(always)]
    fn wrap(&self) -> *mut T {
        self.entries.first.as_ptr()
    }
}

/// A ring with an entry at which the quick way forward stops.
pub(crate) struct StoppingRing<T> {
    ring: Ring<T>,
    /// The address of an entry, which is never before the cursor.
    stop: usize,
}

impl<T: RingEntry> StoppingRing<T> {
    /// It stops at every entry until it is told otherwise.
    pub(crate) fn new(ring: Ring<T>) -> Self {
        Self { stop: ring.cursor.load(Relaxed).addr(), ring }
    }

    pub(crate) fn iova(&self) -> Iova {
        self.ring.iova()
    }

    /// The entries before the cursor, and the others.
    pub(crate) fn entries(&self) -> (&[T], &[T]) {
        self.ring.entries().split_at(self.ring.index() as usize)
    }

    #[inline(always)]
    pub(crate) fn current(&self) -> &T {
        self.ring.current()
    }

    #[inline(always)]
    pub(crate) fn is_at_stop(&self) -> bool {
        self.ring.cursor.load(Relaxed).addr() == self.stop
    }

    /// Steps past the current entry, if it is not the stop and `accept` takes it.
    #[inline(always)]
    pub(crate) fn advance_if<R>(&mut self, accept: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        let cursor = self.ring.cursor.get_mut();
        // SAFETY: it is one of the entries.
        let entry = Some(unsafe { &**cursor }).filter(|_| cursor.addr() != self.stop)?;
        accept(entry).inspect(|_| *cursor = cursor.wrapping_add(1))
    }

    /// Puts the stop `distance` entries on, or at the last.
    pub(crate) fn stop_after(&mut self, distance: usize) {
        let wanted = self
            .ring
            .cursor
            .get_mut()
            .addr()
            .saturating_add(distance.saturating_mul(size_of::<T>()));
        self.stop = wanted.min(self.ring.last.addr().get());
    }

    /// Steps past the stop, and returns the index of the next entry, which is the new stop.
    pub(crate) fn pass_stop(&mut self) -> u32 {
        self.ring.advance();
        self.stop_after(0);
        self.ring.index()
    }
}
