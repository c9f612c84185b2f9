//! The pages that jobs take while they run together.

use std::collections::BTreeMap;

use nvfio_driver::PageSize;

/// Bytes, by NUMA node, page size, and the address space within which pages are shared.
#[derive(Debug, Default)]
pub struct PageDemand(BTreeMap<(Option<u32>, PageSize, usize), u64>);

impl PageDemand {
    /// Whether a job's buffers get a part of a page, and not pages of their own.
    pub fn is_shared(size: PageSize, bytes: u64) -> bool {
        size.is_gigantic() && bytes < size.bytes() as u64
    }

    /// Adds the buffers of `jobs` like jobs. Those with the same `space` may share a page.
    pub fn add_buffers(
        &mut self,
        node: Option<u32>,
        size: PageSize,
        space: usize,
        bytes: u64,
        jobs: u64,
    ) {
        let unit = if Self::is_shared(size, bytes) { 1 } else { size.bytes() as u64 };
        self.add(
            (node, size, space),
            bytes.div_ceil(unit).saturating_mul(unit).saturating_mul(jobs),
        );
    }

    /// Adds the queues of `phys`, which all share 2 MiB pages.
    pub fn add_physical_queues(&mut self, node: Option<u32>, bytes: u64) {
        self.add((node, PageSize::HUGE, 0), bytes);
    }

    fn add(&mut self, key: (Option<u32>, PageSize, usize), bytes: u64) {
        let total = self.0.entry(key).or_default();
        *total = total.saturating_add(bytes);
    }

    /// How many pages that is, by node and size.
    pub fn pages(&self) -> BTreeMap<(Option<u32>, PageSize), u64> {
        let mut pages = BTreeMap::<_, u64>::new();
        for (&(node, size, _), bytes) in &self.0 {
            *pages.entry((node, size)).or_default() += bytes.div_ceil(size.bytes() as u64);
        }
        pages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_1_gib_page_is_shared_and_only_within_an_address_space() {
        let pages = |size: PageSize, spaces: [usize; 2]| {
            let mut demand = PageDemand::default();
            spaces.into_iter().for_each(|space| demand.add_buffers(None, size, space, 4096, 3));
            demand.pages()[&(None, size)]
        };
        assert_eq!(pages(PageSize::HUGE, [0, 0]), 6);
        assert_eq!(pages(PageSize::GIGANTIC, [0, 0]), 1);
        assert_eq!(pages(PageSize::GIGANTIC, [0, 1]), 2);
    }
}
