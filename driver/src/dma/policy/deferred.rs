//! `deferred`: each I/O is mapped at a fresh IOVA, and many are unmapped in one call.

use std::sync::Mutex;
use std::time::Duration;

use super::cells::Cells;
use super::{Load, Mapper, Outcome, Placement, Protection, Request, Strategy};
use crate::lock::lock;

pub(super) struct Deferred {
    cells: Mutex<Cells>,
    count: usize,
    age: Duration,
}

impl Deferred {
    pub(super) fn new(load: &Load, limits: &Protection) -> Self {
        // With twice the room, a slow I/O seldom stands in the way when the cells come round.
        let cells = Mutex::new(Cells::new(load, 2 * limits.count + load.depth));
        Self { cells, count: limits.count, age: limits.age }
    }
}

impl Strategy for Deferred {
    fn window(&self) -> usize {
        lock(&self.cells).window()
    }

    fn acquire(&self, mapper: &Mapper, request: &Request) -> Outcome<Placement> {
        lock(&self.cells).map(mapper, request)
    }

    fn release(&self, mapper: &Mapper, request: &Request, at: usize) -> Outcome {
        let mut cells = lock(&self.cells);
        cells.finish(request, at);
        let held = &cells.finished;
        let is_old = held[held.len() - 1].since - held[0].since >= self.age;
        if held.len() >= self.count || is_old { cells.unmap_finished(mapper) } else { Ok(()) }
    }

    fn evict(&self, mapper: &Mapper) -> Outcome<bool> {
        let mut cells = lock(&self.cells);
        let any = !cells.finished.is_empty();
        cells.unmap_finished(mapper).map(|()| any)
    }

    fn tend(&self, mapper: &Mapper) -> Outcome<Option<Duration>> {
        let mut cells = lock(&self.cells);
        let oldest = cells.finished.front().map_or(Duration::ZERO, |cell| cell.since.elapsed());
        if oldest < self.age {
            return Ok(Some(self.age - oldest));
        }
        cells.unmap_finished(mapper).map(|()| Some(self.age))
    }
}
