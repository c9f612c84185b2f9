//! `async`: each I/O is mapped at a fresh IOVA, and another thread unmaps it.

use std::sync::Mutex;
use std::time::Duration;

use super::cells::Cells;
use super::{Load, Mapper, Outcome, Placement, Protection, Request, Strategy};
use crate::lock::lock;

/// When the other thread falls behind by the count or the age, the I/O thread helps out.
pub(super) struct Asynchronous {
    cells: Mutex<Cells>,
    /// Held around an unmap, so that finding nothing to evict means that nothing is on its way out.
    unmapping: Mutex<()>,
    count: usize,
    age: Duration,
}

impl Asynchronous {
    pub(super) fn new(load: &Load, limits: &Protection) -> Self {
        let cells = Mutex::new(Cells::new(load, limits.count + 1));
        Self { cells, unmapping: Mutex::default(), count: limits.count, age: limits.age }
    }

    fn is_behind(&self) -> bool {
        let held = &lock(&self.cells).finished;
        held.len() > self.count || held.front().is_some_and(|cell| cell.since.elapsed() > self.age)
    }

    fn unmap_oldest(&self, mapper: &Mapper) -> Outcome<bool> {
        let Some(cell) = lock(&self.cells).finished.pop_front() else { return Ok(false) };
        // Without the lock, so that the I/O thread does not wait for the call.
        cell.unmap(mapper)?;
        lock(&self.cells).free(&cell);
        Ok(true)
    }
}

impl Strategy for Asynchronous {
    fn window(&self) -> usize {
        lock(&self.cells).window()
    }

    fn acquire(&self, mapper: &Mapper, request: &Request) -> Outcome<Placement> {
        lock(&self.cells).map(mapper, request)
    }

    fn release(&self, mapper: &Mapper, request: &Request, at: usize) -> Outcome {
        lock(&self.cells).finish(request, at);
        while self.is_behind() && self.unmap_oldest(mapper)? {}
        Ok(())
    }

    fn evict(&self, mapper: &Mapper) -> Outcome<bool> {
        let _turn = lock(&self.unmapping);
        self.unmap_oldest(mapper)
    }

    fn tend(&self, mapper: &Mapper) -> Outcome<Option<Duration>> {
        while self.evict(mapper)? {}
        Ok(None)
    }

    fn is_eager(&self) -> bool {
        true
    }
}
