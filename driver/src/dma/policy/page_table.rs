//! The tracking table: two levels, of which the lower exists only where memory has been used.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::page_state::PageState;
use crate::sys::clock::Moment;

const PAGES_PER_LEAF: usize = 512;

#[derive(Default)]
struct Entry {
    state: PageState,
    /// For the statistics: the [`Moment`] of the last I/O's end. 0 once that is counted.
    finished: AtomicU64,
}

pub(super) struct PageTable {
    leaves: Box<[OnceLock<Box<[Entry]>>]>,
}

impl PageTable {
    pub(super) fn new(pages: usize) -> Self {
        let leaves = (0..pages.div_ceil(PAGES_PER_LEAF)).map(|_| OnceLock::new()).collect();
        Self { leaves }
    }

    #[inline]
    fn entry(&self, page: usize) -> &Entry {
        let new_leaf = || (0..PAGES_PER_LEAF).map(|_| Entry::default()).collect();
        &self.leaves[page / PAGES_PER_LEAF].get_or_init(new_leaf)[page % PAGES_PER_LEAF]
    }

    pub(super) fn states(&self, pages: &Range<usize>) -> impl Iterator<Item = &PageState> + Clone {
        pages.clone().map(|page| &self.entry(page).state)
    }

    /// Notes that the buffer which begins on `page` is finished and still open.
    pub(super) fn start_exposure(&self, page: usize) {
        self.entry(page).finished.store(Moment::now().0, Ordering::Relaxed);
    }

    /// How long it has been so, if it was.
    pub(super) fn end_exposure(&self, page: usize) -> Option<Duration> {
        let finished = self.entry(page).finished.swap(0, Ordering::Relaxed);
        (finished != 0).then(|| Moment(finished).elapsed())
    }
}
