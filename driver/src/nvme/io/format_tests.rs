//! The general path against the simulated controller: metadata, zones, SGLs and the other commands.

use std::time::Duration;

use proptest::prelude::*;
use zerocopy::FromZeros;

use super::slots::Blocks;
use super::tests::{finish, io, on_both, one, open};
use super::{IoQueue, Operation, QueueOptions, QueueSize, SglOptions};
use crate::sim::{Fault, Simulator, SimulatorOptions};
use crate::spec::command::{Command, io as opcode};
use crate::{Error, IoError, Namespace, PiField, PiOptions, Policy, RawCommand, Status, ZoneState};

const FORMATS: [&str; 10] = [
    "plain",
    "metadata=12",
    "metadata=8,extended",
    "metadata=8,pi=1",
    "metadata=8,pi=1,extended",
    "metadata=64,pi=2",
    "metadata=16,pi=1,pi-first,extended",
    "metadata=16,pi=1,guard=64",
    "metadata=20,pi=2,guard=64,extended",
    "metadata=32,pi=3,guard=64,pi-first",
];

fn drive(format: &str, base: &SimulatorOptions) -> SimulatorOptions {
    SimulatorOptions { format: format.parse().unwrap(), ..base.clone() }
}

fn attach(simulator: &SimulatorOptions) -> Namespace {
    Simulator::default().attach(simulator).unwrap().namespace(None).unwrap()
}

fn queue_on(namespace: &Namespace, options: &QueueOptions) -> IoQueue {
    IoQueue::open(std::slice::from_ref(namespace), options).unwrap()
}

fn all_checks(by_drive: bool, namespace: &Namespace) -> PiOptions {
    PiOptions {
        by_drive,
        checks_guard: true,
        checks_application_tag: true,
        checks_reference_tag: namespace.format().pi.is_some_and(|pi| pi.pi_type != 3),
        ..PiOptions::default()
    }
}

fn noise(len: usize) -> Vec<u8> {
    let mut data = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut data);
    data
}

/// The data of a block, read with all the drive's checks by a command that shares no code with a queue's.
fn stored(namespace: &Namespace, number: u64) -> Vec<u8> {
    let format = namespace.format();
    let mut read = RawCommand::at_block(opcode::READ, number, 0, 0);
    if format.pi.is_some() {
        let pi = all_checks(false, namespace);
        (read.dwords[2], read.dwords[4], read.dwords[5]) =
            (u32::from(pi.checks().into_bits()) << 16, read.dwords[0], 0xffff_1234);
    }
    let mut data = vec![0; format.buffer_block_size(false)];
    namespace
        .io_command(&read, &mut data, &mut vec![0; format.separate_metadata_size(false)])
        .unwrap();
    data[..format.data_size].to_vec()
}

fn sgls() -> impl Strategy<Value = Option<SglOptions>> {
    let sizes = prop::option::of(prop::sample::select(vec![512, 1028, 4096]));
    prop::option::of(sizes.prop_map(|element_size| SglOptions { element_size }))
}

