//! The tracking table: two levels, of which the lower exists only where memory has been used.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::page_state::PageState;
use crate::sys::clock::Moment;

const PAGES_PER_LEAF: usize = 512;

#[derive(Default)]
pub(super) struct Entry {
    pub(super) state: PageState,
    /// For the statistics: the [`Moment`] of the last I/O's end. 0 once that is counted.
    finished: AtomicU64,
}

pub(super) struct PageTable {
    leaves: Box<[OnceLock<Box<[Entry; PAGES_PER_LEAF]>>]>,
}

impl PageTable {
    pub(super) fn new(pages: usize) -> Self {
        Self { leaves: (0..pages.div_ceil(PAGES_PER_LEAF)).map(|_| OnceLock::new()).collect() }
    }

    #[inline]
    pub(super) fn entry(&self, page: usize) -> &Entry {
        let new_leaf = || Box::new(std::array::from_fn(|_| Entry::default()));
        &self.leaves[page / PAGES_PER_LEAF].get_or_init(new_leaf)[page % PAGES_PER_LEAF]
    }

    pub(super) fn states(&self, pages: &Range<usize>) -> impl Iterator<Item = &PageState> + Clone {
        pages.clone().map(|page| &self.entry(page).state)
    }
}

impl Entry {
    /// Notes that the buffer which begins on this page is finished and still open.
    #[inline]
    pub(super) fn start_exposure(&self) {
        self.finished.store(Moment::now().0.get(), Ordering::Relaxed);
    }

    /// Since when it has been so, if it was.
    #[inline]
    pub(super) fn end_exposure(&self) -> Option<Moment> {
        NonZeroU64::new(self.finished.swap(0, Ordering::Relaxed)).map(Moment)
    }
}
