//! A fully associative IOTLB of known size: ground truth for the probe that estimates one.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

pub(super) struct Iotlb {
    /// Page addresses, most recently used first.
    pages: VecDeque<u64>,
    entries: usize,
    miss_cost: Duration,
}

impl Iotlb {
    pub(super) fn new(entries: usize, miss_cost: Duration) -> Self {
        Self { pages: VecDeque::new(), entries, miss_cost }
    }

    /// Takes the miss cost, counted from the start of the search, if `page` is not cached.
    pub(super) fn touch(&mut self, page: u64) {
        if self.entries > 0 {
            let began = Instant::now();
            if !self.look_up(page) {
                while began.elapsed() < self.miss_cost {}
            }
        }
    }

    fn look_up(&mut self, page: u64) -> bool {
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
