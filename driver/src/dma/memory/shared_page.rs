//! Large pages that several users each take a slice of.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use nvfio_util::lock;

use super::pages::{Memory, PageKind};
use super::ranges::FreeRanges;
use crate::dma::Error;
use crate::spec::PAGE;

/// A drive that reaches one slice of a page reaches all of it. So a pool serves only drives that
/// can reach each other's memory anyway.
pub(in crate::dma) struct PagePool(Mutex<Vec<Weak<SharedPage>>>);

struct SharedPage {
    memory: Arc<Memory>,
    free: Mutex<FreeRanges>,
}

/// A part of a shared page. It holds whatever its last user left there. Nobody gets it again unless
/// it is [given back](Self::give_back).
pub(in crate::dma) struct PageSlice {
    page: Arc<SharedPage>,
    range: Range<u64>,
}

impl PagePool {
    pub(in crate::dma) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// `len` bytes, at most a page. `new_page` is called when no page has the room.
    pub(in crate::dma) fn take(
        &self,
        kind: PageKind,
        len: usize,
        new_page: impl FnOnce() -> Result<Memory, Error>,
    ) -> Result<PageSlice, Error> {
        let len = len.next_multiple_of(PAGE) as u64;
        // Held while a new page is made, so that jobs that start together wait for the one page.
        let mut pages = lock(&self.0);
        pages.retain(|page| page.strong_count() > 0);
        let alike =
            pages.iter().filter_map(Weak::upgrade).filter(|page| page.memory.kind() == kind);
        let mut slices = alike.filter_map(|page| {
            let range = lock(&page.free).take(len, PAGE as u64)?;
            Some(PageSlice { page, range })
        });
        if let Some(slice) = slices.next() {
            return Ok(slice);
        }
        let free = Mutex::new(FreeRanges::new(Some(len..kind.size.bytes() as u64)));
        let page = Arc::new(SharedPage { memory: Arc::new(new_page()?), free });
        pages.push(Arc::downgrade(&page));
        Ok(PageSlice { page, range: 0..len })
    }
}

impl PageSlice {
    pub(in crate::dma) fn memory(&self) -> &Arc<Memory> {
        &self.page.memory
    }

    #[expect(clippy::cast_possible_truncation, reason = "it lies within one page")]
    pub(in crate::dma) fn offset(&self) -> usize {
        self.range.start as usize
    }

    /// No drive may still be using it.
    pub(in crate::dma) fn give_back(self) {
        lock(&self.page.free).give_back(self.range);
    }
}
