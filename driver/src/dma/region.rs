//! Memory that stays mapped for as long as it exists.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use zerocopy::{FromBytes, IntoBytes};

use super::memory::Memory;
use super::shared_page::Lease;
use super::space::Backend;
use super::{Iova, PageSize};
use crate::spec::PAGE;

/// Where a device finds each byte of a region.
///
/// A table of 2 MiB runs, even where they follow one another: every mode then takes the same few
/// instructions, and none is favoured.
#[derive(Debug, Clone, Default)]
pub(crate) struct AddressMap(Box<[Iova]>);

impl AddressMap {
    pub(super) const RUN: usize = PageSize::Huge.bytes();

    pub(super) fn contiguous(start: Iova, len: usize) -> Self {
        Self((0..len).step_by(Self::RUN).map(|offset| start + offset).collect())
    }

    pub(super) fn from_runs(runs: Box<[Iova]>) -> Self {
        Self(runs)
    }

    #[inline]
    pub(crate) fn get(&self, offset: usize) -> Option<Iova> {
        Some(*self.0.get(offset / Self::RUN)? + offset % Self::RUN)
    }

    #[inline]
    pub(crate) fn iova(&self, offset: usize) -> Iova {
        self.0[offset / Self::RUN] + offset % Self::RUN
    }
}

/// What a backend did to make memory reachable.
pub(crate) struct Exposure {
    pub(super) addresses: AddressMap,
    /// The calls that it took, and the time in them.
    pub(super) maps: u64,
    pub(super) map_time: Duration,
    /// Undoes it when dropped.
    pub(super) _guard: Box<dyn Any + Send + Sync>,
}

/// Memory in an address space. The fields' order is the rule: unmap, then free.
pub(super) struct Mapped {
    pub(super) exposure: Exposure,
    pub(super) memory: Arc<Memory>,
    pub(super) backend: Arc<dyn Backend>,
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.backend.before_unmap(&self.memory);
    }
}

/// Memory that the devices of one address space can read and write.
///
/// Whoever gives a device its addresses must hold it until the device has let go of them.
pub(crate) struct Region {
    start: NonNull<u8>,
    len: usize,
    addresses: AddressMap,
    mapped: Arc<Mapped>,
    _lease: Option<Lease>,
}

// SAFETY: `start` points into `mapped`, which may be used from any thread.
unsafe impl Send for Region {}
// SAFETY: `&Region` gives raw pointers, and volatile access to plain bytes.
unsafe impl Sync for Region {}

impl Region {
    pub(super) fn whole(mapped: Arc<Mapped>) -> Self {
        let (start, len) = (mapped.memory.start(), mapped.memory.len());
        Self { start, len, addresses: mapped.exposure.addresses.clone(), mapped, _lease: None }
    }

    pub(super) fn part(mapped: Arc<Mapped>, lease: Lease, len: usize) -> Self {
        let offset = lease.offset();
        assert!(offset + len <= mapped.memory.len());
        // SAFETY: the offset lies within the memory, as just checked.
        let start = unsafe { mapped.memory.start().add(offset) };
        let addresses = AddressMap::contiguous(mapped.exposure.addresses.iova(offset), len);
        Self { start, len, addresses, mapped, _lease: Some(lease) }
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub(crate) fn addresses(&self) -> &AddressMap {
        &self.addresses
    }

    pub(crate) fn iova(&self, offset: usize) -> Iova {
        self.addresses.iova(offset)
    }

    /// The whole pages that are pinned for it.
    pub(crate) fn pinned_bytes(&self) -> u64 {
        self.mapped.memory.len() as u64
    }

    /// The calls that mapped those pages, and the time in them.
    pub(crate) fn maps(&self) -> (u64, Duration) {
        (self.mapped.exposure.maps, self.mapped.exposure.map_time)
    }

    /// Drops it. True if that unmapped its pages, which others may have been sharing.
    pub(crate) fn release(self) -> bool {
        Arc::into_inner(self.mapped).is_some()
    }

    /// A pointer to `count` values at `offset`, valid as long as the region.
    pub(crate) fn slice_at<T>(&self, offset: usize, count: usize) -> NonNull<T> {
        assert!(
            offset + count * size_of::<T>() <= self.len && offset.is_multiple_of(align_of::<T>())
        );
        // SAFETY: the offset lies within the region, as just checked.
        unsafe { self.start.add(offset).cast() }
    }

    pub(crate) fn read<T: FromBytes>(&self, offset: usize) -> T {
        // SAFETY: the pointer is checked, and any bytes are a valid `T`.
        unsafe { self.slice_at::<T>(offset, 1).read_volatile() }
    }

    pub(crate) fn write<T: IntoBytes>(&self, offset: usize, value: T) {
        // SAFETY: the pointer is checked, and no reference to this memory exists.
        unsafe { self.slice_at::<T>(offset, 1).write_volatile(value) };
    }

    pub(crate) fn copy_page(&self) -> [u8; PAGE] {
        // SAFETY: the pointer is checked, and any bytes are valid.
        unsafe { self.slice_at::<[u8; PAGE]>(0, 1).read() }
    }

    pub(crate) fn clear(&self) {
        // SAFETY: the bytes are the region's, and no reference to them exists.
        unsafe { self.start.write_bytes(0, self.len) };
    }
}