proptest! {
    #![proptest_config(crate::seeded(160))]

    #[test]
    fn split_io_keeps_each_blocks_data_and_tags_together_in_any_format(
        format in prop::sample::select(&FORMATS[..]),
        (mdts, boundary, is_late) in (1..=3u8, prop::sample::select(vec![0, 0, 16]), any::<bool>()),
        (by_drive, sgl) in (any::<bool>(), sgls()),
        entries in prop_oneof![4..=9usize, Just(256)],
        policy in prop::sample::select(Policy::ALL),
        shift in (0..1024usize).prop_map(|dwords| 4 * dwords),
        blocks in prop::array::uniform3(prop_oneof![1..=17usize, 1..=80usize]),
        interrupted in prop::option::of(1..=3u64),
    ) {
        const ROOM: usize = 48 << 10;
        // A retry takes a tenth of a second.
        let fault = interrupted.filter(|_| shift % 32 == 0).map(Fault::Interrupted);
        let base = SimulatorOptions { mdts, boundary, is_late, fault, ..Default::default() };
        let namespace = attach(&drive(format, &base));
        let size = namespace.format().buffer_block_size(by_drive);
        let mut options = QueueOptions::new(3, 80 * size);
        (options.buffer_size, options.protection.policy) = (3 * ROOM, policy);
        (options.queue_size, options.sgl) = (QueueSize::Entries(entries), sgl);
        options.pi = all_checks(by_drive, &namespace);
        let (mut queue, data) = (queue_on(&namespace, &options), noise(3 * ROOM));
        queue.buffers.dwords().write(0, &data);
        let first = |tag: usize| 100 * tag as u64 + 7;

        for operation in [Operation::Write, Operation::Read] {
            for (tag, blocks) in blocks.into_iter().enumerate() {
                queue.place_buffer(tag, tag * ROOM + shift).unwrap();
                queue.submit(tag, io(operation, first(tag) * size as u64, blocks * size)).unwrap();
            }
            finish(&mut queue, 3).into_iter().for_each(Result::unwrap);
            if operation == Operation::Write {
                queue.buffers.dwords().write(0, &vec![0; data.len()]);
            }
        }
        for (tag, blocks) in blocks.into_iter().enumerate() {
            for (index, number) in (0..blocks).zip(first(tag)..) {
                let (at, mut read) = (tag * ROOM + shift + index * size, vec![0; 512]);
                queue.buffers.dwords().read(at, &mut read);
                prop_assert!(read == data[at..][..512] && read == stored(&namespace, number));
            }
        }
        let mapping = queue.close().unwrap().mapping;
        if policy == Policy::Strict {
            let buffers = if namespace.format().separate_metadata_size(by_drive) == 0 { 1 } else { 2 };
            prop_assert_eq!((mapping.maps, mapping.unmaps), (6 * buffers, 6 * buffers));
        }
    }

    /// The late drive runs what it has in any order, so only the queue can keep these in theirs.
    #[test]
    fn split_writes_fill_zones_in_order_and_io_is_cut_at_their_ends(
        format in prop::sample::select(&FORMATS[..]),
        (zone_pages, by_drive, sgl) in (5..=13u64, any::<bool>(), sgls()),
        operation in prop::sample::select(vec![Operation::Write, Operation::ZoneAppend]),
        blocks in prop::array::uniform4(17..=40usize),
    ) {
        let base = SimulatorOptions { mdts: 1, is_late: true, ..Default::default() };
        let namespace = attach(&drive(&format!("{format},zone-size={}k", 4 * zone_pages), &base));
        let (size, total) = (namespace.format().buffer_block_size(by_drive), blocks.iter().sum::<usize>());
        let mut options = QueueOptions::new(4, total * size);
        (options.pi, options.sgl) = (all_checks(by_drive, &namespace), sgl);
        let (mut queue, data) = (queue_on(&namespace, &options), noise(total * size));
        queue.buffers.dwords().write(0, &data);

        let (mut at, mut in_flight) = (0, 0);
        for (tag, blocks) in blocks.into_iter().enumerate() {
            queue.place_buffer(tag, at).unwrap();
            queue.submit(tag, io(operation, at as u64, blocks * size)).unwrap();
            (at, in_flight) = (at + blocks * size, in_flight + 1);
        }
        finish(&mut queue, in_flight).into_iter().for_each(Result::unwrap);

        let zones = namespace.report_zones(0, 6).unwrap();
        prop_assert_eq!(zones.iter().map(|zone| zone.write_pointer - zone.start).sum::<u64>(), total as u64);
        queue.place_buffer(0, at).unwrap();
        one(&mut queue, io(Operation::Read, 0, at)).unwrap();
        for index in 0..total {
            let mut read = vec![0; 512];
            queue.buffers.dwords().read(at + index * size, &mut read);
            prop_assert!(read == data[index * size..][..512] && read == stored(&namespace, index as u64));
        }
    }
}

