//! Slices that the I/O path reaches into without a bounds check.

use std::ops::{Deref, DerefMut};

/// A slice that is never empty, with a current value that takes no bounds check to reach.
pub(crate) struct Cycle<T> {
    values: Box<[T]>,
    /// In bytes, of one of the values.
    offset: usize,
}

impl<T> Cycle<T> {
    /// # Panics
    /// If there are no values.
    pub(crate) fn new(values: Box<[T]>) -> Self {
        assert!(size_of_val(&*values) > 0);
        Self { values, offset: 0 }
    }

    #[inline(always)]
    pub(crate) fn current(&mut self) -> &mut T {
        // SAFETY: the offset is a multiple of the size, and within the slice, which never changes.
        unsafe { &mut *self.values.as_mut_ptr().byte_add(self.offset) }
    }

    /// Makes the next value current.
    #[inline(always)]
    pub(crate) fn turn(&mut self) {
        self.offset += size_of::<T>();
        if self.offset == size_of_val(&*self.values) {
            self.offset = 0;
        }
    }
}

impl<T> Deref for Cycle<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T> DerefMut for Cycle<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values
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
