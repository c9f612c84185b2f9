//! `strict`: one map before each I/O, one unmap before its completion is seen.

use crate::dma::policy::BufferUsage;
use crate::dma::policy::mapper::{Mapper, Outcome, PageMapper};
use crate::dma::policy::strategy::{Placement, Request, Strategy};

/// Each tag has its own part of the window, so there is nothing to remember.
pub(in crate::dma::policy) struct Strict(pub(in crate::dma::policy) BufferUsage);

impl Strategy for Strict {
    fn window(&self) -> usize {
        self.0.depth * self.0.pages_per_io
    }

    fn acquire(&self, mapper: &Mapper, request: &Request) -> Outcome<Placement> {
        let at = request.tag * self.0.pages_per_io;
        mapper.map(at, request.pages.clone(), request.access)?;
        Ok(Placement::fresh(at))
    }

    fn release(&self, mapper: &Mapper, request: &Request, at: usize) -> Outcome {
        let pages = request.pages.len();
        mapper.unmap(at..at + pages, pages).map(drop)
    }
}
