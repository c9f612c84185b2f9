//! The NVMe layer against the simulated controller, both prompt and late.

use std::time::Duration;

use proptest::prelude::*;

use super::{Io, IoQueue, Operation, QueueOptions, QueueSize};
use crate::sim::{Fault, Simulator, SimulatorOptions};
use crate::{Error, Failure, IoError, Nsid, Policy};

/// Runs `test` on a controller that works within the doorbell write, and on one that works later.
pub(super) fn on_both(test: impl Fn(SimulatorOptions)) {
    for is_late in [false, true] {
        println!("late: {is_late}");
        test(SimulatorOptions { is_late, ..Default::default() });
    }
}

pub(super) fn io(operation: Operation, offset: u64, len: usize) -> Io {
    Io { operation, namespace: 0, offset, len }
}

/// Commits, and returns the fates of `count` I/Os by tag.
pub(super) fn finish(queue: &mut IoQueue, count: usize) -> Vec<Result<(), IoError>> {
    queue.commit();
    let next = |_| queue.wait().map(|ended| (ended.tag, ended.outcome)).unwrap();
    let mut fates: Vec<_> = (0..count).map(next).collect();
    fates.sort_by_key(|(tag, _)| *tag);
    assert!(fates.is_sorted_by(|a, b| a.0 < b.0), "an I/O completed twice");
    fates.into_iter().map(|(_, fate)| fate).collect()
}

pub(super) fn one(queue: &mut IoQueue, io: Io) -> Result<(), IoError> {
    queue.submit(0, io)?;
    finish(queue, 1).remove(0)
}

pub(super) fn open(simulator: &SimulatorOptions, options: &QueueOptions) -> Result<IoQueue, Error> {
    IoQueue::open(&[Simulator::default().attach(simulator)?.namespace(None)?], options)
}

/// Four reads of `len` bytes on a controller that moves 8 KiB a command.
fn four_reads_with(
    drive: &SimulatorOptions,
    fault: Fault,
    len: usize,
) -> (IoQueue, Vec<Result<(), IoError>>) {
    let options = QueueOptions { timeout: Duration::from_millis(20), ..QueueOptions::new(4, len) };
    let simulator = SimulatorOptions { fault: Some(fault), mdts: 1, ..drive.clone() };
    let mut queue = open(&simulator, &options).unwrap();
    (0..4).for_each(|tag| queue.submit(tag, io(Operation::Read, 0, len)).unwrap());
    let fates = finish(&mut queue, 4);
    assert!(queue.wait().is_none());
    (queue, fates)
}

fn failures(fates: &[Result<(), IoError>]) -> Vec<usize> {
    (0..fates.len()).filter(|&tag| fates[tag].is_err()).collect()
}

proptest! {
    #![proptest_config(crate::seeded(96))]

    #[test]
    fn what_is_written_reads_back_whatever_the_controller_and_the_shape(
        (mdts, doorbell_stride, is_late) in (1..=5u8, 0..=3u8, any::<bool>()),
        entries in prop_oneof![4..=9usize, Just(256)],
        policy in prop::sample::select(Policy::ALL),
        shift in (0..1024usize).prop_map(|dwords| 4 * dwords),
        blocks in prop::array::uniform3(prop_oneof![1..=17usize, 1..=256usize]),
    ) {
        const ROOM: usize = 136 << 10;
        let mut options = QueueOptions::new(3, 128 << 10);
        (options.buffer_size, options.protection.policy) = (3 * ROOM, policy);
        options.queue_size = QueueSize::Entries(entries);
        let simulator = SimulatorOptions { mdts, doorbell_stride, is_late, ..Default::default() };
        let mut queue = open(&simulator, &options).unwrap();
        let mut data = vec![0; 3 * ROOM];
        fastrand::Rng::with_seed(1).fill(&mut data);
        queue.buffers.dwords().write(0, &data);

        let mut expected = vec![0; data.len()];
        for operation in [Operation::Write, Operation::Read] {
            for (tag, blocks) in blocks.into_iter().enumerate() {
                let (at, len) = (tag * ROOM + shift, blocks * 512);
                queue.place_buffer(tag, at).unwrap();
                queue.submit(tag, io(operation, (tag * ROOM) as u64, len)).unwrap();
                expected[at..][..len].copy_from_slice(&data[at..][..len]);
            }
            prop_assert!(failures(&finish(&mut queue, 3)).is_empty());
            if operation == Operation::Write {
                queue.buffers.dwords().write(0, &vec![0; data.len()]);
            }
        }
        queue.buffers.dwords().read(0, &mut data);
        prop_assert!(data == expected);
        let pieces: usize = blocks.iter().map(|blocks| (blocks * 512).div_ceil(4096 << mdts)).sum();
        let counts = queue.close().unwrap().namespaces[0];
        prop_assert_eq!((counts.ios, counts.commands), (6, 2 * pieces as u64));
    }
}

