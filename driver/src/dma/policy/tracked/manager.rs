//! The policy itself.
//!
//! The I/O thread touches only the page table, unless a page is not pinned. The manager counts time
//! in scans. A buffer that keeps coming back after it was unpinned is left for longer, and if it
//! keeps a rhythm it is pinned just before it is due.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use nvfio_util::lock;

use super::page_state::{PageState, try_unpin};
use super::page_table::PageTable;
use crate::dma::policy::extents::Extents;
use crate::dma::policy::mapper::{MapFailure, Mapper, Outcome};
use crate::dma::policy::strategy::{Placement, Request, Strategy, runs};
use crate::dma::policy::{BufferUsage, Protection};

/// The idle scans that a page is allowed double with each return, up to this many times.
const MOST_DOUBLINGS: u32 = 5;
/// The returns after which a buffer is expected again.
const RETURNS_TO_PREDICT: u32 = 2;
/// The most extents that the manager handles before it lets the I/O thread have the lock.
const EXTENTS_PER_TURN: usize = 32;
const LONGEST_RUN: usize = 32;

pub(in crate::dma::policy) struct Tracked {
    table: PageTable,
    pinned: Mutex<PinnedSet>,
    pages: usize,
    interval: Duration,
    /// The most pages to pin ahead in one call. An I/O on any of them holds them all.
    longest_run: usize,
}

struct PinnedSet {
    extents: Extents<Age>,
    scan: u64,
    /// The key from which the search for something to evict goes on.
    hand: usize,
    /// What is known of the extents that were unpinned, by first page.
    habits: HashMap<usize, Habit>,
    /// The end of each range to pin ahead, by the scan to do it in and its first page.
    expected: BTreeMap<(u64, usize), usize>,
}

#[derive(Default)]
struct Age {
    idle_scans: u64,
    habit: Habit,
}

#[derive(Default, Clone, Copy)]
struct Habit {
    returns: u32,
    last_used: u64,
    /// The scans between its last two uses that had an unpin between them.
    period: u64,
}

impl Tracked {
    pub(in crate::dma::policy) fn new(usage: &BufferUsage, limits: &Protection) -> Self {
        let spare = limits.quota.map_or(u64::MAX, |quota| quota - usage.bytes_in_flight());
        let spare_per_io = (spare / usage.depth as u64) >> usage.page_size.shift();
        let pinned = PinnedSet {
            extents: Extents::new(usage),
            scan: 0,
            hand: 0,
            habits: HashMap::new(),
            expected: BTreeMap::new(),
        };
        Self {
            table: PageTable::new(usage.pages),
            pinned: Mutex::new(pinned),
            pages: usage.pages,
            interval: limits.age,
            longest_run: LONGEST_RUN.min(usize::try_from(spare_per_io / 2).unwrap_or(usize::MAX)),
        }
    }

    /// Pins those of `pages` that are not. True if there were none.
    fn pin(&self, pinned: &mut PinnedSet, mapper: &Mapper, pages: &Range<usize>) -> Outcome<bool> {
        let new = pinned.extents.cover(mapper, pages)?;
        for pages in &new {
            let habit =
                pinned.habits.remove(&pages.start).map_or_else(Habit::default, |habit| Habit {
                    returns: habit.returns.saturating_add(1),
                    period: pinned.scan - habit.last_used,
                    ..habit
                });
            pinned.extents.visit(pages, |extent| extent.state.habit = habit);
            self.table.states(pages).for_each(PageState::set_pinned);
        }
        Ok(new.is_empty())
    }

    /// Enters the pages after the first, and pins what is not. True if all were pinned.
    #[inline(never)]
    fn enter_rest(
        &self,
        mapper: &Mapper,
        pages: &Range<usize>,
        is_first_pinned: bool,
    ) -> Outcome<bool> {
        let rest = self.table.states(pages).skip(1);
        if rest.filter(|page| !page.enter()).count() == 0 && is_first_pinned {
            return Ok(true);
        }
        (self.pin(&mut lock(&self.pinned), mapper, pages))
            .inspect_err(|_| self.table.states(pages).for_each(PageState::leave))
    }

    /// Whether any of `pages` is in use, or has been since this was last asked.
    fn take_activity(&self, pages: &Range<usize>) -> bool {
        self.table.states(pages).filter(|page| page.take_activity()).count() > 0
    }