#[test]
fn a_failed_check_names_the_block_and_the_field_whoever_makes_the_tuples() {
    for (format, by_drive, mdts) in
        [(FORMATS[3], true, 7), (FORMATS[4], true, 1), (FORMATS[8], false, 1)]
    {
        let namespace = attach(&drive(format, &SimulatorOptions { mdts, ..Default::default() }));
        let (layout, size) = (namespace.format(), namespace.format().buffer_block_size(by_drive));
        let mut options = QueueOptions::new(1, 64 * size);
        options.pi = all_checks(by_drive, &namespace);
        let mut queue = queue_on(&namespace, &options);
        let last = layout.metadata_size - 1;
        let (guard, tag) = if by_drive { (0, 2) } else { (4, 12) };
        for (byte, field) in
            [(guard, PiField::Guard), (tag, PiField::ApplicationTag), (last, PiField::ReferenceTag)]
        {
            one(&mut queue, io(Operation::Write, 0, 64 * size)).unwrap();
            one(&mut queue, io(Operation::Read, 0, 64 * size)).unwrap();
            let mut block = vec![0; 512 + layout.metadata_size];
            let pass = |opcode, block: &mut [u8]| {
                let (data, metadata) = block.split_at_mut(layout.buffer_block_size(false));
                namespace
                    .io_command(&RawCommand::at_block(opcode, 41, 0, 0), data, metadata)
                    .unwrap();
            };
            pass(opcode::READ, &mut block);
            block[512 + byte] ^= 1;
            pass(opcode::WRITE, &mut block);

            let Err(IoError::Pi(error)) = one(&mut queue, io(Operation::Read, 0, 64 * size)) else {
                panic!("{format}: the wrong {field:?} was not found");
            };
            assert_eq!((&error.blocks, error.field), (&(41..42), field), "{format}");
            assert!(error.to_string().starts_with("block 41 has a wrong "), "{error}");
        }
    }
}

#[test]
fn the_driver_finds_what_went_wrong_after_the_drives_check() {
    let namespace = attach(&drive(FORMATS[3], &SimulatorOptions::default()));
    let mut options = QueueOptions::new(1, 2048);
    options.pi = all_checks(false, &namespace);
    let mut queue = queue_on(&namespace, &options);
    one(&mut queue, io(Operation::Write, 512, 2048)).unwrap();
    queue.submit(0, io(Operation::Read, 512, 2048)).unwrap();
    queue.commit();
    queue.buffers.dwords().write(1030, &[1]);
    let error = finish(&mut queue, 1).remove(0).unwrap_err().to_string();
    assert!(error.starts_with("block 3 has a wrong guard: 0x0, where 0x"), "{error}");
}

#[test]
fn zones_are_reported_finished_and_reset_and_keep_their_limits() {
    on_both(|base| {
        let format = "zone-size=16k,zone-capacity=12k,max-open=1,max-active=2";
        let namespace = attach(&SimulatorOptions { mdts: 1, ..drive(format, &base) });
        let zoning = namespace.zoning().unwrap();
        assert_eq!(
            (zoning.zone_blocks, zoning.most_open, zoning.most_active),
            (32, Some(1), Some(2))
        );
        let mut queue = queue_on(&namespace, &QueueOptions::new(1, 8192));
        let mut write = |zone: u64, at: u64| match one(
            &mut queue,
            io(Operation::Write, zone * 16384 + at, 8192),
        ) {
            Err(IoError::Status(status)) => status,
            outcome => outcome.map(|()| Status::SUCCESS).unwrap(),
        };
        assert_eq!([write(0, 0), write(1, 0)], [Status::SUCCESS; 2]);
        let refusals = [
            Status::ZONE_BOUNDARY_ERROR,
            Status::ZONE_INVALID_WRITE,
            Status::TOO_MANY_ACTIVE_ZONES,
        ];
        assert_eq!([write(0, 8192), write(0, 512), write(200, 0)], refusals);
        namespace.finish_zone(0).unwrap();
        assert_eq!(write(200, 0), Status::SUCCESS);
        namespace.reset_zone(32).unwrap();

        // More than one command's report holds.
        let zones = namespace.report_zones(5, 201).unwrap();
        let state =
            |index: usize| (zones[index].state, zones[index].write_pointer, zones[index].capacity);
        let expected = [
            (ZoneState::Full, 24, 24),
            (ZoneState::Empty, 32, 24),
            (ZoneState::ImplicitlyOpen, 6416, 24),
        ];
        assert_eq!(([0, 1, 200].map(state), zones.len()), (expected, 201));
        namespace.reset_all_zones().unwrap();
        assert!(
            namespace
                .report_zones(0, 201)
                .unwrap()
                .iter()
                .all(|zone| zone.state == ZoneState::Empty)
        );
    });
}