#[test]
fn a_trim_beyond_the_drives_limit_is_split_and_takes_all_of_its_range() {
    on_both(|drive| {
        let simulator = SimulatorOptions { largest_deallocation: 3, ..drive.clone() };
        let mut queue = open(&simulator, &QueueOptions::new(1, 8192)).unwrap();
        queue.copy_to_buffer(0, &[7; 8192]);
        for step in [
            io(Operation::Write, 0, 8192),
            io(Operation::Trim, 512, 7168),
            io(Operation::Read, 0, 8192),
        ] {
            one(&mut queue, step).unwrap();
        }
        let mut data = [1; 8192];
        queue.buffers.dwords().read(0, &mut data);
        assert_eq!(data[..], [&[7; 512][..], &[0; 7168], &[7; 512]].concat());
    });
}

#[test]
fn a_batch_takes_one_doorbell_and_completions_hardly_any() {
    on_both(|drive| {
        let mut queue = open(&drive, &QueueOptions::new(16, 512)).unwrap();
        for _ in 0..150 {
            (0..16).for_each(|tag| queue.submit(tag, io(Operation::Read, 0, 512)).unwrap());
            finish(&mut queue, 16);
            queue.commit();
        }
        assert_eq!(queue.close().unwrap().namespaces[0].doorbells, 150 + 2 * (150 * 16 / 256));
    });
}

#[test]
fn invalid_io_is_not_sent() {
    on_both(|drive| {
        for &policy in Policy::ALL {
            let mut options = QueueOptions::new(2, 2048);
            options.protection.policy = policy;
            let mut queue = open(&drive, &options).unwrap();
            let read = io(Operation::Read, 0, 2048);
            queue.submit(1, read).unwrap();
            for (tag, io) in [
                (1, read),
                (2, read),
                (0, Io { namespace: 1, ..read }),
                (0, Io { offset: 100, ..read }),
                (0, Io { len: 0, ..read }),
                (0, Io { offset: u64::MAX - 511, ..read }),
                (0, Io { len: 1000, ..read }),
                (0, Io { len: 4096, ..read }),
                (0, Io { len: 8192, ..read }),
            ] {
                let refusal = queue.submit(tag, io);
                assert!(matches!(refusal, Err(IoError::Invalid(_))), "{policy} {tag} {io:?}");
            }
            for (tag, offset) in [(2, 0), (0, 2), (0, 2052), (0, usize::MAX - 3)] {
                assert!(queue.place_buffer(tag, offset).is_err(), "{tag} {offset}");
            }
            assert_eq!(queue.close().unwrap().namespaces[0].commands, 1);
        }
    });
}

#[test]
fn a_policy_lets_go_of_a_buffer_however_its_io_ends() {
    on_both(|drive| {
        for fault in
            [None, Some(Fault::MediaError(2)), Some(Fault::Stall(2)), Some(Fault::Fatal(2))]
        {
            let mut options = QueueOptions::new(1, 4096);
            (options.timeout, options.protection.policy) =
                (Duration::from_millis(20), Policy::Strict);
            let mut queue = open(&SimulatorOptions { fault, ..drive.clone() }, &options).unwrap();
            // More than a lap of the ring, whose last entry takes another path.
            let fates: Vec<_> =
                (0..300).map(|_| one(&mut queue, io(Operation::Read, 0, 4096))).collect();
            assert_eq!(failures(&fates).first(), fault.and(Some(&1)), "{fault:?}");
            let mapping = queue.close().unwrap().mapping;
            assert_eq!((mapping.maps, mapping.unmaps), (300, 300), "{fault:?}");
        }
    });
}

#[test]
fn a_media_error_falls_on_its_io_alone_even_in_one_piece_of_it() {
    on_both(|drive| {
        for (len, command) in [(4096, 3), (32768, 11)] {
            let (mut queue, fates) = four_reads_with(&drive, Fault::MediaError(command), len);
            assert_eq!(failures(&fates), [2]);
            assert!(fates[2].as_ref().unwrap_err().to_string().contains("Unrecovered Read Error"));
            one(&mut queue, io(Operation::Read, 0, len)).unwrap();
        }
    });
}