    /// Unmaps extents whose *pinned* bits are cleared already.
    fn unmap(
        &self,
        pinned: &mut PinnedSet,
        mapper: &Mapper,
        mut extents: Vec<Range<usize>>,
    ) -> Outcome {
        extents.sort_unstable_by_key(|pages| pages.start);
        for run in runs(extents) {
            let closed = pinned.extents.unmap(mapper, run.clone())?;
            run.filter_map(|page| self.table.entry(page).end_exposure())
                .for_each(|since| mapper.exposed(since, closed));
        }
        Ok(())
    }

    /// Ages some extents from the key `from` on, and returns where to go on.
    fn scan_some(&self, mapper: &Mapper, from: usize) -> Outcome<Option<usize>> {
        let pinned = &mut *lock(&self.pinned);
        let (mut idle, next) = (Vec::new(), from + EXTENTS_PER_TURN);
        for key in from..next {
            let Some(extent) = pinned.extents.get(key) else { continue };
            let (pages, Age { idle_scans, habit }) = (&extent.pages, &mut extent.state);
            if self.take_activity(pages) {
                (*idle_scans, habit.last_used) = (0, pinned.scan);
                continue;
            }
            *idle_scans += 1;
            if *idle_scans >> habit.returns.min(MOST_DOUBLINGS) > 0
                && try_unpin(self.table.states(pages))
            {
                // An extent that was pinned ahead in vain is past due, and so not expected again.
                let due = (habit.last_used + habit.period).saturating_sub(2);
                if habit.returns >= RETURNS_TO_PREDICT && due > pinned.scan {
                    pinned.expected.insert((due, pages.start), pages.end);
                }
                pinned.habits.insert(pages.start, *habit);
                idle.push(pages.clone());
            }
        }
        self.unmap(pinned, mapper, idle)?;
        Ok((next < pinned.extents.key_limit()).then_some(next))
    }

    /// Pins one run of neighbours that are due. False if there is none, or no room.
    fn pin_ahead(&self, mapper: &Mapper) -> Outcome<bool> {
        let pinned = &mut *lock(&self.pinned);
        let Some(first) =
            pinned.expected.first_entry().filter(|first| first.key().0 <= pinned.scan)
        else {
            return Ok(false);
        };
        let ((due, start), mut end) = first.remove_entry();
        while let Some(&further) = pinned.expected.get(&(due, end))
            && further - start <= self.longest_run
        {
            pinned.expected.remove(&(due, end));
            end = further;
        }
        match self.pin(pinned, mapper, &(start..end)) {
            Err(MapFailure::Full(_)) => {
                pinned.expected.clear();
                Ok(false)
            }
            result => result.map(|_| true),
        }
    }
}

impl Strategy for Tracked {
    fn window(&self) -> usize {
        self.pages
    }

    fn acquire(&self, mapper: &Mapper, request: &Request) -> Outcome<Placement> {
        let (pages, first) = (&request.pages, self.table.entry(request.pages.start));
        let is_pinned = first.state.enter();
        let reused = is_pinned && pages.len() == 1 || self.enter_rest(mapper, pages, is_pinned)?;
        Ok(Placement { at: pages.start, reused, open_since: first.end_exposure() })
    }

    fn release(&self, _: &Mapper, request: &Request, _: usize) -> Outcome {
        let (pages, first) = (&request.pages, self.table.entry(request.pages.start));
        first.start_exposure();
        first.state.leave();
        self.table.states(&(pages.start + 1..pages.end)).for_each(PageState::leave);
        Ok(())
    }

    /// The clock algorithm: a page that was accessed gets a second chance.
    fn evict(&self, mapper: &Mapper) -> Outcome<bool> {
        let pinned = &mut *lock(&self.pinned);
        let keys = pinned.extents.key_limit();
        for key in (0..keys).cycle().skip(pinned.hand).take(2 * keys) {
            let Some(pages) = pinned.extents.get(key).map(|extent| extent.pages.clone()) else {
                continue;
            };
            if !self.take_activity(&pages) && try_unpin(self.table.states(&pages)) {
                pinned.hand = key + 1;
                return self.unmap(pinned, mapper, vec![pages]).map(|()| true);
            }
        }
        Ok(false)
    }

    fn tend(&self, mapper: &Mapper) -> Outcome<Option<Duration>> {
        lock(&self.pinned).scan += 1;
        let mut from = 0;
        while let Some(next) = self.scan_some(mapper, from)? {
            from = next;
        }
        while self.pin_ahead(mapper)? {}
        Ok(Some(self.interval))
    }
}
