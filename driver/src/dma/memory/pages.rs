//! Whole pages of one size, before any device can reach them.

use std::ptr::NonNull;

use super::limits::check_hugepages;
use super::physical_pages::PhysicalPages;
use super::retained::RetainedPages;
use crate::dma::{AddressMap, Error, PageSize};
use crate::pci::PciAddress;
use crate::sys::memory::Mmap;

/// Where pages come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PageSource {
    /// They go when the process does.
    Anonymous,
    /// They outlive the process: see [`RetainedPages`].
    Retained,
    /// Retained hugepages, which a lent drive's host treats as pages of any size up to theirs.
    Lent,
    /// Ordinary memory that the simulator treats as pages of any size.
    Simulated,
}

/// All that makes one page as good as another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::dma) struct PageKind {
    pub(in crate::dma) source: PageSource,
    pub(in crate::dma) size: PageSize,
    pub(in crate::dma) node: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Memory {
    /// Of lent memory.
    physical: Option<PhysicalPages>,
    mapping: Mmap,
    retained: Option<RetainedPages>,
    kind: PageKind,
}

impl Memory {
    /// At least `len` bytes, none of them faulted in yet unless they are lent. Retained pages are retained for `drive`.
    pub(in crate::dma) fn new(
        kind: PageKind,
        len: usize,
        drive: Option<PciAddress>,
    ) -> Result<Self, Error> {
        let is_lent = kind.source == PageSource::Lent;
        let size = if is_lent { PageSize::HUGE } else { kind.size };
        let len = len.checked_next_multiple_of(size.bytes());
        let len = len.ok_or(Error::NoAddresses(u64::MAX))?;
        let is_huge = size.is_huge() && kind.source != PageSource::Simulated;
        if is_huge {
            check_hugepages(size, kind.node, (len >> size.shift()) as u64)?;
        }
        let allocated = match (kind.source, drive) {
            (PageSource::Retained, _) if !is_huge => return Err(Error::SmallPhysicalPages),
            (PageSource::Retained | PageSource::Lent, Some(drive)) => {
                RetainedPages::create(drive, size, len)
                    .map(|(retained, pages)| (Some(retained), pages))
            }
            _ if is_huge => Mmap::huge_pages(len, size.shift()).map(|pages| (None, pages)),
            _ => Mmap::small_pages(len).map(|pages| (None, pages)),
        };
        let (retained, mapping) = allocated
            .map_err(Error::doing(format_args!("allocate {len} bytes of {size} pages")))?;
        if let Some(node) = kind.node {
            let action = format!("take memory from NUMA node {node}");
            mapping.bind_to_node(node).map_err(Error::doing(action))?;
        }
        let physical = is_lent.then(|| PhysicalPages::of(&mapping)).transpose()?;
        Ok(Self { physical, mapping, retained, kind })
    }

    /// Faults every page in.
    pub(in crate::dma) fn populate(&self) -> Result<(), Error> {
        let len = self.len();
        let populated = if self.kind.source == PageSource::Simulated {
            Ok(())
        } else {
            self.mapping.populate()
        };
        populated
            .map_err(Error::doing(format_args!("fault in {len} bytes of {} pages", self.kind.size)))
    }

    /// The same for new memory that will be mapped at run time. A call on adjacent pages takes less
    /// than half as long, so chance must not choose them.
    pub(in crate::dma) fn populate_scattered(mut self) -> Result<Self, Error> {
        if self.kind.source == PageSource::Anonymous && !self.kind.size.is_huge() {
            self.mapping.populate_scattered(self.kind.size.bytes());
        }
        self.populate().map(|()| self)
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.mapping.start()
    }

    /// What an IOMMU's map call names the byte at `offset` by. A lent drive's host knows only
    /// physical addresses.
    pub(in crate::dma) fn address_for_iommu(&self, offset: usize) -> u64 {
        match &self.physical {
            Some(pages) => pages.addresses.iova(offset).0,
            None => (self.start().as_ptr().expose_provenance() + offset) as u64,
        }
    }

    /// For how many bytes from `offset` on those addresses follow one another.
    pub(in crate::dma) fn contiguous_from(&self, offset: usize) -> usize {
        match self.physical {
            Some(_) => AddressMap::RUN - offset % AddressMap::RUN,
            None => self.len() - offset,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.mapping.len()
    }

    pub(in crate::dma) fn page_size(&self) -> PageSize {
        self.kind.size
    }

    pub(in crate::dma) fn kind(&self) -> PageKind {
        self.kind
    }

    pub(in crate::dma) fn mapping(&self) -> &Mmap {
        &self.mapping
    }

    pub(in crate::dma) fn retained(&self) -> Option<&RetainedPages> {
        self.retained.as_ref()
    }
}
