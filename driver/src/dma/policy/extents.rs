//! Mappings that I/Os can share, for the policies that keep each page at one IOVA.

use std::num::NonZeroU32;
use std::ops::Range;

use slab::Slab;

use super::BufferUsage;
use super::mapper::{MapResult, PageMapper};
use crate::dma::Access;
use crate::sys::clock::Moment;

/// Pages that were mapped in one call, and so can only be unmapped together.
pub(super) struct Extent<T> {
    pub(super) pages: Range<usize>,
    pub(super) state: T,
}

/// The mapped extents, each with a policy's state. Buffer page `n` is page `n` of the window.
pub(super) struct Extents<T> {
    all: Slab<Extent<T>>,
    /// By page: one more than its extent's key. It takes no memory where nothing was ever mapped.
    keys: Box<[Option<NonZeroU32>]>,
    /// Not each I/O's own direction: the next to use the mapping may have the other.
    access: Access,
    /// A large page is shared by many buffers, and must not be held by its neighbour's.
    longest: usize,
}

impl<T: Default> Extents<T> {
    pub(super) fn new(usage: &BufferUsage) -> Self {
        let longest = if usage.page_size.is_huge() { 1 } else { usize::MAX };
        Self {
            all: Slab::new(),
            keys: vec![None; usage.pages].into(),
            access: usage.access,
            longest,
        }
    }

    #[inline(always)]
    pub(super) fn key_of(&self, page: usize) -> Option<usize> {
        self.keys[page].map(|key| key.get() as usize - 1)
    }

    #[inline(always)]
    pub(super) fn get(&mut self, key: usize) -> &mut Extent<T> {
        &mut self.all[key]
    }

    /// Visits, in order, the extents that hold any of `pages`.
    #[inline]
    pub(super) fn visit(&mut self, pages: &Range<usize>, mut visit: impl FnMut(&mut Extent<T>)) {
        let mut page = pages.start;
        while page < pages.end {
            page = self.key_of(page).map_or(page + 1, |key| {
                let extent = &mut self.all[key];
                visit(extent);
                extent.pages.end
            });
        }
    }

    #[inline]
    pub(super) fn covers(&self, pages: &Range<usize>) -> bool {
        self.keys[pages.clone()].iter().all(Option::is_some)
    }

    /// Maps those of `pages` that are not mapped, all or none, and returns the new extents.
    #[cold]
    pub(super) fn cover(
        &mut self,
        mapper: &impl PageMapper,
        pages: &Range<usize>,
    ) -> MapResult<Vec<Range<usize>>> {
        let gaps = self.gaps(pages);
        for (done, gap) in gaps.iter().enumerate() {
            if let Err(failure) = mapper.map(gap.start, gap.clone(), self.access) {
                for made in &gaps[..done] {
                    self.unmap(mapper, made.clone())?;
                }
                return Err(failure);
            }
            let key = self.all.insert(Extent { pages: gap.clone(), state: T::default() });
            let key = u32::try_from(key + 1).expect("no kernel pins so many pages one by one");
            self.keys[gap.clone()].fill(NonZeroU32::new(key));
        }
        Ok(gaps)
    }

    fn gaps(&self, pages: &Range<usize>) -> Vec<Range<usize>> {
        let mut gaps: Vec<Range<usize>> = Vec::new();
        for page in pages.clone().filter(|&page| self.keys[page].is_none()) {
            match gaps.last_mut() {
                Some(gap) if gap.end == page && gap.len() < self.longest => gap.end += 1,
                _ => gaps.push(page..page + 1),
            }
        }
        gaps
    }

    /// Unmaps, in one call, a run of whole extents without gaps.
    pub(super) fn unmap(
        &mut self,
        mapper: &impl PageMapper,
        run: Range<usize>,
    ) -> MapResult<Moment> {
        let closed = mapper.unmap(run.clone(), run.len())?;
        for page in run {
            if let Some(key) = self.key_of(page) {
                self.keys[self.all.remove(key).pages].fill(None);
            }
        }
        Ok(closed)
    }
}
