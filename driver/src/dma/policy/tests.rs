//! Every policy against a recording address space.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use nvfio_util::wait_for;
use proptest::prelude::*;

use super::{BufferUsage, Protection, StreamingBuffers, streaming_buffers};
use crate::dma::{Access, AddressSpace, Iova, PageSize, Policy};
use crate::sim::iommu::SimulatedIommu;
use crate::spec::PAGE;

const DEPTH: usize = 4;
const BUFFERS: usize = 24;
const FOREVER: Duration = Duration::from_secs(3600);

struct RecordedSpace {
    recorder: Arc<SimulatedIommu>,
    space: AddressSpace,
}

impl RecordedSpace {
    fn new(most_mappings: usize) -> Self {
        let recorder = Arc::new(SimulatedIommu::with_limit(most_mappings));
        Self { space: AddressSpace::behind(recorder.as_backend()), recorder }
    }

    fn buffers(&self, page_size: PageSize, protection: Protection) -> Box<dyn StreamingBuffers> {
        let pools = super::PoolLayout::new(&usage(page_size), page_size);
        streaming_buffers(&self.space, usage(page_size), pools, &protection).unwrap().unwrap()
    }

    /// Whether the device finds `bytes` of the buffers' memory at `iova`.
    fn reaches(
        &self,
        buffers: &dyn StreamingBuffers,
        iova: Iova,
        bytes: &Range<usize>,
        is_write: bool,
    ) -> bool {
        // No buffer here has more than three pages.
        [0, bytes.len() / 2, bytes.len() - 1].into_iter().all(|offset| {
            let found = self.recorder.translate((iova + offset).0, 1, is_write, |host, _| host);
            found == Some(buffers.start().as_ptr().wrapping_add(bytes.start + offset))
        })
    }
}

/// Buffers of up to three 4 KiB pages, or of three quarters of a 2 MiB page.
fn stride(page_size: PageSize) -> usize {
    if page_size == PageSize::SMALL { 3 * PAGE } else { page_size.bytes() / 4 * 3 }
}

fn usage(page_size: PageSize) -> BufferUsage {
    let pages = (BUFFERS * stride(page_size)).div_ceil(page_size.bytes());
    let pages_per_io = if page_size == PageSize::SMALL { 3 } else { 2 };
    BufferUsage { page_size, pages, depth: DEPTH, pages_per_io, access: Access::Both }
}

fn with(policy: Policy, age: Duration) -> Protection {
    Protection { policy, age, ..Protection::default() }
}

proptest! {
    #![proptest_config(crate::seeded(24))]

    #[test]
    fn no_page_in_use_is_unmapped_and_nothing_leaks(
        page_size in prop_oneof![Just(PageSize::SMALL), Just(PageSize::HUGE)],
        count in 1..12usize,
        age in prop_oneof![Just(Duration::ZERO), Just(Duration::from_micros(300)), Just(FOREVER)],
        has_quota: bool,
        most_mappings in prop_oneof![Just(3 * DEPTH), Just(65535)],
        steps in prop::collection::vec((0..DEPTH, 0..BUFFERS, 1..=3usize, any::<bool>()), 300),
    ) {
        // The other two make no calls while I/O runs.
        for &policy in Policy::ALL.iter().filter(|it| !matches!(it, Policy::Static | Policy::Copy)) {
            let recorded = RecordedSpace::new(most_mappings);
            let quota = has_quota.then(|| usage(page_size).bytes_in_flight());
            let mut buffers = recorded.buffers(page_size, Protection { count, quota, ..with(policy, age) });
            let mut in_flight: [Option<(Iova, Range<usize>, bool)>; DEPTH] = Default::default();
            for &(tag, buffer, thirds, is_write) in &steps {
                let start = buffer * stride(page_size);
                if in_flight[tag].take().is_some() {
                    buffers.release(tag).unwrap();
                } else if in_flight.iter().flatten().all(|io| io.1.start != start) {
                    let bytes = start..start + thirds * stride(page_size) / 3;
                    let access = if is_write { Access::DeviceWrites } else { Access::DeviceReads };
                    in_flight[tag] = Some((buffers.acquire(tag, bytes.clone(), access).unwrap(), bytes, is_write));
                }
                for (iova, bytes, is_write) in in_flight.iter().flatten() {
                    prop_assert!(recorded.reaches(&*buffers, *iova, bytes, *is_write), "{}", policy);
                }
                prop_assert!(recorded.recorder.mapped_bytes() <= quota.unwrap_or(u64::MAX), "{}", policy);
            }
            (0..DEPTH).for_each(|tag| buffers.release(tag).unwrap());
            let statistics = buffers.finish().unwrap();
            prop_assert!(statistics.maps > 0 && statistics.unmaps > 0);
            prop_assert_eq!(recorded.recorder.mapped_bytes(), 0, "{}", policy);
        }
    }
}

