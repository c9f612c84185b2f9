//! `optimistic`: a released mapping waits in a bounded queue, in case its pages are used again.

use std::sync::Mutex;
use std::time::Duration;

use nvfio_util::lock;

use crate::dma::policy::extents::Extents;
use crate::dma::policy::mapper::{MapResult, Mapper};
use crate::dma::policy::strategy::{PageRequest, Placement, Strategy};
use crate::dma::policy::{BufferUsage, Protection};
use crate::sys::clock::Moment;

pub(in crate::dma::policy) struct Optimistic {
    state: Mutex<MappingState>,
    pages: usize,
    count: usize,
    age_ns: u64,
}

struct MappingState {
    extents: Extents<Use>,
    /// The ends of the queue, which links the extents without users by their keys.
    oldest: Option<usize>,
    newest: Option<usize>,
    idle: usize,
    /// How many mappings were released so far, and what that was at the last release of each page.
    releases: u64,
    released: Box<[u64]>,
    evictions: u64,
}

#[derive(Default)]
struct Use {
    users: usize,
    /// `Some` while it is in the queue, which the rest is for.
    idle_since: Option<Moment>,
    older: Option<usize>,
    newer: Option<usize>,
    /// The number of the release before this one, or 0.
    previous: u64,
}

impl Optimistic {
    pub(in crate::dma::policy) fn new(usage: &BufferUsage, limits: &Protection) -> Self {
        let state = MappingState {
            extents: Extents::new(usage),
            oldest: None,
            newest: None,
            idle: 0,
            releases: 0,
            released: vec![0; usage.pages].into(),
            evictions: 0,
        };
        let age_ns = limits.age.as_nanos().try_into().unwrap_or(u64::MAX);
        Self { state: Mutex::new(state), pages: usage.pages, count: limits.count, age_ns }
    }

    /// Unmaps what is beyond the count or the age, and returns the nanoseconds that the rest has waited.
    #[inline(always)]
    fn expire(&self, state: &mut MappingState, mapper: &Mapper, now: Moment) -> MapResult<u64> {
        while let Some(oldest) = state.oldest {
            let since = state.extents.get(oldest).state.idle_since;
            let waited = since.map_or(0, |since| now.nanos_since(since));
            if waited >= self.age_ns {
                state.unmap(mapper, oldest)?;
            } else if state.idle > self.count {
                state.evict(mapper)?;
            } else {
                return Ok(waited);
            }
        }
        Ok(0)
    }
}

impl MappingState {
    #[inline(always)]
    fn enqueue(&mut self, key: usize, now: Moment) {
        let (older, extent) = (self.newest.replace(key), self.extents.get(key));
        (self.idle, self.releases) = (self.idle + 1, self.releases + 1);
        let previous = std::mem::replace(&mut self.released[extent.pages.start], self.releases);
        extent.state = Use { users: 0, idle_since: Some(now), older, newer: None, previous };
        *older.map_or(&mut self.oldest, |older| &mut self.extents.get(older).state.newer) =
            Some(key);
    }

    /// Returns since when it was in the queue, if it was.
    #[inline(always)]
    fn dequeue(&mut self, key: usize) -> Option<Moment> {
        let state = &mut self.extents.get(key).state;
        let (since, older, newer) = (state.idle_since.take()?, state.older, state.newer);
        *older.map_or(&mut self.oldest, |older| &mut self.extents.get(older).state.newer) = newer;
        *newer.map_or(&mut self.newest, |newer| &mut self.extents.get(newer).state.older) = older;
        self.idle -= 1;
        Some(since)
    }

    /// Unmaps the newest, unless that came back far sooner than the oldest has. On a cyclic walk over
    /// too many buffers, the oldest is the next to be needed.
    #[cold]
    fn evict(&mut self, mapper: &Mapper) -> MapResult<bool> {
        let Some((oldest, newest)) = self.oldest.zip(self.newest) else { return Ok(false) };
        let [first, last] =
            [oldest, newest].map(|key| self.released[self.extents.get(key).pages.start]);
        let is_stale = self.releases - first > 2 * (last - self.extents.get(newest).state.previous);
        self.evictions += 1;
        self.unmap(mapper, if is_stale { oldest } else { newest }).map(|()| true)
    }

    #[cold]
    fn unmap(&mut self, mapper: &Mapper, key: usize) -> MapResult {
        let (since, pages) = (self.dequeue(key), self.extents.get(key).pages.clone());
        let closed = self.extents.unmap(mapper, pages)?;
        mapper.exposed(since.unwrap_or(closed), closed);
        Ok(())
    }
}

impl Strategy for Optimistic {
    fn window(&self) -> usize {
        self.pages
    }

    #[inline(always)]
    fn acquire(&self, mapper: &Mapper, request: &PageRequest) -> MapResult<Placement> {
        let (state, pages) = (&mut *lock(&self.state), &request.pages);
        let reused = state.extents.covers(pages);
        if !reused {
            state.extents.cover(mapper, pages)?;
        }
        let (mut page, mut open_since) = (pages.start, None);
        while page < pages.end
            && let Some(key) = state.extents.key_of(page)
        {
            let extent = state.extents.get(key);
            (extent.state.users, page) = (extent.state.users + 1, extent.pages.end);
            if let Some(since) = state.dequeue(key) {
                open_since = Some(since.min(open_since.unwrap_or(since)));
            }
        }
        Ok(Placement { at: pages.start, reused, open_since })
    }

    #[inline(always)]
    fn release(&self, mapper: &Mapper, request: &PageRequest, _: usize) -> MapResult {
        let (state, mut page) = (&mut *lock(&self.state), request.pages.start);
        let now = Moment::now();
        while page < request.pages.end
            && let Some(key) = state.extents.key_of(page)
        {
            let extent = state.extents.get(key);
            (extent.state.users, page) = (extent.state.users - 1, extent.pages.end);
            if extent.state.users == 0 {
                state.enqueue(key, now);
            }
        }
        self.expire(state, mapper, now).map(drop)
    }

    fn evict(&self, mapper: &Mapper) -> MapResult<bool> {
        lock(&self.state).evict(mapper)
    }

    fn evictions(&self) -> u64 {
        lock(&self.state).evictions
    }

    fn tend(&self, mapper: &Mapper) -> MapResult<Option<Duration>> {
        let waited = self.expire(&mut lock(&self.state), mapper, Moment::now())?;
        Ok(Some(Duration::from_nanos(self.age_ns - waited)))
    }
}
