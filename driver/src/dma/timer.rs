//! Timing single map and unmap calls, in a domain whose drive does no DMA.

use std::fs::{self, File};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backend::iommu::{IommuDomain, IommuOps, Window, explain_map_failure};
use super::memory::limits::check_hugepages;
use super::{Access, Error, PageSize};
use crate::sys::memory::{Mmap, memfd};

/// The memory that a [`MappingTimer`] maps.
#[derive(Debug, Clone, Copy)]
pub struct TimedMemory {
    /// The size of its pages.
    pub page_size: PageSize,
    /// They are transparent hugepages, and not reserved ones.
    pub is_transparent: bool,
    /// Otherwise each call gets new memory, and faults it in.
    pub is_faulted_in: bool,
    /// It is mapped as a memfd, and not by its address.
    pub is_file: bool,
    /// The NUMA node that it comes from, if it is mapped by its address.
    pub node: Option<u32>,
}

/// Maps and unmaps memory of its own, at addresses of its own.
pub struct MappingTimer {
    ops: Arc<dyn IommuOps>,
    window: Window,
    kind: TimedMemory,
    faulted_in: Option<(Mmap, Option<File>)>,
}

impl TimedMemory {
    fn allocate(self, len: usize) -> io::Result<(Mmap, Option<File>)> {
        let huge_shift = self.page_size.is_huge().then(|| self.page_size.shift());
        let file = self.is_file.then(|| memfd(len, huge_shift)).transpose()?;
        let memory = match (&file, huge_shift) {
            (Some(file), _) => Mmap::file(file, 0, len),
            (None, None) => Mmap::small_pages(len),
            (None, Some(_)) if self.is_transparent => {
                Mmap::transparent_pages(len, self.page_size.bytes())
            }
            (None, Some(shift)) => Mmap::huge_pages(len, shift),
        }?;
        self.node.map_or(Ok(()), |node| memory.bind_to_node(node))?;
        Ok((memory, file))
    }
}

/// How many bytes of the mapping at `memory` lie on transparent hugepages.
fn transparent_bytes(memory: &Mmap) -> Option<usize> {
    let (all, start) = (fs::read_to_string("/proc/self/smaps").ok()?, memory.start().addr().get());
    let has_start = |line: &str| {
        let (first, rest) = line.split_once('-')?;
        let [first, end] =
            [first, rest.split(' ').next()?].map(|it| usize::from_str_radix(it, 16).ok());
        Some((first?..end?).contains(&start))
    };
    let mut own = all.lines().skip_while(|line| has_start(line) != Some(true));
    let kibibytes = own.find_map(|line| line.strip_prefix("AnonHugePages:"))?;
    Some(kibibytes.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

impl MappingTimer {
    /// For calls of up to `largest` bytes, which are whole pages.
    pub(crate) fn new(
        domain: &Arc<IommuDomain>,
        kind: TimedMemory,
        largest: usize,
    ) -> Result<Self, Error> {
        let pages = largest >> kind.page_size.shift();
        if kind.page_size.is_huge() && !kind.is_transparent {
            check_hugepages(kind.page_size, kind.node, pages as u64)?;
        }
        let window = Window::new(Arc::clone(domain), domain.ops(), pages, kind.page_size)?;
        let mut timer = Self { ops: domain.ops(), window, kind, faulted_in: None };
        // A first call faults the memory in, makes the page tables, and shows what the pages are.
        let mut memory = timer.allocate(largest)?;
        if !kind.page_size.is_huge() {
            memory.0.populate_scattered(kind.page_size.bytes());
        }
        timer.time_on(&memory, largest)?;
        if kind.is_transparent && transparent_bytes(&memory.0).unwrap_or(0) < largest {
            return Err(Error::NoTransparentPages);
        }
        timer.faulted_in = kind.is_faulted_in.then_some(memory);
        Ok(timer)
    }

    fn allocate(&self, len: usize) -> Result<(Mmap, Option<File>), Error> {
        self.kind.allocate(len).map_err(Error::doing(format_args!("allocate {len} bytes")))
    }

    /// How long one call takes to map `len` bytes, and one to unmap them.
    pub fn time(&self, len: usize) -> Result<[Duration; 2], Error> {
        match &self.faulted_in {
            Some(memory) => self.time_on(memory, len),
            None => self.time_on(&self.allocate(len)?, len),
        }
    }

    fn time_on(
        &self,
        (memory, file): &(Mmap, Option<File>),
        len: usize,
    ) -> Result<[Duration; 2], Error> {
        assert!(len <= memory.len());
        let (iova, host, len) =
            (self.window.iova(0).0, memory.start().as_ptr().expose_provenance(), len as u64);
        let began = Instant::now();
        match file {
            Some(file) => {
                self.ops.map_file(file, iova, len).map_err(|cause| match cause.raw_os_error() {
                    Some(libc::ENOTTY) => Error::NoFileMapping,
                    _ => explain_map_failure(cause, len),
                })
            }
            // SAFETY: the memory holds plain bytes, and the kernel keeps it pinned if the unmap fails.
            None => unsafe {
                self.ops.map(Access::Both.mapping(host as u64, iova, len), self.kind.page_size)
            }
            .map_err(|cause| explain_map_failure(cause, len)),
        }?;
        let mapped = Instant::now();
        self.ops.unmap(iova, len).map_err(Error::doing("unmap memory"))?;
        Ok([mapped - began, mapped.elapsed()])
    }
}
