//! A fully associative IOTLB of known size: ground truth for the probe that estimates one.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// What moving a page's data takes. Longer than the copy, so that the CPU's own caches and TLB do
/// not pass for an IOTLB.
const HIT_TIME: Duration = Duration::from_micros(1);

pub(super) struct Iotlb {
    /// Page addresses, most recently used first.
    pages: VecDeque<u64>,
    entries: usize,
    miss_cost: Duration,
    miss_time: Duration,
}

impl Iotlb {
    pub(super) fn new(entries: usize, miss_cost: Duration) -> Self {
        Self { pages: VecDeque::new(), entries, miss_cost, miss_time: Duration::ZERO }
    }

    /// Does `dma`, which gives the page that it touched, and takes the time of a hit or a miss.
    pub(super) fn timed(&mut self, dma: impl FnOnce() -> Option<u64>) -> Option<()> {
        let began = Instant::now();
        let page = dma()?;
        let is_miss = self.entries > 0 && !self.look_up(page);
        let cost = if is_miss { self.miss_cost } else { Duration::ZERO };
        self.miss_time = self.miss_time.saturating_add(cost);
        while began.elapsed() < HIT_TIME.saturating_add(cost) {}
        Some(())
    }

    /// What the misses since the last call took.
    pub(super) fn take_miss_time(&mut self) -> Duration {
        std::mem::take(&mut self.miss_time)
    }

    fn look_up(&mut self, page: u64) -> bool {
        if self.pages.front() == Some(&page) {
            return true;
        }
        // From the back, where a walk over the pages in turn finds each one at once.
        let place = self.pages.iter().rposition(|&cached| cached == page);
        let was_cached = place.and_then(|place| self.pages.remove(place)).is_some();
        self.pages.push_front(page);
        self.pages.truncate(self.entries);
        was_cached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_hits_always_or_never() {
        for (pages, hits) in [(64, 64), (65, 0)] {
            let mut iotlb = Iotlb::new(64, Duration::ZERO);
            let mut lap = || (0..pages).filter(|&page| iotlb.look_up(page)).count();
            assert_eq!((lap(), lap()), (0, hits));
        }
    }
}
