//! Whether the memory is there for jobs that run together, and on which pages.

use std::collections::BTreeMap;

use nvfio_driver::dma::{check_hugepages, check_memlock};
use nvfio_driver::{Mode, PageSize, Policy};

use crate::Refusal;
use crate::job::Job;

/// The least that a queue pair pins. The suggested limit leaves room for more.
const QUEUE_BYTES: u64 = 32 << 10;

pub(crate) struct Demand<'a> {
    pub(crate) job: &'a Job,
    /// `None` for the simulator.
    pub(crate) mode: Option<Mode>,
    pub(crate) node: Option<u32>,
    pub(crate) files: usize,
}

impl Demand<'_> {
    fn page_size(&self, preferred: PageSize) -> PageSize {
        let is_static = self.job.settings.protection.policy == Policy::Static;
        self.job.settings.page_size.unwrap_or(match self.mode {
            Some(Mode::Phys) => PageSize::Huge,
            Some(_) if is_static => preferred,
            _ => PageSize::Small,
        })
    }
}

/// Each job's page size. `auto` is 2 MiB if there is enough for all the jobs, or else 4 KiB for
/// all, so that equal jobs never differ.
pub(crate) fn page_sizes(demands: &[Demand<'_>]) -> Result<Vec<PageSize>, Refusal> {
    let attempt = |preferred| {
        let sizes: Vec<_> = demands.iter().map(|demand| demand.page_size(preferred)).collect();
        check(demands, &sizes).map(|()| sizes)
    };
    attempt(PageSize::Huge).or_else(|_| attempt(PageSize::Small))
}

fn check(demands: &[Demand<'_>], sizes: &[PageSize]) -> Result<(), Refusal> {
    let mut huge_bytes = BTreeMap::<_, u64>::new();
    let mut add = |size, node, bytes| {
        let total = huge_bytes.entry((size, node)).or_default();
        *total = total.saturating_add(bytes);
    };
    let (mut pinned, mut shared_pinned) = (0u64, 0u64);
    for (demand, &size) in demands.iter().zip(sizes) {
        let options = demand.job.queue_options(size).map_err(demand.job.blame())?;
        options.check(demand.mode).map_err(demand.job.blame())?;
        let Some(mode) = demand.mode else { continue };
        let (page, bytes) = (size.bytes() as u64, options.buffer_size as u64);
        let is_shared = size == PageSize::Gigantic && bytes < page;
        if size != PageSize::Small {
            add(
                size,
                demand.node,
                if is_shared { bytes } else { bytes.div_ceil(page).saturating_mul(page) },
            );
        }
        let queues = QUEUE_BYTES * demand.files as u64;
        if mode == Mode::Phys {
            add(PageSize::Huge, demand.node, queues);
        }
        let total = if is_shared { &mut shared_pinned } else { &mut pinned };
        *total = total.saturating_add(if is_shared { bytes } else { options.pinned_bytes() });
        pinned = pinned.saturating_add(queues);
    }
    for ((size, node), bytes) in huge_bytes {
        check_hugepages(size, node, bytes.div_ceil(size.bytes() as u64))
            .map_err(demands[0].job.blame())?;
    }
    let pinned =
        pinned.saturating_add(shared_pinned.next_multiple_of(PageSize::Gigantic.bytes() as u64));
    check_memlock(pinned).map_err(demands[0].job.blame())
}
