//! The CPUs and memory that a guest needs for some cells.

use std::collections::{BTreeMap, BTreeSet};

use nvfio_guest::Guest;
use nvfio_report::Assign;

use super::host_pages::host_page_size;
use crate::fio::invocation::Invocation;

/// For the guest's kernel, fio, and the files that it reads.
const WORKING_MEMORY: u64 = 448 << 20;
const MEMORY_STEP: u64 = 256 << 20;

#[derive(Clone, Default)]
pub(super) struct Resources {
    /// The host's CPUs that the guest's threads are to run on.
    pub(super) cpus: BTreeSet<usize>,
    pub(super) memory: u64,
    /// By target: the CPU on which the host of a lent drive polls.
    pub(super) sidecores: BTreeMap<usize, usize>,
}

impl Resources {
    /// Where they want different sidecores, the last one's count.
    pub(super) fn of<'a>(invocations: impl IntoIterator<Item = &'a Invocation>) -> Self {
        invocations.into_iter().fold(Self::default(), Self::with)
    }

    pub(super) fn with(mut self, invocation: &Invocation) -> Self {
        if !invocation.cell.assign.is_guest() {
            return self;
        }
        for placed in &invocation.sections {
            self.cpus.extend(&placed.cpus);
            match placed.sidecore {
                Some(cpu) if invocation.cell.assign == Assign::Lent => {
                    self.sidecores.extend(placed.targets.iter().map(|&target| (target, cpu)));
                }
                cpu => self.cpus.extend(cpu),
            }
        }
        let pages = invocation.pages().into_iter();
        // The guest of a cell on gigantic pages has those on top: see `memory_for`.
        let pages = pages.filter(|((_, size), _)| !size.is_gigantic());
        let buffers = pages.map(|((_, size), count)| count.saturating_mul(size.bytes() as u64));
        let kernels =
            invocation.sections.iter().filter(|_| invocation.cell.mode.is_kernel()).map(|it| {
                it.workload
                    .largest_io
                    .saturating_mul(u64::from(it.job.iodepth) * u64::from(it.job.numjobs))
            });
        let buffers = buffers.chain(kernels).fold(0, u64::saturating_add);
        // A quarter more, since hugepages are reserved from memory that is in use.
        let needed = WORKING_MEMORY.saturating_add(buffers).saturating_add(buffers / 4);
        self.memory = self.memory.max(needed.div_ceil(MEMORY_STEP).saturating_mul(MEMORY_STEP));
        self
    }

    /// The memory of the guest for `run`, which is whole pages of its host.
    pub(super) fn memory_for(&self, run: &Invocation) -> u64 {
        let (hugepages_1g, page) = (gigantic_pages(run), host_page_size(&run.cell).bytes() as u64);
        let least = Guest { hugepages_1g, hugepages_2m: 0, ..Guest::default() }.least_memory();
        let own = if hugepages_1g > 0 {
            least.max(self.memory + (u64::from(hugepages_1g) << 30))
        } else {
            self.memory
        };
        own.div_ceil(page).saturating_mul(page)
    }

    pub(super) fn holds(&self, other: &Self) -> bool {
        self.cpus.is_superset(&other.cpus)
            && self.memory >= other.memory
            && other.sidecores.iter().all(|(target, cpu)| self.sidecores.get(target) == Some(cpu))
    }
}

/// How many its guest must reserve as it boots.
pub(super) fn gigantic_pages(run: &Invocation) -> u32 {
    let pages = run.pages().into_iter().filter(|((_, size), _)| size.is_gigantic());
    pages.map(|(_, count)| count).sum::<u64>().try_into().unwrap_or(u32::MAX)
}

/// The largest guest for any of `invocations`: of those on gigantic pages, and of the others. 0
/// where there is none. `chosen` is the user's size.
pub(in crate::executor) fn guest_memory(
    invocations: &[Invocation],
    chosen: Option<u64>,
) -> [u64; 2] {
    let mut resources = Resources::of(invocations);
    resources.memory = chosen.unwrap_or(resources.memory);
    [true, false].map(|is_gigantic| {
        let runs = invocations.iter().filter(|run| {
            run.cell.assign.is_guest() && host_page_size(&run.cell).is_gigantic() == is_gigantic
        });
        runs.map(|run| resources.memory_for(run)).max().unwrap_or(0)
    })
}
