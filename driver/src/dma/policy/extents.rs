//! Mappings that I/Os can share, for the policies that keep each page at one IOVA.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use super::{Load, Mapper, Outcome};
use crate::dma::{Access, PageSize};

/// Pages that were mapped in one call, and so can only be unmapped together.
pub(super) struct Extent<T> {
    pub(super) pages: Range<usize>,
    pub(super) state: T,
}

/// The mapped extents, each with a policy's state. Buffer page `n` is page `n` of the window.
pub(super) struct Extents<T> {
    /// By last page, so that the first one at or after a page is one lookup.
    by_last: BTreeMap<usize, Extent<T>>,
    /// Not each I/O's own direction: the next to use the mapping may have the other.
    access: Access,
    /// A large page is shared by many buffers, and must not be held by its neighbour's.
    longest: usize,
}

impl<T: Default> Extents<T> {
    pub(super) fn new(load: &Load) -> Self {
        let longest = if load.page_size == PageSize::Small { usize::MAX } else { 1 };
        Self { by_last: BTreeMap::new(), access: load.access, longest }
    }

    /// The extents that hold any of `pages`.
    pub(super) fn touching(
        &mut self,
        pages: &Range<usize>,
    ) -> impl Iterator<Item = &mut Extent<T>> {
        let extents = self.by_last.range_mut(pages.start..).map(|(_, extent)| extent);
        extents.take_while(|extent| extent.pages.start < pages.end)
    }

    /// Maps those of `pages` that are not mapped, all or none, and returns the new extents.
    pub(super) fn cover(
        &mut self,
        mapper: &Mapper,
        pages: &Range<usize>,
    ) -> Outcome<Vec<Range<usize>>> {
        let gaps = self.gaps(pages);
        for (done, gap) in gaps.iter().enumerate() {
            if let Err(failure) = mapper.map(gap.start, gap.clone(), self.access) {
                for made in &gaps[..done] {
                    self.unmap(mapper, made.clone())?;
                }
                return Err(failure);
            }
            self.by_last.insert(gap.end - 1, Extent { pages: gap.clone(), state: T::default() });
        }
        Ok(gaps)
    }

    fn gaps(&mut self, pages: &Range<usize>) -> Vec<Range<usize>> {
        let (mut gaps, mut next, longest) = (Vec::new(), pages.start, self.longest);
        let mapped = self.touching(pages).map(|extent| extent.pages.clone());
        for mapped in mapped.chain(Some(pages.end..pages.end)) {
            let starts = (next..mapped.start).step_by(longest);
            gaps.extend(starts.map(|start| start..mapped.start.min(start.saturating_add(longest))));
            next = mapped.end;
        }
        gaps
    }

    /// Unmaps, in one call, a run of whole extents without gaps.
    pub(super) fn unmap(&mut self, mapper: &Mapper, run: Range<usize>) -> Outcome<Instant> {
        let closed = mapper.unmap(run.clone(), run.len())?;
        while let Some((&last, _)) = self.by_last.range(run.clone()).next() {
            self.by_last.remove(&last);
        }
        Ok(closed)
    }
}
