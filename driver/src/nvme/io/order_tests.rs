//! I/O that depends on other I/O, on a drive that runs commands late, in any order, and twice.

use proptest::prelude::*;

use super::tests::{finish, io, one, open};
use super::{Io, IoQueue, Operation, QueueOptions};
use crate::Policy;
use crate::sim::{Fault, Simulator, SimulatorOptions};

const DEPTH: usize = 8;
const BLOCK: usize = 512;

fn late(format: &str, interrupted: Option<u64>) -> SimulatorOptions {
    let (format, fault) = (format.parse().unwrap(), interrupted.map(Fault::Interrupted));
    SimulatorOptions { is_late: true, mdts: 1, format, fault, ..Default::default() }
}

/// The first byte of each of a buffer's first `blocks`.
fn first_bytes(queue: &IoQueue, tag: usize, blocks: usize) -> Vec<u8> {
    let mut data = vec![0; blocks * BLOCK];
    queue.copy_from_buffer(tag, &mut data);
    data.into_iter().step_by(BLOCK).collect()
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    /// Each round has a trim between any two other I/Os, so that all that overlaps is ordered.
    #[test]
    fn a_trim_neither_passes_other_io_to_its_blocks_nor_is_passed(
        steps in prop::collection::vec((any::<bool>(), 0..16usize, 1..=24usize), DEPTH / 2),
        interrupted in prop::option::weighted(0.3, 1..=8u64),
        policy in prop::sample::select(&[Policy::Static, Policy::Strict]),
    ) {
        let mut options = QueueOptions::new(DEPTH, 64 * BLOCK);
        options.protection.policy = policy;
        let mut queue = open(&late("plain", interrupted), &options).unwrap();
        let (mut model, mut reads) = ([0; 64], Vec::new());
        for (tag, &(is_read, skipped, blocks)) in (0..).step_by(2).zip(&steps) {
            // All have block 16, which alone is trimmed between them. No other block is shared.
            let (first, blocks) = if tag == 2 { (16 - skipped, skipped + blocks) } else { (16, 1) };
            let operation = if is_read { Operation::Read } else { Operation::Write };
            let value = u8::try_from(tag).unwrap() + 1;
            queue.copy_to_buffer(tag, &[value; 64 * BLOCK]);
            queue.submit(tag, io(operation, (first * BLOCK) as u64, blocks * BLOCK)).unwrap();
            match is_read {
                true => reads.push((tag, model[first..][..blocks].to_vec())),
                false => model[first..][..blocks].fill(value),
            }
            if tag + 2 < DEPTH {
                queue.submit(tag + 1, io(Operation::Trim, 16 * BLOCK as u64, BLOCK)).unwrap();
                model[16] = 0;
            }
        }
        finish(&mut queue, DEPTH - 1).into_iter().for_each(Result::unwrap);
        for (tag, expected) in reads {
            prop_assert_eq!(first_bytes(&queue, tag, expected.len()), expected);
        }
        one(&mut queue, io(Operation::Read, 0, 64 * BLOCK)).unwrap();
        prop_assert_eq!(first_bytes(&queue, 0, 64), model);
    }

    #[test]
    fn writes_to_a_zone_land_in_the_order_of_their_submission(
        writes in prop::collection::vec((0..3usize, 1..=20usize), DEPTH),
        operation in prop::sample::select(&[Operation::Write, Operation::ZoneAppend]),
        longest in prop::sample::select(&[4, 20]),
        interrupted in prop::option::weighted(0.3, 1..=8u64),
    ) {
        const ZONE: usize = 256 * BLOCK;
        let options = QueueOptions { orders_appends: true, ..QueueOptions::new(DEPTH, ZONE) };
        let mut queue = open(&late("zone-size=128k", interrupted), &options).unwrap();
        let mut zones = [const { Vec::new() }; 3];
        for (tag, &(zone, blocks)) in writes.iter().enumerate() {
            let (value, blocks) = (u8::try_from(tag).unwrap() + 1, blocks.min(longest));
            let offset = zone * ZONE + zones[zone].len() * BLOCK;
            queue.copy_to_buffer(tag, &vec![value; blocks * BLOCK]);
            queue.submit(tag, io(operation, offset as u64, blocks * BLOCK)).unwrap();
            zones[zone].extend(vec![value; blocks]);
        }
        finish(&mut queue, DEPTH).into_iter().for_each(Result::unwrap);
        for (zone, expected) in zones.into_iter().enumerate() {
            one(&mut queue, io(Operation::Read, (zone * ZONE) as u64, ZONE)).unwrap();
            prop_assert_eq!(first_bytes(&queue, 0, expected.len()), expected);
        }
    }
}

#[test]
fn only_what_depends_on_a_slow_command_waits_for_it_under_any_name_of_its_namespace() {
    let drive = SimulatorOptions { fault: Some(Fault::Interrupted(1)), ..Default::default() };
    let controller = Simulator::default().attach(&drive).unwrap();
    let [first, second] = [1, 2].map(|id| controller.namespace(crate::Nsid::new(id)).unwrap());
    let options = QueueOptions { trim_ranges: 2, ..QueueOptions::new(5, 4096) };
    let mut queue = IoQueue::open(&[first.clone(), second, first], &options).unwrap();
    queue.submit_trim(0, 0, [8192..12288, 0..4096]).unwrap();
    let write = io(Operation::Write, 0, 4096);
    queue.submit(1, Io { namespace: 2, ..write }).unwrap();
    queue.submit(2, Io { namespace: 1, ..write }).unwrap();
    queue.submit(3, Io { offset: 12288, ..write }).unwrap();
    queue.submit(4, io(Operation::Trim, 8192, 4096)).unwrap();
    queue.commit();
    let ended = Vec::from_iter(std::iter::from_fn(|| queue.wait()).map(|ended| ended.tag));
    assert_eq!(ended[3..], [0, 1]);
    one(&mut queue, write).unwrap();
    assert!(queue.submit_bare(0, write), "the bare path is open again");
}