#[test]
fn the_other_commands_do_what_they_say_however_they_are_split() {
    on_both(|base| {
        for format in [FORMATS[0], FORMATS[3], FORMATS[5]] {
            let namespace = attach(&SimulatorOptions { mdts: 1, ..drive(format, &base) });
            let mut options = QueueOptions::new(1, 32768);
            options.pi = all_checks(false, &namespace);
            let mut queue = queue_on(&namespace, &options);
            queue.copy_to_buffer(0, &[7; 32768]);
            let status = |outcome| {
                if let Err(IoError::Status(status)) = outcome { Some(status) } else { None }
            };
            for operation in [Operation::Write, Operation::Compare, Operation::Verify] {
                one(&mut queue, io(operation, 0, 32768)).unwrap();
            }
            one(&mut queue, io(Operation::WriteZeroes, 512, 31744)).unwrap();
            assert_eq!([0, 1, 62, 63].map(|block| stored(&namespace, block)[0]), [7, 0, 0, 7]);
            assert_eq!(
                status(one(&mut queue, io(Operation::Compare, 0, 32768))),
                Some(Status::COMPARE_FAILURE)
            );
            one(&mut queue, io(Operation::WriteUncorrectable, 30720, 512)).unwrap();
            let unreadable = Some(Status::UNRECOVERED_READ_ERROR);
            assert_eq!(status(one(&mut queue, io(Operation::Verify, 0, 32768))), unreadable);
            assert!(matches!(
                one(&mut queue, io(Operation::ZoneAppend, 0, 512)),
                Err(IoError::Invalid(_))
            ));
        }
    });
}

#[test]
fn a_trim_takes_all_its_ranges_in_as_few_commands_as_the_drive_allows() {
    for (most_ranges, largest_deallocation, commands) in [(128, 9, 1), (2, 9, 2), (128, 1, 2)] {
        let namespace =
            attach(&SimulatorOptions { most_ranges, largest_deallocation, ..Default::default() });
        let mut queue =
            queue_on(&namespace, &QueueOptions { trim_ranges: 3, ..QueueOptions::new(1, 4096) });
        queue.copy_to_buffer(0, &[7; 4096]);
        one(&mut queue, io(Operation::Write, 0, 4096)).unwrap();
        for wrong in [&[][..], &[0..512, 512..1000], &[0..512, 0..512, 0..512, 0..512]] {
            assert!(matches!(queue.submit_trim(0, 0, wrong.to_vec()), Err(IoError::Invalid(_))));
        }
        queue.submit_trim(0, 0, [3584..4096, 512..1536, 2048..2560]).unwrap();
        finish(&mut queue, 1).remove(0).unwrap();
        assert_eq!(
            Vec::from_iter((0..8).map(|block| stored(&namespace, block)[0])),
            [7, 0, 0, 7, 0, 7, 7, 0]
        );
        assert_eq!(queue.close().unwrap().namespaces[0].commands, 1 + commands);
    }
}

#[test]
fn a_placement_goes_with_every_piece_of_a_write_and_with_no_read() {
    let namespace = attach(&drive("fdp=3", &SimulatorOptions { mdts: 1, ..Default::default() }));
    assert_eq!(namespace.placement_ids().unwrap(), [0, 1, 2]);
    let mut queue =
        queue_on(&namespace, &QueueOptions { uses_placement: true, ..QueueOptions::new(1, 32768) });
    for (id, len) in [(2, 512), (3, 512), (2, 32768), (3, 32768)] {
        queue.set_placement(0, Some(id)).unwrap();
        assert_eq!(one(&mut queue, io(Operation::Write, 0, len)).is_ok(), id == 2);
        one(&mut queue, io(Operation::Read, 0, len)).unwrap();
    }
    let refusal = attach(&SimulatorOptions::default()).placement_ids().unwrap_err();
    assert!(refusal.to_string().contains("no flexible data placement"));
    let mut deaf = drive("fdp=3", &SimulatorOptions::default());
    deaf.format.ignores_placement = true;
    assert!(attach(&deaf).placement_ids().unwrap_err().to_string().contains("directive is off"));
}

#[test]
fn a_queue_with_interrupts_sleeps_and_keeps_its_deadlines() {
    let options = QueueOptions {
        interrupts: true,
        timeout: Duration::from_millis(20),
        ..QueueOptions::new(1, 512)
    };
    on_both(|base| {
        for fault in [Fault::Stall(3), Fault::Hang(3), Fault::Interrupted(3)] {
            let timeout = if fault == Fault::Interrupted(3) {
                Duration::from_secs(30)
            } else {
                options.timeout
            };
            let simulator = SimulatorOptions { fault: Some(fault), ..base.clone() };
            let mut queue = open(&simulator, &QueueOptions { timeout, ..options }).unwrap();
            let fates = [(); 3].map(|()| one(&mut queue, io(Operation::Read, 0, 512)).is_ok());
            assert_eq!(fates, [true, true, fault == Fault::Interrupted(3)], "{fault:?}");
            assert!(queue.close().unwrap().interrupts >= 2, "{fault:?}");
        }
    });
}

