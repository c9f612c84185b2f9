//! Rings in DMA memory, whose cursors need no bounds check.

use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::AtomicU32;

use zerocopy::{FromBytes, IntoBytes};

use super::views::Array;
use super::{AddressSpace, Error, Iova};

/// An array with a cursor that goes round.
pub(crate) struct Ring<T> {
    /// Always at one of the entries.
    cursor: NonNull<T>,
    /// The entry, never before the cursor, at which the quick way forward ends. At first the last.
    stop: NonNull<T>,
    entries: Array<T>,
}

// SAFETY: the pointers are into `entries`, which any thread may use.
unsafe impl<T> Send for Ring<T> {}

impl<T> Ring<T> {
    pub(crate) fn new(space: &AddressSpace, len: u16) -> Result<Self, Error> {
        let len = usize::from(len).max(1);
        let entries = Array::<T>::new(space, len)?;
        Ok(Self { cursor: entries.first, stop: entries.checked(&(len - 1..len)), entries })
    }

    pub(crate) fn iova(&self) -> Iova {
        self.entries.iova(0)
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the length has 16 bits")]
    pub(crate) fn index(&self) -> u32 {
        ((self.cursor.addr().get() - self.entries.first.addr().get()) / size_of::<T>()) as u32
    }

    #[inline(always)]
    pub(crate) fn is_at_stop(&self) -> bool {
        self.cursor == self.stop
    }
}

/// A ring that the device only reads.
impl<T: FromBytes + IntoBytes> Ring<T> {
    /// Steps past the current entry, which the device must have fetched, and returns it.
    #[inline(always)]
    pub(crate) fn advance(&mut self) -> &mut T {
        let mut entry = self.cursor;
        // SAFETY: an entry that is before the stop is not the last. Any bits are a valid entry.
        unsafe {
            self.cursor = if self.is_at_stop() { self.wrap() } else { entry.add(1) };
            entry.as_mut()
        }
    }

    #[cold]
    #[inline(always)]
    fn wrap(&self) -> NonNull<T> {
        self.entries.first
    }
}

/// A ring that the device writes, and that is therefore seen as atomics.
impl<const N: usize> Ring<[AtomicU32; N]> {
    /// The entries before the cursor, and the others.
    pub(crate) fn entries(&self) -> (&[[AtomicU32; N]], &[[AtomicU32; N]]) {
        // SAFETY: any bits are valid atomics, and others may change them.
        let all = unsafe { slice::from_raw_parts(self.entries.first.as_ptr(), self.entries.len) };
        all.split_at(self.index() as usize)
    }

    #[inline(always)]
    pub(crate) fn current(&self) -> &[AtomicU32; N] {
        // SAFETY: as in `entries`, of which it is one.
        unsafe { self.cursor.as_ref() }
    }

    /// Steps past the current entry, if it is not the stop and `accept` takes it.
    #[inline(always)]
    pub(crate) fn advance_if<R>(
        &mut self,
        accept: impl FnOnce(&[AtomicU32; N]) -> Option<R>,
    ) -> Option<R> {
        let cursor = Some(self.cursor).filter(|&cursor| cursor != self.stop)?;
        // SAFETY: as in `current`, and an entry that is before the stop is not the last.
        unsafe { accept(cursor.as_ref()).inspect(|_| self.cursor = cursor.add(1)) }
    }

    /// Moves the cursor to `index`, and puts the stop `distance` entries on, or at the last.
    pub(crate) fn restart(&mut self, index: usize, distance: usize) {
        let stop = (index + distance).min(self.entries.len - 1);
        [self.cursor, self.stop] = [index, stop].map(|at| self.entries.checked(&(at..at + 1)));
    }
}
