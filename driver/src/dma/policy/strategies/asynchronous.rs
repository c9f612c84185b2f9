//! `async`: each I/O is mapped at a fresh IOVA, and another thread unmaps it.

use std::sync::Mutex;
use std::time::Duration;

use nvfio_util::lock;

use super::iova_pool::IovaPool;
use crate::dma::policy::mapper::{MapResult, Mapper};
use crate::dma::policy::strategy::{PageRequest, Placement, Strategy};
use crate::dma::policy::{BufferUsage, Protection};

/// When the other thread falls behind by the count or the age, the I/O thread helps out.
pub(in crate::dma::policy) struct Asynchronous {
    pool: Mutex<IovaPool>,
    /// Held around an unmap, so that finding nothing to evict means that nothing is on its way out.
    unmapping: Mutex<()>,
    count: usize,
    age: Duration,
}

impl Asynchronous {
    pub(in crate::dma::policy) fn new(usage: &BufferUsage, limits: &Protection) -> Self {
        let pool = Mutex::new(IovaPool::new(usage, limits.count + 1));
        Self { pool, unmapping: Mutex::default(), count: limits.count, age: limits.age }
    }

    fn is_behind(&self) -> bool {
        let held = &lock(&self.pool).finished;
        held.len() > self.count
            || held.front().is_some_and(|range| range.since.elapsed() > self.age)
    }

    fn unmap_oldest(&self, mapper: &Mapper) -> MapResult<bool> {
        let Some(range) = lock(&self.pool).finished.pop_front() else { return Ok(false) };
        // Without the lock, so that the I/O thread does not wait for the call.
        range.unmap(mapper)?;
        lock(&self.pool).free(&range);
        Ok(true)
    }
}

impl Strategy for Asynchronous {
    fn window(&self) -> usize {
        lock(&self.pool).window()
    }

    fn acquire(&self, mapper: &Mapper, request: &PageRequest) -> MapResult<Placement> {
        lock(&self.pool).map(mapper, request)
    }

    fn release(&self, mapper: &Mapper, request: &PageRequest, at: usize) -> MapResult {
        lock(&self.pool).finish(request, at);
        while self.is_behind() && self.unmap_oldest(mapper)? {}
        Ok(())
    }

    fn evict(&self, mapper: &Mapper) -> MapResult<bool> {
        let _turn = lock(&self.unmapping);
        self.unmap_oldest(mapper)
    }

    fn tend(&self, mapper: &Mapper) -> MapResult<Option<Duration>> {
        while self.evict(mapper)? {}
        Ok(None)
    }

    fn is_eager(&self) -> bool {
        true
    }
}
