//! The guest's memory, as the files that QEMU hands over. Mapping them pins and faults in nothing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use nvfio_driver::lending::Mmap;
use nvfio_driver::lending::channel::Mailbox;

#[derive(Default)]
pub(crate) struct GuestMemory {
    /// By guest-physical address. No two overlap.
    regions: BTreeMap<u64, GuestBytes>,
}

/// Bytes that are known to be the guest's, and stay mapped here while this exists.
#[derive(Clone)]
pub(crate) struct GuestBytes {
    mapping: Arc<Mmap>,
    range: Range<usize>,
}

impl GuestMemory {
    pub(crate) fn add(
        &mut self,
        address: u64,
        len: u64,
        file: &File,
        offset: u64,
    ) -> io::Result<()> {
        let (size, page) = file.metadata().map(|it| (it.len(), it.blksize().max(1)))?;
        let is_within = offset.checked_add(len).is_some_and(|end| end <= size);
        let is_free =
            address.checked_add(len).is_some_and(|end| self.within(address..end).is_empty());
        let (true, true, Ok(len)) = (is_within, is_free, usize::try_from(len)) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        // A file of hugepages is mapped in whole ones, and a region may start or end within one.
        let [skipped, page] = [offset % page, page].map(|it| usize::try_from(it).unwrap_or(0));
        let mapping =
            Mmap::file(file, offset - skipped as u64, (skipped + len).next_multiple_of(page))?;
        self.regions.insert(
            address,
            GuestBytes { mapping: Arc::new(mapping), range: skipped..skipped + len },
        );
        Ok(())
    }

    /// Forgets the regions that `range` touches. True if some of their bytes are still in use.
    pub(crate) fn remove(&mut self, range: Range<u64>) -> bool {
        let removed =
            self.within(range).into_iter().filter_map(|start| self.regions.remove(&start));
        removed.filter(|region| Arc::strong_count(&region.mapping) > 1).count() > 0
    }

    fn within(&self, range: Range<u64>) -> Vec<u64> {
        let below = self.regions.range(..range.end).rev();
        below
            .take_while(|(start, bytes)| *start + bytes.len() > range.start)
            .map(|it| *it.0)
            .collect()
    }

    pub(crate) fn len(&self) -> u64 {
        self.regions.values().map(GuestBytes::len).sum()
    }

    /// `None` unless they all lie in one region, and the first at a multiple of `alignment`.
    pub(crate) fn find(&self, address: u64, len: u64, alignment: usize) -> Option<GuestBytes> {
        let (start, region) = self.regions.range(..=address).next_back()?;
        let is_aligned = address.is_multiple_of(alignment as u64);
        // A region's own start can be less aligned, but a page's is enough for any type.
        let is_sound = |bytes: &GuestBytes| bytes.range.start.is_multiple_of(alignment.min(4096));
        region.part(address - start, len).filter(|bytes| is_aligned && is_sound(bytes))
    }
}

impl GuestBytes {
    pub(crate) fn part(&self, offset: u64, len: u64) -> Option<Self> {
        let start = self.range.start.checked_add(offset.try_into().ok()?)?;
        let end = start.checked_add(len.try_into().ok()?).filter(|&end| end <= self.range.end)?;
        Some(Self { mapping: Arc::clone(&self.mapping), range: start..end })
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        // SAFETY: the range lies within the mapping.
        unsafe { self.mapping.start().add(self.range.start) }
    }

    pub(crate) fn len(&self) -> u64 {
        self.range.len() as u64
    }

    /// They must be aligned for that.
    pub(crate) fn words(&self) -> &[AtomicU64] {
        let first = self.start().cast::<AtomicU64>();
        assert!(first.is_aligned());
        // SAFETY: they are mapped, and any bits are valid atomics.
        unsafe { slice::from_raw_parts(first.as_ptr(), self.range.len() / size_of::<u64>()) }
    }

    /// They must be long enough and aligned for that.
    pub(crate) fn mailbox(&self) -> &Mailbox {
        assert!(size_of_val(self.words()) >= size_of::<Mailbox>());
        // SAFETY: as just checked, and a mailbox is all atomics.
        unsafe { self.start().cast().as_ref() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_whose_end_in_its_file_overflows_is_refused_before_it_is_mapped() {
        let file = File::open("/proc/self/exe").unwrap();
        let error = GuestMemory::default().add(0, 8192, &file, u64::MAX - 4095).unwrap_err();
        assert_eq!((error.kind(), error.raw_os_error()), (io::ErrorKind::InvalidInput, None));
    }
}
