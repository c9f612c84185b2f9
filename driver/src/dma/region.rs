//! Memory that stays mapped for as long as it exists.

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use super::backend::{Backend, DeviceMapping};
use super::memory::pages::Memory;
use super::memory::shared_page::PageSlice;
use super::{AddressMap, Iova};

/// Memory in an address space. The fields' order is the rule: unmap, then free.
pub(super) struct MappedMemory {
    pub(super) mapping: DeviceMapping,
    pub(super) memory: Arc<Memory>,
    pub(super) backend: Arc<dyn Backend>,
}

impl Drop for MappedMemory {
    fn drop(&mut self) {
        self.backend.unstopped().abandon(&self.memory);
    }
}

/// Memory that the devices of one address space can read and write. It starts a page, and is whole
/// pages long.
///
/// Whoever gives a device its addresses must hold it until the device has let go of them.
pub(crate) struct Region {
    /// Where in `mapped` it starts.
    offset: usize,
    len: usize,
    addresses: AddressMap,
    mapped: Arc<MappedMemory>,
    slice: Option<PageSlice>,
}

impl Region {
    pub(super) fn whole(mapped: Arc<MappedMemory>) -> Self {
        let (len, addresses) = (mapped.memory.len(), mapped.mapping.addresses.clone());
        Self { offset: 0, len, addresses, mapped, slice: None }
    }

    pub(super) fn part(mapped: Arc<MappedMemory>, slice: PageSlice, len: usize) -> Self {
        let offset = slice.offset();
        assert!(offset + len <= mapped.memory.len());
        let addresses = AddressMap::contiguous(mapped.mapping.addresses.iova(offset), len);
        Self { offset, len, addresses, mapped, slice: Some(slice) }
    }

    #[inline]
    pub(crate) fn start(&self) -> NonNull<u8> {
        // SAFETY: both constructors keep the offset within the memory.
        unsafe { self.mapped.memory.start().add(self.offset) }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn iova(&self, offset: usize) -> Iova {
        self.addresses.iova(offset)
    }

    /// The memory that it is a part of, and where in that it starts.
    pub(super) fn place(&self) -> (&Arc<MappedMemory>, usize) {
        (&self.mapped, self.offset)
    }

    /// The whole pages that are pinned for it.
    pub(crate) fn pinned_bytes(&self) -> u64 {
        self.mapped.memory.len() as u64
    }

    /// The calls that mapped those pages, and the time in them.
    pub(crate) fn maps(&self) -> (u64, Duration) {
        (self.mapped.mapping.maps, self.mapped.mapping.map_time)
    }

    /// Drops it. True if that unmapped its pages, which others may have been sharing.
    pub(crate) fn release(self) -> bool {
        let mapped = Arc::clone(&self.mapped);
        drop(self);
        Arc::into_inner(mapped).is_some()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some(slice) =
            self.slice.take().filter(|_| self.mapped.backend.unstopped().is_empty())
        {
            slice.give_back();
        }
    }
}
