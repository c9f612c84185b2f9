//! `deferred`: each I/O is mapped at a fresh IOVA, and many are unmapped in one call.

use std::sync::Mutex;
use std::time::Duration;

use nvfio_util::lock;

use super::iova_pool::IovaPool;
use crate::dma::policy::mapper::{MapResult, Mapper};
use crate::dma::policy::strategy::{PageRequest, Placement, Strategy};
use crate::dma::policy::{BufferUsage, Protection};

pub(in crate::dma::policy) struct Deferred {
    pool: Mutex<IovaPool>,
    count: usize,
    age: Duration,
}

impl Deferred {
    pub(in crate::dma::policy) fn new(usage: &BufferUsage, limits: &Protection) -> Self {
        // With twice the room, a slow I/O seldom stands in the way when the pool comes round.
        let pool = Mutex::new(IovaPool::new(usage, 2 * limits.count + usage.depth));
        Self { pool, count: limits.count, age: limits.age }
    }
}

impl Strategy for Deferred {
    fn window(&self) -> usize {
        lock(&self.pool).window()
    }

    fn acquire(&self, mapper: &Mapper, request: &PageRequest) -> MapResult<Placement> {
        lock(&self.pool).map(mapper, request)
    }

    fn release(&self, mapper: &Mapper, request: &PageRequest, at: usize) -> MapResult {
        let mut pool = lock(&self.pool);
        pool.finish(request, at);
        let held = &pool.finished;
        let is_old = held[held.len() - 1].since - held[0].since >= self.age;
        if held.len() >= self.count || is_old { pool.unmap_finished(mapper) } else { Ok(()) }
    }

    fn evict(&self, mapper: &Mapper) -> MapResult<bool> {
        let mut pool = lock(&self.pool);
        let any = !pool.finished.is_empty();
        pool.unmap_finished(mapper).map(|()| any)
    }

    fn tend(&self, mapper: &Mapper) -> MapResult<Option<Duration>> {
        let mut pool = lock(&self.pool);
        let oldest = pool.finished.front().map_or(Duration::ZERO, |range| range.since.elapsed());
        if oldest < self.age {
            return Ok(Some(self.age - oldest));
        }
        pool.unmap_finished(mapper).map(|()| Some(self.age))
    }
}
