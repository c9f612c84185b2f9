//! The tracking table: a directory of leaves, which have a word for each page.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use zerocopy::FromZeros;

use super::page_state::PageState;
use crate::pin_channel::PAGES_PER_LEAF;

/// The words of [`PAGES_PER_LEAF`] pages.
pub type Leaf = [AtomicU32; PAGES_PER_LEAF];

/// A tracking table, wherever its leaves lie.
pub struct PageTable {
    leaves: Box<[NonNull<Leaf>]>,
    _memory: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the leaves are atomics, within `_memory`.
unsafe impl Send for PageTable {}
// SAFETY: as above.
unsafe impl Sync for PageTable {}

/// Zeroed atomics, which take no memory until they are used.
pub(super) fn zeroed<T: FromZeros>(len: usize) -> Box<[T]> {
    <[T]>::new_box_zeroed_with_elems(len).expect("it is a thousandth of the buffers")
}

impl PageTable {
    pub(super) fn new(pages: usize) -> Self {
        let memory = Arc::new(zeroed::<Leaf>(pages.div_ceil(PAGES_PER_LEAF)));
        Self { leaves: memory.iter().map(NonNull::from).collect(), _memory: memory }
    }

    /// A table whose leaves another machine may change at any time.
    ///
    /// # Safety
    /// Each leaf must be aligned, and stay valid while `memory` exists.
    pub unsafe fn shared(leaves: Box<[NonNull<Leaf>]>, memory: Arc<dyn Any + Send + Sync>) -> Self {
        Self { leaves, _memory: memory }
    }

    #[inline]
    pub(super) fn state(&self, page: usize) -> &PageState {
        let leaf = self.leaves[page / PAGES_PER_LEAF].cast::<[PageState; PAGES_PER_LEAF]>();
        // SAFETY: the leaf is valid, and a state is just such an atomic.
        unsafe { &leaf.as_ref()[page % PAGES_PER_LEAF] }
    }

    pub(super) fn states(&self, pages: &Range<usize>) -> impl Iterator<Item = &PageState> + Clone {
        pages.clone().map(|page| self.state(page))
    }

    /// Begins an I/O on `pages`. True if all are pinned.
    #[inline(always)]
    pub(super) fn enter(&self, pages: &Range<usize>) -> bool {
        let is_pinned = self.state(pages.start).enter();
        (pages.start + 1 == pages.end || self.enter_rest(pages)) && is_pinned
    }

    #[cold]
    #[inline(never)]
    fn enter_rest(&self, pages: &Range<usize>) -> bool {
        self.states(pages).skip(1).filter(|page| !page.enter()).count() == 0
    }

    #[inline(always)]
    pub(super) fn leave(&self, pages: &Range<usize>) {
        self.state(pages.start).leave();
        self.states(&(pages.start + 1..pages.end)).for_each(PageState::leave);
    }
}
