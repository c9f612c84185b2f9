//! An address space behind an IOMMU: all that `vfio`, `iommufd` and the simulator have in common.

use std::fs::File;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use nvfio_util::lock;

use super::{Backend, DeviceMapping, Merging, Unstopped};
use crate::dma::memory::limits::memlock_error;
use crate::dma::memory::pages::{Memory, PageSource};
use crate::dma::memory::ranges::FreeRanges;
use crate::dma::memory::shared_page::PagePool;
use crate::dma::{Access, AddressMap, Error, Iova, PageSize};
use crate::sys::DmaMapping;
use crate::sys::process::raise_memlock_limit;

/// Below 4 GiB lie the bridges' windows, which a switch without ACS routes past the IOMMU.
const PREFERRED_START: u64 = 1 << 32;

/// The calls of a kernel API.
pub(crate) trait IommuOps: Send + Sync {
    /// # Safety
    /// The devices may change the memory until it is unmapped, so it must hold no Rust value, and
    /// it must stay allocated until then.
    unsafe fn map(&self, mapping: DmaMapping, page_size: PageSize) -> io::Result<()>;

    /// Maps the first `len` bytes of a memfd, where the API can.
    fn map_file(&self, _file: &File, _iova: u64, _len: u64) -> io::Result<()> {
        Err(io::Error::from_raw_os_error(libc::ENOTTY))
    }

    /// Unmaps the whole mappings in a range, and returns how many bytes they held.
    fn unmap(&self, iova: u64, len: u64) -> io::Result<u64>;
}

/// Something that holds idle mappings, and gives them up when the kernel allows no more.
pub(in crate::dma) trait Shrinker: Send + Sync {
    /// Unmaps something that no I/O uses. False if there is no such thing.
    fn evict(&self) -> bool;
}

/// The I/O page table that some drives share, and its free IOVAs.
pub(crate) struct IommuDomain {
    ops: Arc<dyn IommuOps>,
    source: PageSource,
    /// The most that the kernel cannot merge into a larger page.
    pub(crate) pages_per_call: usize,
    free: Mutex<FreeRanges>,
    page_pool: PagePool,
    unstopped: Unstopped,
    pub(in crate::dma) shrinkers: Mutex<Vec<Weak<dyn Shrinker>>>,
}

impl IommuDomain {
    /// `usable` is what the kernel reports: there are holes, and the top may be as low as 39 bits.
    pub(crate) fn new(
        ops: Arc<dyn IommuOps>,
        usable: &[RangeInclusive<u64>],
        source: PageSource,
        pages_per_call: usize,
    ) -> Self {
        let is_wide = usable.iter().any(|range| *range.end() >= 2 * PREFERRED_START);
        // Address 0 is never used, so that a zeroed pointer faults.
        let lowest = if is_wide { PREFERRED_START } else { 1 };
        let ranges = usable.iter().map(|r| lowest.max(*r.start())..r.end().saturating_add(1));
        Self {
            ops,
            source,
            pages_per_call,
            free: Mutex::new(FreeRanges::new(ranges)),
            page_pool: PagePool::new(),
            unstopped: Unstopped::default(),
            shrinkers: Mutex::default(),
        }
    }

    pub(crate) fn ops(&self) -> Arc<dyn IommuOps> {
        Arc::clone(&self.ops)
    }

    pub(crate) fn longest_free_range(&self) -> Range<u64> {
        lock(&self.free).longest()
    }
}

/// A run of IOVAs in which pages of one size get mapped, counted in those pages. Dropping it
/// unmaps what is left.
pub(in crate::dma) struct Window {
    iommu: Arc<IommuDomain>,
    ops: Arc<dyn IommuOps>,
    range: Range<u64>,
    page_size: PageSize,
    pages_per_call: usize,
    mapped_bytes: AtomicU64,
}

impl Window {
    /// `ops` is the IOMMU's own, or something that passes them on.
    pub(in crate::dma) fn new(
        iommu: Arc<IommuDomain>,
        ops: Arc<dyn IommuOps>,
        pages: usize,
        page_size: PageSize,
    ) -> Result<Self, Error> {
        let len = (pages as u64).saturating_mul(page_size.bytes() as u64);
        // A large page needs an IOVA aligned to its size.
        let range = lock(&iommu.free).take(len, page_size.bytes() as u64);
        let range = range.ok_or(Error::NoAddresses(len))?;
        Ok(Self {
            pages_per_call: iommu.pages_per_call,
            iommu,
            ops,
            range,
            page_size,
            mapped_bytes: AtomicU64::new(0),
        })
    }

