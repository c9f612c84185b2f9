//! What real drives ask for, and QEMU's does not.

use std::sync::Arc;
use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::tests::{finish, io, on_both, one, open};
use super::{IoQueue, Operation, QueueOptions};
use crate::pci::PciId;
use crate::sim::iommu::SimulatedIommu;
use crate::sim::{Fault, Simulator, SimulatorOptions};
use crate::spec::registers::version;
use crate::{ControllerOptions, Health, IoError, PageSize, Policy, RawCommand, SglOptions};

fn noise(len: usize) -> Vec<u8> {
    let mut data = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut data);
    data
}

/// Writes `len` bytes at `offset` from `shift` in the buffer, and returns whether they read back.
fn reads_back(queue: &mut IoQueue, shift: usize, offset: u64, len: usize) -> bool {
    let (data, mut read) = (noise(len), vec![0; len]);
    queue.place_buffer(0, shift).unwrap();
    queue.copy_to_buffer(0, &data);
    one(queue, io(Operation::Write, offset, len)).unwrap();
    queue.copy_to_buffer(0, &read);
    one(queue, io(Operation::Read, offset, len)).unwrap();
    queue.copy_from_buffer(0, &mut read);
    read == data
}

proptest! {
    #![proptest_config(crate::seeded(192))]

    #[test]
    fn no_command_crosses_a_boundary_and_none_is_split_without_need(
        (boundary, is_late) in ((0..=9).prop_map(|shift| 1u16 << shift), any::<bool>()),
        policy in prop::sample::select(&[Policy::Static, Policy::Strict]),
        shift in prop_oneof![Just(0), (0..1024usize).prop_map(|dwords| 4 * dwords)],
        first in prop_oneof![0..600u64, Just(256)],
        blocks in prop_oneof![1..=17usize, 1..=1200usize, Just(8), Just(256)],
    ) {
        let len = blocks * 512;
        let mut options = QueueOptions::new(1, len);
        (options.buffer_size, options.protection.policy) = (len + 4096, policy);
        let mut queue = open(&SimulatorOptions { boundary, is_late, ..Default::default() }, &options).unwrap();
        prop_assert!(reads_back(&mut queue, shift, first * 512, len));
        let stripes = (first + blocks as u64).div_ceil(boundary.into()) - first / u64::from(boundary);
        prop_assert_eq!(queue.close().unwrap().namespaces[0].commands, 2 * stripes);
    }
}

#[test]
fn an_interrupted_command_of_any_kind_is_sent_again_after_the_drives_delay() {
    on_both(|drive| {
        // The write has three pieces, as has the read. A trim and a flush follow.
        for (command, policy) in (1..=8).zip([Policy::Static, Policy::Strict].into_iter().cycle()) {
            let drive = SimulatorOptions {
                fault: Some(Fault::Interrupted(command)),
                mdts: 2,
                ..drive.clone()
            };
            let mut options = QueueOptions::new(2, 40 << 10);
            options.protection.policy = policy;
            let (mut queue, began) = (open(&drive, &options).unwrap(), Instant::now());
            assert!(reads_back(&mut queue, 516, 512, 40 << 10), "{command}");
            for step in [
                io(Operation::Trim, 512, 512),
                io(Operation::Flush, 0, 0),
                io(Operation::Read, 512, 512),
            ] {
                one(&mut queue, step).unwrap();
            }
            let mut trimmed = [1; 512];
            queue.copy_from_buffer(0, &mut trimmed);
            assert!(
                trimmed == [0; 512] && began.elapsed() >= Duration::from_millis(100),
                "{command}"
            );
            assert_eq!(queue.close().unwrap().namespaces[0].retries, 1, "{command}");
        }
    });
}

#[test]
fn retries_end_after_five_or_at_the_deadline_and_only_where_the_status_allows_them() {
    on_both(|drive| {
        let [long, short] = [30_000, 50].map(Duration::from_millis);
        for (fault, timeout, retries) in [
            (Fault::Failing(1), long, 5),
            (Fault::Interrupted(1), short, 0),
            (Fault::MediaError(1), long, 0),
        ] {
            let options = QueueOptions { timeout, ..QueueOptions::new(1, 4096) };
            let mut queue =
                open(&SimulatorOptions { fault: Some(fault), ..drive.clone() }, &options).unwrap();
            let fate = one(&mut queue, io(Operation::Read, 0, 4096));
            assert!(matches!(fate, Err(IoError::Status(_))), "{fault:?}: {fate:?}");
            assert_eq!(queue.close().unwrap().namespaces[0].retries, retries, "{fault:?}");
        }
    });
}

#[test]
fn a_namespace_that_is_not_ready_is_waited_for_and_a_stuck_controller_is_reset() {
    for fault in [Fault::NotReady(300), Fault::StuckReset] {
        let drive = SimulatorOptions { fault: Some(fault), ..Default::default() };
        let mut queue = open(&drive, &QueueOptions::new(1, 4096)).unwrap();
        assert!(reads_back(&mut queue, 0, 0, 4096), "{fault:?}");
        assert_eq!(queue.close().unwrap().namespaces[0].retries, 0, "{fault:?}");
    }
}

