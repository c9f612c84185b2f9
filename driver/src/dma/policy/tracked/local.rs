//! `tracked` with the manager in this process. The I/O thread touches only the table, unless a page
//! is not pinned.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nvfio_util::lock;

use super::manager::Manager;
use super::page_table::{PageTable, zeroed};
use crate::dma::Access;
use crate::dma::policy::mapper::{MapResult, Mapper, PageMapper};
use crate::dma::policy::strategy::{PageRequest, Placement, Strategy};
use crate::dma::policy::{BufferUsage, Protection};
use crate::sys::clock::Moment;

pub(in crate::dma::policy) struct Tracked {
    table: Arc<PageTable>,
    manager: Mutex<Manager>,
    /// By a buffer's first page: the [`Moment`] of its last I/O's end. 0 once that is counted.
    finished: Box<[AtomicU64]>,
    start: Moment,
}

/// Ends the exposure of each buffer that it unmaps.
struct Closing<'a>(&'a Tracked, &'a Mapper);

impl Tracked {
    pub(in crate::dma::policy) fn new(usage: &BufferUsage, limits: &Protection) -> Self {
        let table = Arc::new(PageTable::new(usage.pages));
        let manager = Mutex::new(Manager::new(Arc::clone(&table), usage, limits));
        Self { table, manager, finished: zeroed(usage.pages), start: Moment::now() }
    }

    /// Since when the buffer at `page` has been finished and open, if it was.
    #[inline]
    fn end_exposure(&self, page: usize) -> Option<Moment> {
        NonZeroU64::new(self.finished[page].swap(0, Relaxed)).map(Moment)
    }

    #[cold]
    #[inline(never)]
    fn pin(&self, mapper: &Mapper, pages: &Range<usize>) -> MapResult<bool> {
        let pinned = lock(&self.manager).pin(&Closing(self, mapper), pages, self.start.elapsed());
        pinned.inspect_err(|_| self.table.leave(pages))
    }
}

impl PageMapper for Closing<'_> {
    fn map(&self, at: usize, pages: Range<usize>, access: Access) -> MapResult {
        self.1.map(at, pages, access)
    }

    fn unmap(&self, range: Range<usize>, pages: usize) -> MapResult<Moment> {
        let closed = self.1.unmap(range.clone(), pages)?;
        let exposures = range.filter_map(|page| self.0.end_exposure(page));
        exposures.for_each(|since| self.1.exposed(since, closed));
        Ok(closed)
    }
}

impl Strategy for Tracked {
    fn window(&self) -> usize {
        self.finished.len()
    }

    #[inline(always)]
    fn acquire(&self, mapper: &Mapper, request: &PageRequest) -> MapResult<Placement> {
        let pages = &request.pages;
        let reused = self.table.enter(pages) || self.pin(mapper, pages)?;
        Ok(Placement { at: pages.start, reused, open_since: self.end_exposure(pages.start) })
    }

    #[inline(always)]
    fn release(&self, _: &Mapper, request: &PageRequest, _: usize) -> MapResult {
        self.finished[request.pages.start].store(Moment::now().0.get(), Relaxed);
        self.table.leave(&request.pages);
        Ok(())
    }

    fn evict(&self, mapper: &Mapper) -> MapResult<bool> {
        lock(&self.manager).evict(&Closing(self, mapper), self.start.elapsed())
    }

    fn tend(&self, mapper: &Mapper) -> MapResult<Option<Duration>> {
        loop {
            let step = lock(&self.manager).scan(&Closing(self, mapper), self.start.elapsed())?;
            if step.is_some() {
                return Ok(step);
            }
        }
    }

    fn evictions(&self) -> u64 {
        lock(&self.manager).evictions()
    }
}