#[test]
fn an_overdue_command_is_aborted_and_the_queue_goes_on() {
    on_both(|drive| {
        let (mut queue, fates) = four_reads_with(&drive, Fault::Stall(2), 4096);
        assert!(failures(&fates) == [1] && matches!(fates[1], Err(IoError::Aborted)));
        one(&mut queue, io(Operation::Flush, 0, 0)).unwrap();
    });
}

#[test]
fn a_controller_that_cannot_be_trusted_is_stopped_and_fails_all_that_follows() {
    on_both(|drive| {
        let timeout = Failure::Timeout(Duration::from_millis(20));
        for (fault, expected) in [
            (Fault::Hang(2), timeout),
            (Fault::Fatal(2), Failure::Fatal),
            (Fault::Removal(2), Failure::Removed),
            (Fault::UnknownId(1), Failure::UnknownCompletion(!4)),
        ] {
            let (mut queue, fates) = four_reads_with(&drive, fault, 4096);
            let is_expected =
                |fate: &_| matches!(fate, Err(IoError::Controller(why)) if *why == expected);
            assert!(fates.iter().any(is_expected), "{fault:?}: {fates:?}");
            assert!(is_expected(&one(&mut queue, io(Operation::Read, 0, 512))), "{fault:?}");
            queue.close().unwrap();
        }
    });
}

#[test]
fn a_repeated_completion_is_not_taken_for_the_slots_next_command() {
    on_both(|drive| {
        let simulator = SimulatorOptions { fault: Some(Fault::RepeatedId(1)), ..drive.clone() };
        let mut queue = open(&simulator, &QueueOptions::new(1, 512)).unwrap();
        let read = io(Operation::Read, 0, 512);
        one(&mut queue, read).unwrap();
        queue.submit(0, read).unwrap();
        let fate = queue.wait().unwrap().outcome;
        assert!(matches!(fate, Err(IoError::Controller(Failure::UnknownCompletion(_)))));
    });
}

#[test]
fn a_completion_that_nobody_collected_is_not_overdue() {
    on_both(|drive| {
        let options =
            QueueOptions { timeout: Duration::from_millis(2), ..QueueOptions::new(1, 512) };
        let mut queue = open(&drive, &options).unwrap();
        queue.submit(0, io(Operation::Read, 0, 512)).unwrap();
        for _ in 0..5 {
            queue.watch();
            std::thread::sleep(Duration::from_millis(3));
        }
        finish(&mut queue, 1).remove(0).unwrap();
        one(&mut queue, io(Operation::Read, 0, 512)).unwrap();
    });
}

#[test]
fn queue_pairs_run_out_and_come_back() {
    on_both(|drive| {
        let simulator = SimulatorOptions { queue_pairs: 2, ..drive.clone() };
        let namespace =
            Simulator::default().attach(&simulator).unwrap().namespace(Nsid::new(2)).unwrap();
        let open = || IoQueue::open(std::slice::from_ref(&namespace), &QueueOptions::new(1, 4096));
        let (first, _second) = (open().unwrap(), open().unwrap());
        assert!(matches!(open(), Err(Error::QueuePairs { available: 2, .. })));
        drop(first);
        one(&mut open().unwrap(), io(Operation::Read, 0, 4096)).unwrap();
    });
}

#[test]
fn a_buffer_is_found_by_its_tag_wherever_it_lies() {
    let options = QueueOptions { buffer_size: 4096, ..QueueOptions::new(2, 512) };
    let mut queue = open(&SimulatorOptions::default(), &options).unwrap();
    queue.place_buffer(0, 2048).unwrap();
    queue.copy_to_buffer(0, &[7; 512]);
    one(&mut queue, io(Operation::Write, 0, 512)).unwrap();
    queue.submit(1, io(Operation::Read, 0, 512)).unwrap();
    finish(&mut queue, 1).remove(0).unwrap();
    let mut data = [0; 512];
    queue.copy_from_buffer(1, &mut data);
    assert_eq!(data, [7; 512]);
    let offset = |tag| Some(queue.buffer(tag)?.addr().get() - queue.memory().addr().get());
    assert_eq!([0, 1, 2].map(offset), [Some(2048), Some(512), None]);
}
