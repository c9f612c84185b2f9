//! A fresh IOVA for every I/O, for the policies that unmap later.

use std::collections::VecDeque;
use std::io;

use super::{Failure, Load, Mapper, Outcome, Placement, Request, runs};
use crate::sys::clock::Moment;

/// A window cut into cells that each hold one I/O, handed out in turn so that I/Os which finish
/// together lie together.
pub(super) struct Cells {
    pages_each: usize,
    /// A cell stays taken until its unmap has returned.
    taken: Vec<bool>,
    next: usize,
    /// Oldest first.
    pub(super) finished: VecDeque<Finished>,
}

/// A cell whose I/O is done, and which is still mapped.
pub(super) struct Finished {
    at: usize,
    pages: usize,
    pub(super) since: Moment,
}

impl Cells {
    /// Room for the I/Os in flight and for `held` finished ones.
    pub(super) fn new(load: &Load, held: usize) -> Self {
        let taken = vec![false; load.depth + held];
        Self { pages_each: load.pages_per_io, taken, next: 0, finished: VecDeque::new() }
    }

    pub(super) fn window(&self) -> usize {
        self.taken.len() * self.pages_each
    }

    pub(super) fn map(&mut self, mapper: &Mapper, request: &Request) -> Outcome<Placement> {
        let cell =
            (self.next..self.taken.len()).chain(0..self.next).find(|&cell| !self.taken[cell]);
        let cell = cell.ok_or_else(|| Failure::Full(io::ErrorKind::WouldBlock.into()))?;
        let at = cell * self.pages_each;
        mapper.map(at, request.pages.clone(), request.access)?;
        self.taken[cell] = true;
        self.next = cell + 1;
        Ok(Placement::fresh(at))
    }

    pub(super) fn finish(&mut self, request: &Request, at: usize) {
        self.finished.push_back(Finished { at, pages: request.pages.len(), since: Moment::now() });
    }

    /// Unmaps every finished cell, with one call for each run that no I/O in flight interrupts.
    pub(super) fn unmap_finished(&mut self, mapper: &Mapper) -> Outcome {
        let mut batch: Vec<Finished> = self.finished.drain(..).collect();
        batch.sort_unstable_by_key(|cell| cell.at);
        let mut rest = &batch[..];
        for run in runs(batch.iter().map(|cell| cell.at..cell.at + self.pages_each)) {
            let cells;
            (cells, rest) = rest.split_at(run.len() / self.pages_each);
            let closed = mapper.unmap(run, cells.iter().map(|cell| cell.pages).sum())?;
            for cell in cells {
                mapper.exposed(cell.since, closed);
                self.free(cell);
            }
        }
        Ok(())
    }

    /// Only once the cell is unmapped.
    pub(super) fn free(&mut self, cell: &Finished) {
        self.taken[cell.at / self.pages_each] = false;
    }
}

impl Finished {
    pub(super) fn unmap(&self, mapper: &Mapper) -> Outcome {
        let closed = mapper.unmap(self.at..self.at + self.pages, self.pages)?;
        mapper.exposed(self.since, closed);
        Ok(())
    }
}
