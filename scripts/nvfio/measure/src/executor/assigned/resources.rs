//! The CPUs and memory that a guest needs for some cells.

use std::collections::{BTreeMap, BTreeSet};

use nvfio_report::Assign;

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

    pub(super) fn holds(&self, other: &Self) -> bool {
        self.cpus.is_superset(&other.cpus)
            && self.memory >= other.memory
            && other.sidecores.iter().all(|(target, cpu)| self.sidecores.get(target) == Some(cpu))
    }
}

/// The least that a guest for all of `invocations` has. 0 if none runs in one.
pub(in crate::executor) fn guest_memory(invocations: &[Invocation]) -> u64 {
    Resources::of(invocations).memory
}