#[test]
fn a_drive_gets_host_memory_up_to_the_limit_and_gives_it_back_before_it_shuts_down() {
    const MIB: u32 = 256;
    for (preferred, given) in
        [(0, 0), (5 * MIB + 1, 5 * MIB + 1), (200 * MIB, 128 * MIB), (600 * MIB, 0)]
    {
        let (simulator, drive) = (
            Simulator::default(),
            SimulatorOptions { host_memory: preferred, ..Default::default() },
        );
        let open = || {
            let controller = simulator.attach(&drive).unwrap();
            assert_eq!(
                controller.host_memory(),
                [preferred, given].map(|pages| u64::from(pages) * 4096)
            );
            IoQueue::open(&[controller.namespace(None).unwrap()], &QueueOptions::new(1, 4096))
                .unwrap()
        };
        assert!(reads_back(&mut open(), 0, 0, 4096));
        let (mut queue, mut data) = (open(), vec![0; 4096]);
        queue.submit(0, io(Operation::Read, 0, 4096)).unwrap();
        finish(&mut queue, 1).remove(0).unwrap();
        queue.copy_from_buffer(0, &mut data);
        assert!(data == noise(4096), "the drive lost its tables at the shutdown");
    }
}

#[test]
fn the_condition_tells_of_each_run_by_itself_once_its_queues_are_closed() {
    for (fault, warning) in
        [(Fault::Hot(1), "throttled"), (Fault::MediaError(1), "media errors rose by 1")]
    {
        let drive = SimulatorOptions { fault: Some(fault), ..Default::default() };
        let controller = Simulator::default().attach(&drive).unwrap();
        let mut queue =
            IoQueue::open(&[controller.namespace(None).unwrap()], &QueueOptions::new(1, 512))
                .unwrap();
        let _ = one(&mut queue, io(Operation::Read, 0, 512));
        assert_eq!(controller.condition().unwrap(), None);
        drop(queue);
        let warnings = || controller.condition().unwrap().unwrap().warnings.join(", ");
        assert!(warnings().contains(warning));
        assert_eq!(warnings(), "");
    }
}

fn drive(vendor: u16, device: u16) -> SimulatorOptions {
    SimulatorOptions { id: PciId { vendor, device }, ..Default::default() }
}

#[test]
fn a_drive_that_is_silent_after_its_reset_is_waited_for_and_not_written_to() {
    let drive = SimulatorOptions { fault: Some(Fault::SlowReset(1500)), ..Default::default() };
    assert!(reads_back(&mut open(&drive, &QueueOptions::new(1, 4096)).unwrap(), 0, 0, 4096));
}

#[test]
fn a_queue_has_the_entries_that_its_drive_is_fast_with_or_fails_to_report() {
    let entries =
        |drive| Some(open(&drive, &QueueOptions::new(4, 4096)).ok()?.pairs[0].size.entries);
    assert_eq!(entries(drive(0x8086, 0xf1a8)), Some(256));
    assert_eq!(entries(drive(0x8086, 0x0b60)), Some(1024));
    assert_eq!(
        entries(SimulatorOptions { queue_entries: 512, ..drive(0x8086, 0x0a54) }),
        Some(512)
    );
    let hiding = |drive| SimulatorOptions { hides_queue_entries: true, ..drive };
    assert_eq!(entries(hiding(drive(0x144d, 0xa821))), Some(64));
    assert_eq!(entries(hiding(drive(0x144d, 0xa80c))), None);
}

#[test]
fn what_a_drive_claims_and_is_known_to_get_wrong_is_not_used() {
    let mut options = QueueOptions::new(1, 4096);
    let zeroes =
        |drive| one(&mut open(&drive, &options).unwrap(), io(Operation::WriteZeroes, 0, 512));
    assert!(zeroes(drive(0x144d, 0xa80c)).is_ok() && zeroes(drive(0x144d, 0xa809)).is_err());
    options.sgl = Some(SglOptions::default());
    assert!(
        open(&drive(0x144d, 1), &options).is_ok() && open(&drive(0x19e5, 1), &options).is_err()
    );
}

#[test]
fn a_drive_is_asked_only_for_what_it_has() {
    for version in [version(1, 0), version(1, 3), version(1, 4), version(2, 0)] {
        let drive = SimulatorOptions { version, ..Default::default() };
        let controller = Simulator::default().attach(&drive).unwrap();
        let logged = || {
            let mut log = [0; 512];
            controller.admin_command(&RawCommand::log_page(2, None, 512), &mut log).unwrap();
            Health::decode(&log).error_log_entries()
        };
        controller.namespace(None).unwrap();
        assert_eq!(controller.condition().unwrap().unwrap().power_state, Some(0));
        assert_eq!(logged(), 0, "{version:x}");
        controller.admin_command(&RawCommand::get_feature(6), &mut []).unwrap_err();
        assert_eq!(logged(), 1);
    }
}

#[test]
fn a_controller_that_refuses_shadow_doorbells_runs_without() {
    let drive = SimulatorOptions { claims_shadow_doorbells: true, ..Default::default() };
    let mut queue = open(&drive, &QueueOptions::new(1, 4096)).unwrap();
    assert!(
        reads_back(&mut queue, 0, 0, 4096) && !queue.pairs[0].controller.has_shadow_doorbells()
    );
}

#[test]
fn host_memory_lies_on_the_pages_that_were_asked_for() {
    let drive = [SimulatorOptions { host_memory: 1024, ..Default::default() }];
    for (host_memory_page_size, huge) in [(PageSize::base(), 0), (PageSize::HUGE, 4 << 20)] {
        let options = ControllerOptions { host_memory_page_size, ..Default::default() };
        let iommu = Arc::<SimulatedIommu>::default();
        let all = Simulator::default().attach_together(&drive, &options, iommu.clone()).unwrap();
        assert_eq!(
            (all[0].host_memory()[1], iommu.mapped_bytes_on(PageSize::HUGE)),
            (4 << 20, huge)
        );
    }
}
