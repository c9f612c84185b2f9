//! A fully associative IOTLB for each page size: ground truth for the probe that estimates them.

use std::time::Duration;

use lru::LruCache;

use super::SimulatorOptions;
use super::iommu::MappedPage;

const DEFAULT_MISS_COST: Duration = Duration::from_micros(1);

pub(super) struct Iotlb {
    /// For small, huge and gigantic pages. Those of a mapping that has gone never hit again, and
    /// age out.
    pages: [LruCache<MappedPage, ()>; 3],
    entries: [usize; 3],
    miss_cost: Duration,
}

impl Iotlb {
    pub(super) fn new(options: &SimulatorOptions) -> Self {
        let hardware = options.profile.map(|profile| profile.hardware());
        let entries = options.iotlb_entries.map(|entries| [entries; 3]);
        let miss_cost = options.iotlb_miss_cost.or(hardware.map(|it| it.miss_cost));
        Self {
            pages: std::array::from_fn(|_| LruCache::unbounded()),
            entries: entries.or(hardware.map(|it| it.iotlb_entries)).unwrap_or_default(),
            miss_cost: miss_cost.unwrap_or(DEFAULT_MISS_COST),
        }
    }

    /// The time that translating `page` adds to a command.
    pub(super) fn look_up(&mut self, page: MappedPage) -> Duration {
        let level = usize::from(page.size.is_huge()) + usize::from(page.size.is_gigantic());
        let (pages, entries) = (&mut self.pages[level], self.entries[level]);
        if entries == 0 || pages.put(page, ()).is_some() {
            return Duration::ZERO;
        }
        if pages.len() > entries {
            pages.pop_lru();
        }
        self.miss_cost
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PageSize;
    use crate::sim::Profile;

    #[test]
    fn a_walk_hits_always_or_never_by_the_entries_for_its_page_size() {
        let epyc = SimulatorOptions { profile: Some(Profile::Epyc), ..Default::default() };
        let smaller = SimulatorOptions { iotlb_entries: Some(8), ..epyc.clone() };
        for (options, size, entries) in [
            (&epyc, PageSize::SMALL, 256),
            (&epyc, PageSize::HUGE, 64),
            (&epyc, PageSize::GIGANTIC, 32),
            (&smaller, PageSize::HUGE, 8),
        ] {
            for (pages, hits) in [(entries, entries), (entries + 1, 0)] {
                let mut iotlb = Iotlb::new(options);
                let mut lap = |serial| {
                    let page = |number| MappedPage { serial, number, size };
                    (0..pages).filter(|&it| iotlb.look_up(page(it)).is_zero()).count() as u64
                };
                assert_eq!([lap(0), lap(0), lap(1)], [0, hits, 0]);
            }
        }
    }
}
