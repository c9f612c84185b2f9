//! The ways to touch DMA memory. Each is checked here, so that the NVMe layer needs no `unsafe`.
//!
//! What a device may be writing is seen as atomics. What is ours, from the end of one command until
//! the doorbell for the next, is read and written plainly, and the barrier before that doorbell
//! publishes it.

use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, IntoBytes};

use super::memory::pages::Memory;
use super::{AddressSpace, Error, Iova, Region};

const DWORD: usize = size_of::<u32>();

/// Memory that a device may change at any time.
#[derive(Clone, Copy)]
pub(crate) struct Dwords<'a>(&'a [AtomicU32]);

impl<'a> Dwords<'a> {
    /// For an owner of the memory that is borrowed exclusively for as long.
    pub(super) fn into_idle(self) -> IdleBytes<'a> {
        IdleBytes(self.0)
    }

    /// # Safety
    /// `start` must be aligned, and valid for `len` bytes and the lifetime. Meanwhile nothing in this
    /// process may access them but through atomics of this size.
    pub(crate) unsafe fn new(start: NonNull<u8>, len: usize) -> Self {
        // SAFETY: the caller's promise, and any bits are a valid atomic.
        Self(unsafe { slice::from_raw_parts(start.cast().as_ptr(), len / DWORD) })
    }

    /// Fills `data` from `offset` on. Each dword that a device is changing is old or new.
    pub(crate) fn read(self, offset: usize, data: &mut [u8]) {
        let (head, rest) = data.split_at_mut(head_len(offset, data.len()));
        let (body, tail) = rest.as_chunks_mut::<DWORD>();
        let (first, last) = (offset.div_ceil(DWORD), offset.div_ceil(DWORD) + body.len());
        for (bytes, dword) in body.iter_mut().zip(&self.0[first..last]) {
            *bytes = dword.load(Relaxed).to_ne_bytes();
        }
        for (at, byte) in (offset..).zip(head).chain((last * DWORD..).zip(tail)) {
            *byte = self.0[at / DWORD].load(Relaxed).to_ne_bytes()[at % DWORD];
        }
    }

    /// Stores `data` from `offset` on, and changes no other byte.
    pub(crate) fn write(self, offset: usize, data: &[u8]) {
        let (head, rest) = data.split_at(head_len(offset, data.len()));
        let (body, tail) = rest.as_chunks::<DWORD>();
        let (first, last) = (offset.div_ceil(DWORD), offset.div_ceil(DWORD) + body.len());
        for (bytes, dword) in body.iter().zip(&self.0[first..last]) {
            dword.store(u32::from_ne_bytes(*bytes), Relaxed);
        }
        for (at, &byte) in (offset..).zip(head).chain((last * DWORD..).zip(tail)) {
            let with_byte = |old: u32| {
                let mut bytes = old.to_ne_bytes();
                bytes[at % DWORD] = byte;
                Some(u32::from_ne_bytes(bytes))
            };
            let _always_ok = self.0[at / DWORD].fetch_update(Relaxed, Relaxed, with_byte);
        }
    }
}

/// Memory of which its only owner lends parts that no command in flight names.
pub(crate) struct IdleBytes<'a>(&'a [AtomicU32]);

impl<'a> IdleBytes<'a> {
    #[inline(always)]
    pub(crate) fn part(self, range: Range<usize>) -> &'a mut [u8] {
        let [_, part] = self.split(0..0, range);
        part
    }

    /// Two ranges, of which the first ends before the second starts.
    #[inline(always)]
    pub(crate) fn split(self, first: Range<usize>, second: Range<usize>) -> [&'a mut [u8]; 2] {
        let bounds = [first.start, first.end, second.start, second.end, size_of_val(self.0)];
        assert!(bounds.is_sorted());
        let start = self.0.as_ptr().cast::<u8>().cast_mut();
        // SAFETY: they are apart and within the memory, whose owner is borrowed exclusively. No device
        // is told to write there meanwhile, and any bits are valid.
        [first, second]
            .map(|it| unsafe { slice::from_raw_parts_mut(start.add(it.start), it.len()) })
    }
}

/// How many of `len` bytes at `offset` lie before the first whole dword.
fn head_len(offset: usize, len: usize) -> usize {
    len.min(offset.next_multiple_of(DWORD) - offset)
}

