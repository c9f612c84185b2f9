//! Whether the memory is there for jobs that run together, and on which pages.

use std::collections::BTreeMap;

use nvfio_driver::dma::{check_hugepages, check_memlock};
use nvfio_driver::{ControllerOptions, Mode, PageSize, Policy};
use nvfio_interface::PageDemand;

use crate::job::Job;
use crate::refusal::Refusal;

/// The least that a queue pair pins. The suggested limit leaves room for more.
const QUEUE_BYTES: u64 = 32 << 10;

pub(crate) struct Demand<'a> {
    pub(crate) job: &'a Job,
    /// `None` for the simulator.
    pub(crate) mode: Option<Mode>,
    /// Its drives are lent by a host, which allows `phys` every policy and ordinary pages.
    pub(crate) is_lent: bool,
    pub(crate) node: Option<u32>,
    pub(crate) files: usize,
    /// The same for the jobs of one address space.
    pub(crate) space: usize,
    /// How many that space has.
    pub(crate) drives: usize,
}

impl Demand<'_> {
    fn page_size(&self, preferred: PageSize) -> PageSize {
        let is_static = self.job.options.protection.policy == Policy::Static;
        self.job.options.page_size.unwrap_or(match self.mode {
            Some(Mode::Phys) if is_static || !self.is_lent => PageSize::HUGE,
            Some(_) if is_static => preferred,
            _ => PageSize::base(),
        })
    }
}

/// Each job's page size. `auto` is hugepages if there are enough for all the jobs, or else ordinary
/// ones for all, so that equal jobs never differ.
pub(crate) fn page_sizes(demands: &[Demand<'_>]) -> Result<Vec<PageSize>, Refusal> {
    let attempt = |preferred| {
        let sizes: Vec<_> = demands.iter().map(|demand| demand.page_size(preferred)).collect();
        check(demands, &sizes, 0).map(|()| sizes)
    };
    attempt(PageSize::levels()[1]).or_else(|_| attempt(PageSize::base()))
}

/// The pages of the host memory buffers in a space: the largest that its jobs have, since smaller
/// ones would miss the IOTLB under their label.
pub(crate) fn host_memory_page_size(
    demands: &[Demand<'_>],
    sizes: &[PageSize],
    space: usize,
) -> PageSize {
    let own = demands.iter().zip(sizes).filter(|(demand, _)| demand.space == space);
    own.map(|(_, &size)| size).max().unwrap_or_else(PageSize::base)
}

/// The most that each drive can have as its host memory buffer, beside the jobs' own memory.
pub(crate) fn spare_memory(demands: &[Demand<'_>], sizes: &[PageSize]) -> usize {
    let most = ControllerOptions::default().host_memory_limit;
    let mut limits =
        std::iter::successors(Some(most), |&limit| (limit > 2 << 20).then_some(limit / 2));
    limits.find(|limit| check(demands, sizes, *limit as u64).is_ok()).unwrap_or(0)
}

fn check(demands: &[Demand<'_>], sizes: &[PageSize], host_memory: u64) -> Result<(), Refusal> {
    let (mut hugepages, mut shared_pages) = (PageDemand::default(), PageDemand::default());
    let mut pinned = 0u64;
    let spaces = BTreeMap::from_iter(demands.iter().map(|demand| (demand.space, demand)));
    for &Demand { mode, node, space, drives, .. } in spaces.into_values() {
        let (size, drives) = (host_memory_page_size(demands, sizes, space), drives as u64);
        match mode {
            None => continue,
            Some(Mode::Phys) => hugepages.add_physical_queues(node, host_memory * drives),
            Some(_) if size.is_huge() => {
                hugepages.add_buffers(node, size, space + 1, host_memory, drives)
            }
            Some(_) => {}
        }
        pinned += host_memory * drives;
    }
    for (&Demand { job, mode, is_lent, node, files, space, .. }, &size) in demands.iter().zip(sizes)
    {
        let options = job.queue_options(size).map_err(job.blame())?;
        options.check(mode.filter(|_| !is_lent)).map_err(job.blame())?;
        let Some(mode) = mode else { continue };
        let (bytes, queues) = (options.memory_with(0) as u64, QUEUE_BYTES * files as u64);
        // Without an IOMMU, all memory is one address space.
        let space = if mode == Mode::Phys { 0 } else { space + 1 };
        if is_lent {
            // All of it lies in hugepages, with one more for each mailbox and tracking table.
            let huge = PageSize::HUGE;
            hugepages.add_buffers(node, huge, space, bytes + (2 * files * huge.bytes()) as u64, 1);
        } else if size.is_huge() {
            hugepages.add_buffers(node, size, space, bytes, 1);
        }
        if mode == Mode::Phys {
            hugepages.add_physical_queues(node, queues);
        }
        if PageDemand::is_shared(size, bytes) {
            shared_pages.add_buffers(node, size, space, bytes, 1);
        } else {
            pinned = pinned.saturating_add(options.pinned_bytes());
        }
        pinned = pinned.saturating_add(queues);
    }
    for ((node, size), pages) in hugepages.pages() {
        check_hugepages(size, node, pages).map_err(demands[0].job.blame())?;
    }
    let shared: u64 =
        shared_pages.pages().iter().map(|((_, size), pages)| pages * size.bytes() as u64).sum();
    check_memlock(pinned.saturating_add(shared)).map_err(demands[0].job.blame())
}
