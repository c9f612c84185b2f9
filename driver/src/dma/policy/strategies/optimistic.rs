//! `optimistic`: a released mapping waits in a bounded queue, in case its pages are used again.

use std::collections::VecDeque;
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
}

impl Optimistic {
    pub(in crate::dma::policy) fn new(usage: &BufferUsage, limits: &Protection) -> Self {
        let state = State {
            extents: Extents::new(usage),
            queue: VecDeque::new(),
            first_ticket: 0,
            idle: 0,
        };
        Self { state: Mutex::new(state), pages: usage.pages, count: limits.count, age: limits.age }
    }

    /// Unmaps what is beyond the count or the age, and returns how old the rest is.
    #[inline(always)]
    fn expire(&self, state: &mut State, mapper: &Mapper, now: Moment) -> Outcome<Duration> {
        while let Some(since) = state.oldest() {
            if state.idle <= self.count && now - since < self.age {
                return Ok(now - since);
            }
            state.unmap_oldest(mapper)?;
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

    #[inline(never)]
    fn unmap_oldest(&mut self, mapper: &Mapper) -> Outcome<bool> {
        let Some(oldest) = self.oldest().and_then(|_| self.queue[0].take()) else {
            return Ok(false);
        };
        self.idle -= 1;
        mapper.exposed(oldest.since, self.extents.unmap(mapper, oldest.pages)?);
        Ok(true)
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
        let State { extents, queue, first_ticket, idle } = &mut *lock(&self.state);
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
                state.queue.push_back(Some(Idle { pages: extent.pages.clone(), since: now }));
                state.idle += 1;
            }
        });
        if state.queue.len() > 8 * self.count {
            state.compact();
        }
        self.expire(state, mapper, now).map(drop)
    }

    fn evict(&self, mapper: &Mapper) -> Outcome<bool> {
        lock(&self.state).unmap_oldest(mapper)
    }

    fn tend(&self, mapper: &Mapper) -> Outcome<Option<Duration>> {
        let state = &mut *lock(&self.state);
        Ok(Some(self.age - self.expire(state, mapper, Moment::now())?))
    }
}
