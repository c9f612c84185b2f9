//! A fully associative IOTLB of known size: ground truth for the probe that estimates one.

use std::time::{Duration, Instant};

use lru::LruCache;

use super::iommu::MappedPage;

/// What moving a page's data takes. Longer than the copy, so that the CPU's own caches and TLB do
/// not pass for an IOTLB.
const HIT_TIME: Duration = Duration::from_micros(1);

pub(super) struct Iotlb {
    /// Those of a mapping that has gone never hit again, and age out.
    pages: LruCache<MappedPage, ()>,
    entries: usize,
    miss_cost: Duration,
    miss_time: Duration,
}

impl Iotlb {
    pub(super) fn new(entries: usize, miss_cost: Duration) -> Self {
        Self { pages: LruCache::unbounded(), entries, miss_cost, miss_time: Duration::ZERO }
    }

    /// Does `dma`, which gives the page that it touched, and takes the time of a hit or a miss.
    pub(super) fn timed(&mut self, dma: impl FnOnce() -> Option<MappedPage>) -> Option<()> {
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

    fn look_up(&mut self, page: MappedPage) -> bool {
        let was_cached = self.pages.put(page, ()).is_some();
        if self.pages.len() > self.entries {
            self.pages.pop_lru();
        }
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
            let mut lap = |serial| {
                (0..pages).filter(|&number| iotlb.look_up(MappedPage { serial, number })).count()
            };
            assert_eq!([lap(0), lap(0), lap(1)], [0, hits, 0]);
        }
    }
}
