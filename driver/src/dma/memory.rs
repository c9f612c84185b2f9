//! Whole pages of one size, before any device can reach them.

use std::ptr::NonNull;

use super::hugefile::HugeFile;
use super::{Error, PageSize, check_hugepages};
use crate::pci::PciAddress;
use crate::sys::memory::Mapping;

/// Where pages come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// They go when the process does.
    Anonymous,
    /// They outlive the process: see [`HugeFile`].
    Named,
    /// Ordinary memory that the simulator treats as pages of any size.
    Simulated,
}

/// All that makes one page as good as another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct PageKind {
    pub(super) source: Source,
    pub(super) size: PageSize,
    pub(super) node: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Memory {
    mapping: Mapping,
    file: Option<HugeFile>,
    kind: PageKind,
}

impl Memory {
    /// At least `len` bytes, none of them faulted in yet. Named pages are named after `drive`.
    pub(super) fn new(
        kind: PageKind,
        len: usize,
        drive: Option<PciAddress>,
    ) -> Result<Self, Error> {
        let len = len.checked_next_multiple_of(kind.size.bytes());
        let len = len.ok_or(Error::NoAddresses(u64::MAX))?;
        let is_huge = kind.size != PageSize::Small && kind.source != Source::Simulated;
        if is_huge {
            check_hugepages(kind.size, kind.node, (len >> kind.size.shift()) as u64)?;
        }
        let allocated = match (kind.source, drive) {
            (Source::Named, _) if !is_huge => return Err(Error::SmallPhysicalPages),
            (Source::Named, Some(drive)) => {
                HugeFile::create(drive, kind.size, len).map(|(file, pages)| (Some(file), pages))
            }
            _ if is_huge => Mapping::huge_pages(len, kind.size.shift()).map(|pages| (None, pages)),
            _ => Mapping::small_pages(len).map(|pages| (None, pages)),
        };
        let (file, mapping) = allocated
            .map_err(Error::doing(format_args!("allocate {len} bytes of {} pages", kind.size)))?;
        if let Some(node) = kind.node {
            let action = format!("take memory from NUMA node {node}");
            mapping.bind_to_node(node).map_err(Error::doing(action))?;
        }
        Ok(Self { mapping, file, kind })
    }

    /// Faults every page in. `scattered` takes the even pages and then the odd ones, so that
    /// neighbours get frames that are far apart.
    pub(super) fn populate(&self, scattered: bool) -> Result<(), Error> {
        let (page, len) = (self.kind.size.bytes(), self.len());
        let populated = match (self.kind.source, scattered) {
            (Source::Simulated, _) => Ok(()),
            (_, false) => self.mapping.populate(0..len),
            (_, true) => ((0..len).step_by(2 * page).chain((page..len).step_by(2 * page)))
                .try_for_each(|start| self.mapping.populate(start..start + page)),
        };
        populated
            .map_err(Error::doing(format_args!("fault in {len} bytes of {} pages", self.kind.size)))
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.mapping.start()
    }

    pub(crate) fn len(&self) -> usize {
        self.mapping.len()
    }

    pub(super) fn page_size(&self) -> PageSize {
        self.kind.size
    }

    pub(super) fn kind(&self) -> PageKind {
        self.kind
    }

    pub(super) fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    pub(super) fn file(&self) -> Option<&HugeFile> {
        self.file.as_ref()
    }
}
