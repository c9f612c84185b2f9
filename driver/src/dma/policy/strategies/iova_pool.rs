//! A fresh IOVA for every I/O, for the policies that unmap later.

use std::collections::VecDeque;
use std::io;

use crate::dma::policy::BufferUsage;
use crate::dma::policy::mapper::{MapFailure, MapResult, Mapper, PageMapper};
use crate::dma::policy::strategy::{PageRequest, Placement, runs};
use crate::sys::clock::Moment;

/// A window cut into ranges that each hold one I/O, handed out in turn so that I/Os which finish
/// together lie together.
pub(super) struct IovaPool {
    pages_each: usize,
    /// A range stays taken until its unmap has returned.
    taken: Vec<bool>,
    next: usize,
    /// Oldest first.
    pub(super) finished: VecDeque<FinishedRange>,
}

/// A range whose I/O is done, and which is still mapped.
pub(super) struct FinishedRange {
    at: usize,
    pages: usize,
    pub(super) since: Moment,
}

impl IovaPool {
    /// Room for the I/Os in flight and for `held` finished ones.
    pub(super) fn new(usage: &BufferUsage, held: usize) -> Self {
        let taken = vec![false; usage.depth + held];
        Self { pages_each: usage.pages_per_io, taken, next: 0, finished: VecDeque::new() }
    }

    pub(super) fn window(&self) -> usize {
        self.taken.len() * self.pages_each
    }

    pub(super) fn map(&mut self, mapper: &Mapper, request: &PageRequest) -> MapResult<Placement> {
        let range =
            (self.next..self.taken.len()).chain(0..self.next).find(|&range| !self.taken[range]);
        let range = range.ok_or_else(|| MapFailure::Full(io::ErrorKind::WouldBlock.into()))?;
        let at = range * self.pages_each;
        mapper.map(at, request.pages.clone(), request.access)?;
        self.taken[range] = true;
        self.next = range + 1;
        Ok(Placement::fresh(at))
    }

    pub(super) fn finish(&mut self, request: &PageRequest, at: usize) {
        self.finished.push_back(FinishedRange {
            at,
            pages: request.pages.len(),
            since: Moment::now(),
        });
    }

    /// Unmaps every finished range, with one call for each run that no I/O in flight interrupts.
    pub(super) fn unmap_finished(&mut self, mapper: &Mapper) -> MapResult {
        let mut batch: Vec<FinishedRange> = self.finished.drain(..).collect();
        batch.sort_unstable_by_key(|range| range.at);
        let mut rest = &batch[..];
        for run in runs(batch.iter().map(|range| range.at..range.at + self.pages_each)) {
            let ranges;
            (ranges, rest) = rest.split_at(run.len() / self.pages_each);
            let closed = mapper.unmap(run, ranges.iter().map(|range| range.pages).sum())?;
            for range in ranges {
                mapper.exposed(range.since, closed);
                self.free(range);
            }
        }
        Ok(())
    }

    /// Only once the range is unmapped.
    pub(super) fn free(&mut self, range: &FinishedRange) {
        self.taken[range.at / self.pages_each] = false;
    }
}

impl FinishedRange {
    pub(super) fn unmap(&self, mapper: &Mapper) -> MapResult {
        let closed = mapper.unmap(self.at..self.at + self.pages, self.pages)?;
        mapper.exposed(self.since, closed);
        Ok(())
    }
}
