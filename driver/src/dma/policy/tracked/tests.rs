//! The manager on a clock of the test's own.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::manager::Manager;
use super::page_table::PageTable;
use crate::dma::policy::mapper::{MapFailure, MapResult, PageMapper};
use crate::dma::policy::{BufferUsage, Protection};
use crate::dma::{Access, PageSize};
use crate::sys::clock::Moment;

/// Of one I/O.
const TIME: Duration = Duration::from_micros(50);

#[derive(Default)]
struct Counter {
    quota: usize,
    pinned: Cell<usize>,
    maps: Cell<usize>,
}

impl PageMapper for Counter {
    fn map(&self, _: usize, pages: Range<usize>, _: Access) -> MapResult {
        if self.pinned.get() + pages.len() > self.quota {
            return Err(MapFailure::Full(io::ErrorKind::QuotaExceeded.into()));
        }
        self.pinned.update(|pinned| pinned + pages.len());
        self.maps.update(|maps| maps + 1);
        Ok(())
    }

    fn unmap(&self, _: Range<usize>, pages: usize) -> MapResult<Moment> {
        self.pinned.update(|pinned| pinned - pages);
        Ok(Moment::now())
    }
}

struct Job {
    table: Arc<PageTable>,
    manager: Manager,
    counter: Counter,
    now: Duration,
    next_scan: Duration,
}

impl Job {
    fn new(pages: usize, quota: usize) -> Self {
        let (page_size, access) = (PageSize::SMALL, Access::Both);
        let usage = BufferUsage { page_size, pages, depth: 4, pages_per_io: 1, access };
        let limits = Protection { quota: Some(4096 * quota as u64), ..Protection::default() };
        let table = Arc::new(PageTable::new(pages));
        let manager = Manager::new(Arc::clone(&table), &usage, &limits);
        let counter = Counter { quota, ..Counter::default() };
        Self { table, manager, counter, now: Duration::ZERO, next_scan: Duration::ZERO }
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        while self.next_scan <= self.now {
            self.next_scan +=
                self.manager.scan(&self.counter, self.next_scan).unwrap().unwrap_or_default();
        }
    }

    /// Does an I/O on each page, and returns the pin calls for each.
    fn run(&mut self, pages: impl ExactSizeIterator<Item = usize>) -> f64 {
        let (ios, before) = (pages.len(), self.counter.maps.get());
        for pages in pages.map(|page| page..page + 1) {
            if !self.table.enter(&pages) {
                while self.manager.pin(&self.counter, &pages, self.now).is_err() {
                    assert!(self.manager.evict(&self.counter, self.now).unwrap());
                }
            }
            self.table.leave(&pages);
            self.wait(TIME);
        }
        (self.counter.maps.get() - before) as f64 / ios as f64
    }
}

#[test]
fn a_set_that_fits_settles_in_any_order_and_is_given_back_within_75_seconds() {
    let mut random = fastrand::Rng::with_seed(1);
    for pages in [128, 16 << 10, 256 << 10] {
        for order in ["sequential", "random", "zipf"] {
            let mut page = |io: usize| match order {
                "sequential" => io % pages,
                "random" => random.usize(..pages),
                // Each power of two is as likely as any other, as with a theta of 1.
                _ => {
                    let power = random.u32(..=pages.ilog2());
                    random.usize(..1 << power)
                }
            };
            let (mut job, ios) = (Job::new(pages, pages), pages.max(20_000));
            job.run((0..2 * ios).map(&mut page));
            let calls = job.run((0..ios).map(&mut page));
            assert!(calls < 0.002, "{pages} pages, {order}: {calls}");
            assert!(job.counter.pinned.get() > 0 && job.manager.evictions() == 0);
            job.wait(Duration::from_secs(75));
            assert_eq!(job.counter.pinned.get(), 0, "{pages} pages, {order}");
        }
    }
}

#[test]
fn what_is_used_once_goes_soon_and_a_lone_buffer_pins_no_neighbour() {
    let mut job = Job::new(1 << 20, 1 << 20);
    job.run((0..100_000).map(|io| io % 2 * 4096));
    assert_eq!(job.counter.pinned.get(), 2);
    job.run(8192..100_000);
    assert!(job.counter.pinned.get() < 1024, "{}", job.counter.pinned.get());
}

#[test]
fn a_cyclic_walk_over_too_many_pages_keeps_reusing_those_that_fit() {
    for quota in [256, 4096, 12288] {
        let (mut job, pages) = (Job::new(16384, quota), 16384);
        let calls: Vec<_> = (0..5).map(|_| job.run(0..pages)).collect();
        let fits = quota as f64 / pages as f64;
        assert!(1.0 - calls[4] > 0.8 * fits && job.manager.evictions() > 0, "{quota}: {calls:?}");
    }
}

#[test]
fn what_was_pinned_ahead_in_vain_gives_way_to_a_sparse_set_that_fits() {
    let mut job = Job::new(32768, 4096);
    let calls: Vec<_> = (0..6).map(|_| job.run((0..32768).step_by(16))).collect();
    assert!(calls[5] == 0.0 && job.manager.evictions() == 0, "{calls:?}");
}
