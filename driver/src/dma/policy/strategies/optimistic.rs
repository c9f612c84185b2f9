//! `optimistic`: a released mapping waits in a bounded queue, in case its pages are used again.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use nvfio_util::lock;

use crate::dma::policy::extents::Extents;
use crate::dma::policy::mapper::{Mapper, Outcome};
use crate::dma::policy::strategy::{Placement, Request, Strategy};
use crate::dma::policy::{BufferUsage, Protection};
use crate::sys::clock::Moment;

pub(in crate::dma::policy) struct Optimistic {
    state: Mutex<State>,
    pages: usize,
    count: usize,
    age: Duration,
}

struct State {
    extents: Extents<Use>,
    /// Oldest first. Reuse leaves an entry here as `None`, which keeps it cheap.
    queue: VecDeque<Option<Idle>>,
    /// The ticket of the queue's first entry.
    first_ticket: usize,
    idle: usize,
    /// How many mappings were released so far, and what that was at the last release of each page.
    releases: u64,
    released: Box<[u64]>,
    evictions: u64,
}

#[derive(Default)]
struct Use {
    users: usize,
    /// Its place in the queue, while it has no users.
    ticket: Option<usize>,
}

struct Idle {
    pages: Range<usize>,
    since: Moment,
    /// The number of the release before this one, or 0.
    previous: u64,
}

impl Optimistic {
    pub(in crate::dma::policy) fn new(usage: &BufferUsage, limits: &Protection) -> Self {
        let state = State {
            extents: Extents::new(usage),
            queue: VecDeque::new(),
            first_ticket: 0,
            idle: 0,
            releases: 0,
            released: vec![0; usage.pages].into(),
            evictions: 0,
        };
        Self { state: Mutex::new(state), pages: usage.pages, count: limits.count, age: limits.age }
    }

    /// Unmaps what is beyond the count or the age, and returns how old the rest is.
    #[inline(always)]
    fn expire(&self, state: &mut State, mapper: &Mapper, now: Moment) -> Outcome<Duration> {
        while let Some(since) = state.oldest() {
            if now - since >= self.age {
                state.unmap(mapper, 0)?;
            } else if state.idle > self.count {
                state.evict(mapper)?;
            } else {
                return Ok(now - since);
            }
        }
        Ok(Duration::ZERO)
    }
}

impl State {
    #[inline(always)]
    fn oldest(&mut self) -> Option<Moment> {
        while self.queue.front()?.is_none() {
            self.queue.pop_front();
            self.first_ticket += 1;
        }
        Some(self.queue.front()?.as_ref()?.since)
    }

    /// Unmaps the newest, unless that came back far sooner than the oldest has. On a cyclic walk over
    /// too many buffers, the oldest is the next to be needed.
    #[inline(never)]
    fn evict(&mut self, mapper: &Mapper) -> Outcome<bool> {
        while self.queue.back().is_some_and(Option::is_none) {
            self.queue.pop_back();
        }
        self.oldest();
        let (Some(Some(oldest)), Some(Some(newest))) = (self.queue.front(), self.queue.back())
        else {
            return Ok(false);
        };
        let gap = self.released[newest.pages.start] - newest.previous;
        let is_stale = self.releases - self.released[oldest.pages.start] > 2 * gap;
        self.evictions += 1;
        self.unmap(mapper, if is_stale { 0 } else { self.queue.len() - 1 }).map(|()| true)
    }

    #[inline(never)]
    fn unmap(&mut self, mapper: &Mapper, place: usize) -> Outcome {
        if let Some(idle) = self.queue[place].take() {
            self.idle -= 1;
            mapper.exposed(idle.since, self.extents.unmap(mapper, idle.pages)?);
        }
        Ok(())
    }

    /// Closes the gaps that pile up behind a mapping which nobody wants.
    #[cold]
    fn compact(&mut self) {
        self.queue.retain(Option::is_some);
        for (place, idle) in self.queue.iter().flatten().enumerate() {
            let ticket = Some(self.first_ticket + place);
            self.extents.visit(&idle.pages, |extent| extent.state.ticket = ticket);
        }
    }
}

impl Strategy for Optimistic {
    fn window(&self) -> usize {
        self.pages
    }

    fn acquire(&self, mapper: &Mapper, request: &Request) -> Outcome<Placement> {
        let State { extents, queue, first_ticket, idle, .. } = &mut *lock(&self.state);
        let reused = extents.covers(&request.pages);
        if !reused {
            extents.cover(mapper, &request.pages)?;
        }
        let mut open_since = None;
        extents.visit(&request.pages, |extent| {
            extent.state.users += 1;
            let ticket = extent.state.ticket.take();
            if let Some(waiting) = ticket.and_then(|ticket| queue[ticket - *first_ticket].take()) {
                *idle -= 1;
                open_since = Some(waiting.since.min(open_since.unwrap_or(waiting.since)));
            }
        });
        Ok(Placement { at: request.pages.start, reused, open_since })
    }

    fn release(&self, mapper: &Mapper, request: &Request, _: usize) -> Outcome {
        let state = &mut *lock(&self.state);
        let now = Moment::now();
        state.extents.visit(&request.pages, |extent| {
            extent.state.users -= 1;
            if extent.state.users == 0 {
                extent.state.ticket = Some(state.first_ticket + state.queue.len());
                state.releases += 1;
                let previous =
                    mem::replace(&mut state.released[extent.pages.start], state.releases);
                state.queue.push_back(Some(Idle {
                    pages: extent.pages.clone(),
                    since: now,
                    previous,
                }));
                state.idle += 1;
            }
        });
        if state.queue.len() > 8 * self.count {
            state.compact();
        }
        self.expire(state, mapper, now).map(drop)
    }

    fn evict(&self, mapper: &Mapper) -> Outcome<bool> {
        lock(&self.state).evict(mapper)
    }

    fn evictions(&self) -> u64 {
        lock(&self.state).evictions
    }

    fn tend(&self, mapper: &Mapper) -> Outcome<Option<Duration>> {
        let state = &mut *lock(&self.state);
        Ok(Some(self.age - self.expire(state, mapper, Moment::now())?))
    }
}