    pub(in crate::dma) fn iova(&self, page: usize) -> Iova {
        Iova(self.range.start + self.bytes(page))
    }

    pub(in crate::dma) fn unstopped(&self) -> &Unstopped {
        &self.iommu.unstopped
    }

    pub(in crate::dma) fn bytes(&self, pages: usize) -> u64 {
        (pages as u64) << self.page_size.shift()
    }

    /// Maps `pages` of `memory`, the first of them at page `at` of the window, all or none.
    /// Returns the calls made.
    ///
    /// # Safety
    /// `memory` must outlive the window.
    pub(in crate::dma) unsafe fn map(
        &self,
        at: usize,
        memory: &Memory,
        pages: Range<usize>,
        access: Access,
    ) -> io::Result<u64> {
        assert!(self.bytes(pages.end) <= memory.len() as u64);
        assert!(self.iova(at + pages.len()).0 <= self.range.end);
        let (shift, mut count, mut done) = (self.page_size.shift(), 0, 0);
        while done < pages.len() {
            let offset = (pages.start + done) << shift;
            let most = self.pages_per_call.min(memory.contiguous_from(offset) >> shift);
            let next = most.min(pages.len() - done);
            let host = memory.address_for_iommu(offset);
            let mapping = access.mapping(host, self.iova(at + done).0, self.bytes(next));
            // SAFETY: the pages lie within `memory`, which holds plain bytes and outlives us.
            if let Err(error) = unsafe { self.ops.map(mapping, self.page_size) } {
                if done > 0 {
                    self.unmap(at..at + done, done)?;
                }
                return Err(error);
            }
            self.mapped_bytes.fetch_add(mapping.len, Ordering::Relaxed);
            (count, done) = (count + 1, done + next);
        }
        Ok(count)
    }

    /// Unmaps, in one call, the mappings in `range`, which hold `pages` pages between them.
    pub(in crate::dma) fn unmap(&self, range: Range<usize>, pages: usize) -> io::Result<()> {
        let unmapped = self.ops.unmap(self.iova(range.start).0, self.bytes(range.len()))?;
        self.mapped_bytes.fetch_sub(unmapped, Ordering::Relaxed);
        match self.bytes(pages) {
            expected if expected == unmapped => Ok(()),
            expected => Err(io::Error::other(format!("{unmapped} bytes went, not {expected}"))),
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let left = *self.mapped_bytes.get_mut();
        let len = self.range.end - self.range.start;
        // If that fails the kernel keeps the pages pinned, and we never use these IOVAs again.
        let is_unmapped =
            left == 0 || self.ops.unmap(self.range.start, len).is_ok_and(|bytes| bytes == left);
        if is_unmapped && self.iommu.unstopped.is_empty() {
            lock(&self.iommu.free).give_back(self.range.clone());
        }
    }
}

/// Names the limit behind a failure to map `bytes`.
pub(in crate::dma) fn explain_map_failure(cause: io::Error, bytes: u64) -> Error {
    match (cause.raw_os_error(), raise_memlock_limit()) {
        (Some(libc::ENOSPC), _) => Error::MappingLimit,
        (Some(libc::EDQUOT), _) => Error::HostQuota,
        (Some(libc::ENOMEM), Some(limit)) => memlock_error(limit + bytes, limit),
        _ => Error::doing(format!("map {bytes} bytes for DMA"))(cause),
    }
}

impl Backend for IommuDomain {
    fn page_source(&self) -> PageSource {
        self.source
    }

    fn page_pool(&self) -> &PagePool {
        &self.page_pool
    }

    fn unstopped(&self) -> &Unstopped {
        &self.unstopped
    }

    fn map(self: Arc<Self>, memory: &Memory, merging: Merging) -> Result<DeviceMapping, Error> {
        let (page_size, ops) = (memory.page_size(), self.ops());
        let pages = memory.len() >> page_size.shift();
        let mut window = Window::new(self, ops, pages, page_size)?;
        if merging == Merging::Allowed {
            window.pages_per_call = pages;
        }
        let began = Instant::now();
        // SAFETY: the window goes into a `MappedMemory`, which drops it before the memory.
        let maps = unsafe { window.map(0, memory, 0..pages, Access::Both) }
            .map_err(|cause| explain_map_failure(cause, memory.len() as u64))?;
        let addresses = AddressMap::contiguous(window.iova(0), memory.len());
        Ok(DeviceMapping { addresses, maps, map_time: began.elapsed(), _guard: Box::new(window) })
    }
}
