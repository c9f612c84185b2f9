//! `shared`: I/Os in flight on one page share its mapping, which goes with the last of them.

use std::sync::Mutex;

use nvfio_util::lock;

use crate::dma::policy::BufferUsage;
use crate::dma::policy::extents::Extents;
use crate::dma::policy::mapper::{MapResult, Mapper};
use crate::dma::policy::strategy::{PageRequest, Placement, Strategy, runs};

pub(in crate::dma::policy) struct Shared {
    /// Each with the number of I/Os that use it.
    extents: Mutex<Extents<usize>>,
    pages: usize,
}

impl Shared {
    pub(in crate::dma::policy) fn new(usage: &BufferUsage) -> Self {
        Self { extents: Mutex::new(Extents::new(usage)), pages: usage.pages }
    }
}

impl Strategy for Shared {
    fn window(&self) -> usize {
        self.pages
    }

    fn acquire(&self, mapper: &Mapper, request: &PageRequest) -> MapResult<Placement> {
        let mut extents = lock(&self.extents);
        let reused = extents.cover(mapper, &request.pages)?.is_empty();
        extents.visit(&request.pages, |extent| extent.state += 1);
        Ok(Placement { at: request.pages.start, reused, open_since: None })
    }

    fn release(&self, mapper: &Mapper, request: &PageRequest, _: usize) -> MapResult {
        let (mut extents, mut unused) = (lock(&self.extents), Vec::new());
        extents.visit(&request.pages, |extent| {
            extent.state -= 1;
            unused.extend((extent.state == 0).then(|| extent.pages.clone()));
        });
        runs(unused).into_iter().try_for_each(|run| extents.unmap(mapper, run).map(drop))
    }
}