#[test]
fn only_the_policies_that_say_so_leave_a_finished_buffer_open() {
    use Policy::*;
    for (policy, stays_open) in
        [(Strict, false), (Shared, false), (Deferred, true), (Optimistic, true), (Tracked, true)]
    {
        let recorded = RecordedSpace::new(100);
        let mut buffers = recorded.buffers(PageSize::SMALL, with(policy, FOREVER));
        let iova = buffers.acquire(0, 0..PAGE, Access::DeviceWrites).unwrap();
        buffers.release(0).unwrap();
        assert_eq!(recorded.reaches(&*buffers, iova, &(0..PAGE), true), stays_open, "{policy}");
    }
}

#[test]
fn an_idle_job_loses_its_mappings_to_the_age_limit() {
    for policy in [Policy::Deferred, Policy::Async, Policy::Optimistic, Policy::Tracked] {
        let recorded = RecordedSpace::new(100);
        let mut buffers = recorded.buffers(PageSize::SMALL, with(policy, Duration::from_millis(5)));
        buffers.acquire(0, 0..PAGE, Access::DeviceWrites).unwrap();
        buffers.release(0).unwrap();
        let is_closed = || (recorded.recorder.mapped_bytes() == 0).then_some(());
        assert!(wait_for(Duration::from_secs(20), is_closed).is_some(), "{policy}");
        assert!(buffers.finish().unwrap().longest_exposure > Some(Duration::ZERO), "{policy}");
    }
}

#[test]
fn the_wait_for_a_buffers_next_io_counts_as_exposure() {
    const WAIT: Duration = Duration::from_millis(30);
    for policy in [Policy::Optimistic, Policy::Tracked] {
        let recorded = RecordedSpace::new(100);
        let mut buffers = recorded.buffers(PageSize::SMALL, with(policy, FOREVER));
        for wait in [Duration::ZERO, WAIT] {
            std::thread::sleep(wait);
            buffers.acquire(0, 0..2 * PAGE, Access::Both).unwrap();
            buffers.release(0).unwrap();
        }
        let statistics = buffers.finish().unwrap();
        assert_eq!((statistics.maps, statistics.reuse_rate), (1, 0.5), "{policy}");
        assert!(statistics.longest_exposure >= Some(WAIT), "{policy}");
        assert!(statistics.mean_exposure >= Some(WAIT / 2), "{policy}");
    }
}

#[test]
fn a_mapping_of_its_own_opens_one_direction_only() {
    for policy in [Policy::Strict, Policy::Deferred, Policy::Async] {
        let recorded = RecordedSpace::new(100);
        let mut buffers = recorded.buffers(PageSize::SMALL, with(policy, FOREVER));
        let iova = buffers.acquire(0, 0..PAGE, Access::DeviceReads).unwrap();
        assert!(recorded.reaches(&*buffers, iova, &(0..PAGE), false));
        assert!(!recorded.reaches(&*buffers, iova, &(0..PAGE), true), "{policy}");
    }
}

#[test]
fn at_the_kernels_limit_a_neighbours_idle_mapping_is_evicted() {
    let recorded = RecordedSpace::new(2);
    let mut hoarder = recorded.buffers(PageSize::SMALL, with(Policy::Optimistic, FOREVER));
    for page in 0..2 {
        hoarder.acquire(0, page * PAGE..(page + 1) * PAGE, Access::Both).unwrap();
        hoarder.release(0).unwrap();
    }
    let mut newcomer = recorded.buffers(PageSize::SMALL, with(Policy::Strict, FOREVER));
    let iova = newcomer.acquire(0, 0..PAGE, Access::Both).unwrap();
    assert!(recorded.reaches(&*newcomer, iova, &(0..PAGE), true));
}

#[test]
fn optimistic_keeps_what_fits_of_a_cyclic_walk_and_follows_a_set_that_moves() {
    let recorded = RecordedSpace::new(100);
    let protection = Protection { count: 8, ..with(Policy::Optimistic, FOREVER) };
    let outcome = |pages: &[usize]| {
        let mut buffers = recorded.buffers(PageSize::SMALL, protection);
        for page in pages {
            buffers.acquire(0, page * PAGE..(page + 1) * PAGE, Access::Both).unwrap();
            buffers.release(0).unwrap();
        }
        let statistics = buffers.finish().unwrap();
        (statistics.maps, statistics.evictions > 0)
    };
    let laps = |pages: Range<usize>, count| Vec::from_iter(pages).repeat(count);
    assert_eq!(outcome(&laps(0..8, 10)), (8, false));
    assert_eq!(outcome(&laps(0..32, 10)), (32 + 9 * 24, true));
    assert!(outcome(&[laps(0..8, 100), laps(8..16, 100)].concat()).0 <= 8 + 3 * 8);
}
