//! Slices that the I/O path reaches into without a bounds check.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// A slice that is never empty, with a current value that takes no bounds check to reach.
pub(crate) struct Cycle<T> {
    /// From a box.
    values: NonNull<[T]>,
    /// One of them.
    current: NonNull<T>,
    /// In bytes, of the last.
    last_offset: usize,
}

// SAFETY: it owns the values, as the box did.
unsafe impl<T: Send> Send for Cycle<T> {}

/// Where in a [`Cycle`] a value lies: an index that takes no multiplication to follow.
pub(crate) struct Position<T>(usize, PhantomData<fn() -> T>);

impl<T> Position<T> {
    pub(crate) fn of(index: usize) -> Self {
        Self(index.checked_mul(size_of::<T>()).expect("it is an index"), PhantomData)
    }
}

impl<T> Cycle<T> {
    /// # Panics
    /// If there are no values.
    pub(crate) fn new(values: Box<[T]>) -> Self {
        let last_offset =
            size_of_val(&*values).checked_sub(size_of::<T>()).expect("it has a value");
        let values = NonNull::from(Box::leak(values));
        Self { values, current: values.cast(), last_offset }
    }

    #[inline(always)]
    pub(crate) fn current(&mut self) -> &mut T {
        // SAFETY: it is one of the values, all of which `self` lends.
        unsafe { self.current.as_mut() }
    }

    /// The value at `position`, or the last if that lies beyond it.
    #[inline(always)]
    pub(crate) fn at(&mut self, position: &Position<T>) -> &mut T {
        // SAFETY: both offsets are multiples of the size, and the lesser is within the values.
        unsafe { self.values.cast().byte_add(position.0.min(self.last_offset)).as_mut() }
    }

    /// Makes the next value current.
    #[inline(always)]
    pub(crate) fn turn(&mut self) {
        let first = self.values.cast::<T>();
        let is_last = self.current.addr().get() - first.addr().get() == self.last_offset;
        // SAFETY: a value that is not the last has a next.
        self.current = if is_last { first } else { unsafe { self.current.add(1) } };
    }
}

impl<T> Deref for Cycle<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `self` owns them.
        unsafe { self.values.as_ref() }
    }
}

impl<T> DerefMut for Cycle<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { self.values.as_mut() }
    }
}

impl<T> Drop for Cycle<T> {
    fn drop(&mut self) {
        // SAFETY: they came from a box, and are not used again.
        drop(unsafe { Box::from_raw(self.values.as_ptr()) });
    }
}

/// A slice whose length is a power of two, so that the low bits of any number are an index.
pub(crate) struct Masked<T> {
    values: Box<[T]>,
    mask: usize,
}

impl<T> Masked<T> {
    /// # Panics
    /// If the length is no power of two.
    pub(crate) fn new(values: Box<[T]>) -> Self {
        assert!(values.len().is_power_of_two());
        Self { mask: values.len() - 1, values }
    }

    /// The value at the low bits of `number`, with its index.
    #[inline(always)]
    pub(crate) fn at(&mut self, number: usize) -> (usize, &mut T) {
        let index = number & self.mask;
        // SAFETY: the mask is below the length, which never changes.
        (index, unsafe { self.values.get_unchecked_mut(index) })
    }

    #[inline(always)]
    pub(crate) fn as_slice(&self) -> &[T] {
        &self.values
    }

    #[inline(always)]
    pub(crate) fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.values
    }
}
