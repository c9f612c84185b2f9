//! Large pages that several users in this process each take a part of.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use super::Error;
use super::memory::{Memory, PageKind};
use super::ranges::FreeRanges;
use crate::lock::lock;
use crate::spec::PAGE;

static PAGES: Mutex<Vec<Weak<SharedPage>>> = Mutex::new(Vec::new());

struct SharedPage {
    memory: Arc<Memory>,
    free: Mutex<FreeRanges>,
}

/// A part of a shared page. It holds whatever its last user left there.
pub(super) struct Lease {
    page: Arc<SharedPage>,
    range: Range<u64>,
}

impl Lease {
    /// `len` bytes, at most a page. `new_page` is called when no page has the room.
    pub(super) fn take(
        kind: PageKind,
        len: usize,
        new_page: impl FnOnce() -> Result<Memory, Error>,
    ) -> Result<Self, Error> {
        let len = len.next_multiple_of(PAGE) as u64;
        // Held while a new page is made, so that jobs that start together wait for the one page.
        let mut pages = lock(&PAGES);
        pages.retain(|page| page.strong_count() > 0);
        let alike =
            pages.iter().filter_map(Weak::upgrade).filter(|page| page.memory.kind() == kind);
        let mut leases = alike.filter_map(|page| {
            let range = lock(&page.free).take(len, PAGE as u64)?;
            Some(Self { page, range })
        });
        if let Some(lease) = leases.next() {
            return Ok(lease);
        }
        let free = Mutex::new(FreeRanges::new(Some(len..kind.size.bytes() as u64)));
        let page = Arc::new(SharedPage { memory: Arc::new(new_page()?), free });
        pages.push(Arc::downgrade(&page));
        Ok(Self { page, range: 0..len })
    }

    pub(super) fn memory(&self) -> &Arc<Memory> {
        &self.page.memory
    }

    #[expect(clippy::cast_possible_truncation, reason = "it lies within one page")]
    pub(super) fn offset(&self) -> usize {
        self.range.start as usize
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.page.free).give_back(self.range.clone());
    }
}
