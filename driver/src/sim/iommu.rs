//! A simulated IOMMU, as strict as VFIO's type1. It records what is mapped, so tests can ask.

use std::collections::BTreeMap;
use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use nvfio_util::lock;

use crate::dma::PageSize;
use crate::dma::backend::iommu::{IommuDomain, IommuOps};
use crate::dma::memory::pages::PageSource;
use crate::dma::views::Dwords;
use crate::sys::DmaMapping;

pub(crate) struct SimulatedIommu {
    /// By IOVA.
    mappings: Mutex<BTreeMap<u64, (DmaMapping, Paging)>>,
    most_mappings: usize,
    next_serial: AtomicU64,
}

struct Paging {
    page_size: PageSize,
    serial: u64,
}

/// A page of one mapping. What is mapped at the same IOVA later is another page.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct MappedPage {
    pub(super) serial: u64,
    pub(super) number: u64,
    pub(super) size: PageSize,
}

impl Default for SimulatedIommu {
    fn default() -> Self {
        Self::with_limit(65535)
    }
}

impl SimulatedIommu {
    pub(crate) fn with_limit(most_mappings: usize) -> Self {
        Self { mappings: Mutex::default(), most_mappings, next_serial: AtomicU64::new(0) }
    }

    /// With a hole for interrupt messages, as on x86.
    pub(crate) fn as_backend(self: &Arc<Self>) -> IommuDomain {
        let usable = [0..=0xfedf_ffff, 0xfef0_0000..=(1 << 48) - 1];
        IommuDomain::new(Arc::clone(self) as Arc<dyn IommuOps>, &usable, PageSource::Simulated, 511)
    }

    /// Calls `access` with the host address of `len` bytes at `iova`, and their page, if one
    /// mapping allows it. Nothing is unmapped meanwhile.
    pub(crate) fn translate<T>(
        &self,
        iova: u64,
        len: usize,
        is_write: bool,
        access: impl FnOnce(*mut u8, MappedPage) -> T,
    ) -> Option<T> {
        let mappings = lock(&self.mappings);
        let (_, (mapping, paging)) = mappings.range(..=iova).next_back()?;
        let is_inside = iova - mapping.iova + len as u64 <= mapping.len;
        let is_allowed = if is_write { mapping.writable } else { mapping.readable };
        let host = usize::try_from(mapping.host + (iova - mapping.iova)).ok()?;
        let (serial, size) = (paging.serial, paging.page_size);
        let page = MappedPage { serial, number: iova >> size.shift(), size };
        (is_inside && is_allowed).then(|| access(ptr::with_exposed_provenance_mut(host), page))
    }

    /// DMA from memory. Returns the page that it touched, or `None` for a fault.
    pub(crate) fn read(&self, iova: u64, data: &mut [u8]) -> Option<MappedPage> {
        self.access(iova, data.len(), false, |memory| memory.read(0, data))
    }

    /// DMA to memory.
    pub(super) fn write(&self, iova: u64, data: &[u8]) -> Option<MappedPage> {
        self.access(iova, data.len(), true, |memory| memory.write(0, data))
    }

    /// DMA of a command's data, which is several times as fast as that of rings and lists.
    pub(super) fn copy(&self, iova: u64, data: &mut [u8], to_memory: bool) -> Option<MappedPage> {
        self.translate(iova, data.len(), to_memory, |host, page| {
            let own = data.as_mut_ptr();
            let (from, to) = if to_memory { (own, host) } else { (host, own) };
            (host.addr() | data.len()).is_multiple_of(4).then(|| {
                // SAFETY: the memory is allocated while it is mapped, and the host leaves a
                // command's buffer alone until it has seen the completion.
                unsafe { ptr::copy_nonoverlapping(from, to, data.len()) };
                page
            })
        })?
    }

    /// NVMe moves whole, aligned dwords.
    fn access(
        &self,
        iova: u64,
        len: usize,
        is_write: bool,
        copy: impl FnOnce(Dwords<'_>),
    ) -> Option<MappedPage> {
        self.translate(iova, len, is_write, |host, page| {
            let start =
                NonNull::new(host).filter(|start| (start.addr().get() | len).is_multiple_of(4))?;
            // SAFETY: `IommuOps::map`'s caller keeps the memory allocated while it is mapped, and
            // knows that a device may use it.
            copy(unsafe { Dwords::new(start, len) });
            Some(page)
        })?
    }

    #[cfg(test)]
    pub(crate) fn mapped_bytes_on(&self, size: PageSize) -> u64 {
        let mappings = lock(&self.mappings);
        mappings.values().filter(|it| it.1.page_size == size).map(|(mapping, _)| mapping.len).sum()
    }

    #[cfg(test)]
    pub(crate) fn mapped_bytes(&self) -> u64 {
        lock(&self.mappings).values().map(|(mapping, _)| mapping.len).sum()
    }
}

impl IommuOps for SimulatedIommu {
    unsafe fn map(&self, new: DmaMapping, page_size: PageSize) -> io::Result<()> {
        let mut mappings = lock(&self.mappings);
        let before_end = mappings.range(..new.iova + new.len).next_back();
        if before_end.is_some_and(|(_, (old, _))| old.iova + old.len > new.iova) {
            return Err(io::Error::from_raw_os_error(libc::EEXIST));
        }
        if mappings.len() >= self.most_mappings {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        let serial = self.next_serial.fetch_add(1, Ordering::Relaxed);
        mappings.insert(new.iova, (new, Paging { page_size, serial }));
        Ok(())
    }

    fn unmap(&self, iova: u64, len: u64) -> io::Result<u64> {
        let mut mappings = lock(&self.mappings);
        let splits_a_mapping = |edge: u64| {
            mappings
                .range(..edge)
                .next_back()
                .is_some_and(|(_, (old, _))| old.iova + old.len > edge)
        };
        if splits_a_mapping(iova) || splits_a_mapping(iova + len) {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let inside: Vec<u64> = mappings.range(iova..iova + len).map(|(&start, _)| start).collect();
        Ok(inside.iter().filter_map(|start| mappings.remove(start)).map(|(old, _)| old.len).sum())
    }
}