#[test]
fn a_command_of_ones_own_is_sent_only_if_it_is_safe_and_borrows_a_queue_pair() {
    let namespace = attach(&SimulatorOptions { queue_pairs: 1, ..Default::default() });
    let (controller, mut page) = (namespace.controller(), [0; 4096]);
    controller.admin_command(&RawCommand::identify(1, None), &mut page).unwrap();
    assert_eq!(&page[24..39], b"nvfio simulator");
    for (command, len) in [
        (RawCommand::identify(1, None), 4092),
        (RawCommand::log_page(2, None, 516), 512),
        (RawCommand::set_feature(7, 0), 0),
        (RawCommand::new(0x80, 1, [0; 6]), 0),
        (RawCommand::new(0x00, 0, [1, 0, 0, 0, 0, 0]), 0),
    ] {
        let refusal = controller.admin_command(&command, &mut page[..len]);
        assert!(matches!(refusal, Err(Error::NotSent { .. })), "{command:?}");
    }
    let unknown = controller.admin_command(&RawCommand::new(0xc2, 0, [0; 6]), &mut page);
    assert!(matches!(unknown, Err(Error::Refused { status: Status::INVALID_OPCODE, .. })));

    let mut data = noise(20480);
    let write = |blocks: u32| RawCommand::at_block(opcode::WRITE, 0, blocks - 1, 0);
    assert!(matches!(
        namespace.io_command(&write(41), &mut data, &mut []),
        Err(Error::NotSent { .. })
    ));
    for blocks in [1, 16, 40] {
        namespace.io_command(&write(blocks), &mut data, &mut []).unwrap();
        assert_eq!(
            stored(&namespace, (blocks - 1).into()),
            data[(blocks as usize - 1) * 512..][..512]
        );
    }
    assert!(controller.condition().unwrap().is_some());
    let _queue = queue_on(&namespace, &QueueOptions::new(1, 512));
    assert!(matches!(
        namespace.io_command(&write(1), &mut data, &mut []),
        Err(Error::QueuePairs { .. })
    ));
}

#[test]
fn writes_that_stand_in_line_all_end_whatever_befalls_the_one_in_front() {
    on_both(|base| {
        for fault in [Fault::MediaError(2), Fault::Stall(2), Fault::Hang(2), Fault::Fatal(2)] {
            let simulator =
                SimulatorOptions { mdts: 1, fault: Some(fault), ..drive("zoned", &base) };
            let mut options = QueueOptions::new(3, 32768);
            (options.timeout, options.protection.policy) =
                (Duration::from_millis(20), Policy::Strict);
            let mut queue = open(&simulator, &options).unwrap();
            for (tag, offset, len) in [(2, 0, 32768), (0, 32768, 512), (1, 33280, 32768)] {
                queue.submit(tag, io(Operation::Write, offset, len)).unwrap();
            }
            assert!(finish(&mut queue, 3).iter().all(Result::is_err), "{fault:?}");
            assert_eq!(queue.close().unwrap().mapping.unmaps, 3, "{fault:?}");
        }
    });
}

/// No drive here shows that it has seen these bits, so they are compared with the specification.
#[test]
fn force_unit_access_and_deallocate_are_set_where_they_are_asked_for_and_only_there() {
    use Operation::{Compare, Read, Verify, Write, WriteUncorrectable, WriteZeroes};
    const FUA: u32 = 1 << 30;
    let flags = |change: fn(&mut QueueOptions)| {
        let mut options = QueueOptions::new(1, 512);
        change(&mut options);
        let mut queue = open(&SimulatorOptions::default(), &options).unwrap();
        [Read, Write, Compare, WriteZeroes, Verify, WriteUncorrectable].map(|operation| {
            one(&mut queue, io(operation, 0, 512)).unwrap();
            let (mut command, block) = (Command::new_zeroed(), Blocks { first: 0, count: 1 });
            queue.routes[operation as usize].encoding.encode(&mut command, 0, block, [0; 2]);
            command.cdw12
        })
    };
    assert_eq!(flags(|it| it.durable_reads = true), [FUA, 0, FUA, 0, 0, 0]);
    assert_eq!(flags(|it| it.durable_writes = true), [0, FUA, 0, FUA, FUA, 0]);
    assert_eq!(flags(|it| it.deallocates_zeroes = true), [0, 0, 0, 1 << 25, 0, 0]);
}
