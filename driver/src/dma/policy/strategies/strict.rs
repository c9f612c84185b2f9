//! `strict`: one map before each I/O, one unmap before its completion is seen.

use crate::dma::policy::BufferUsage;
use crate::dma::policy::mapper::{MapResult, Mapper, PageMapper};
use crate::dma::policy::strategy::{PageRequest, Placement, Strategy};

/// Each tag has its own part of the window, so there is nothing to remember.
pub(in crate::dma::policy) struct Strict(pub(in crate::dma::policy) BufferUsage);

impl Strategy for Strict {
    fn window(&self) -> usize {
        self.0.depth * self.0.pages_per_io
    }

    fn acquire(&self, mapper: &Mapper, request: &PageRequest) -> MapResult<Placement> {
        let at = request.tag * self.0.pages_per_io;
        mapper.map(at, request.pages.clone(), request.access)?;
        Ok(Placement::fresh(at))
    }

    fn release(&self, mapper: &Mapper, request: &PageRequest, at: usize) -> MapResult {
        let pages = request.pages.len();
        mapper.unmap(at..at + pages, pages).map(drop)
    }
}