impl Region {
    #[inline(always)]
    pub(crate) fn dwords(&self) -> Dwords<'_> {
        // SAFETY: it starts a page. The views that write plainly own their region, and lend it to
        // nobody.
        unsafe { Dwords::new(self.start(), self.len()) }
    }

    #[inline(always)]
    pub(crate) fn idle_bytes(&mut self) -> IdleBytes<'_> {
        self.dwords().into_idle()
    }
}

impl Memory {
    pub(super) fn dwords(&self) -> Dwords<'_> {
        // SAFETY: it starts a page, and this is for memory that lies in no region.
        unsafe { Dwords::new(self.start(), self.len()) }
    }
}

/// One dword of a region, found once.
pub(crate) struct Dword {
    address: NonNull<AtomicU32>,
    _region: Arc<Region>,
}

// SAFETY: the address is of an atomic within `_region`.
unsafe impl Send for Dword {}

impl Dword {
    pub(crate) fn new(region: &Arc<Region>, offset: usize) -> Self {
        Self { address: (&region.dwords().0[offset / DWORD]).into(), _region: Arc::clone(region) }
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> &AtomicU32 {
        // SAFETY: it came from a reference into the region, which `self` keeps.
        unsafe { self.address.as_ref() }
    }
}

/// Values that lie one after another in a region of their own.
pub(crate) struct Array<T> {
    pub(super) first: NonNull<T>,
    pub(super) len: usize,
    region: Region,
}

// SAFETY: the pointer is into `region`, which any thread may use.
unsafe impl<T> Send for Array<T> {}

impl<T> Array<T> {
    /// `len` zeroed values in the space's queue memory.
    pub(crate) fn new(space: &AddressSpace, len: usize) -> Result<Self, Error> {
        let region = space.queue_memory(len * size_of::<T>())?;
        assert!(len <= region.len() / size_of::<T>() && region.start().cast::<T>().is_aligned());
        Ok(Self { first: region.start().cast(), len, region })
    }

    #[inline]
    pub(crate) fn iova(&self, index: usize) -> Iova {
        self.region.iova(index * size_of::<T>())
    }

    /// The first of `range`, all of which must lie within the array.
    #[inline(always)]
    pub(super) fn checked(&self, range: &Range<usize>) -> NonNull<T> {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: as just checked.
        unsafe { self.first.add(range.start) }
    }
}

impl<T: FromBytes + IntoBytes> Array<T> {
    /// Some values that the device only ever reads, and that no command in flight names.
    #[inline(always)]
    pub(crate) fn get_mut(&mut self, range: Range<usize>) -> &mut [T] {
        // SAFETY: they lie within the array, any bits are valid, and no device writes them.
        unsafe { slice::from_raw_parts_mut(self.checked(&range).as_ptr(), range.len()) }
    }

    /// Copies values that the device only ever reads to a place that no command in flight names.
    #[inline(always)]
    pub(crate) fn copy_within(&mut self, from: Range<usize>, to: usize) {
        let (source, target) = (self.checked(&from), self.checked(&(to..to + from.len())));
        // SAFETY: as in `get_mut`, for both ranges.
        unsafe { target.copy_from(source, from.len()) };
    }

    /// Some values that the device only ever reads.
    #[inline(always)]
    pub(crate) fn get(&self, range: Range<usize>) -> &[T] {
        // SAFETY: as in `get_mut`.
        unsafe { slice::from_raw_parts(self.checked(&range).as_ptr(), range.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_at_any_offset_moves_its_bytes_and_no_others() {
        for (offset, len) in
            (0..8).flat_map(|offset| (0..=16 - offset).map(move |len| (offset, len)))
        {
            let memory = [const { AtomicU32::new(u32::MAX) }; 4];
            let data: Vec<u8> = (1..).take(len).collect();
            Dwords(&memory).write(offset, &data);
            let mut expected = [0xff; 16];
            expected[offset..][..len].copy_from_slice(&data);
            assert_eq!(memory.each_ref().map(|dword| dword.load(Relaxed)).as_bytes(), expected);
            let mut read = vec![0; len];
            Dwords(&memory).read(offset, &mut read);
            assert_eq!(read, data);
        }
    }
}
