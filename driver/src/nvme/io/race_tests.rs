//! What a drive or another thread may do while the caller is busy with something else.

use std::slice;
use std::sync::Arc;

use super::tests::{finish, io, on_both, one, open};
use super::{Io, IoQueue, Operation, QueueOptions};
use crate::sim::iommu::SimulatedIommu;
use crate::sim::{Fault, Simulator, SimulatorOptions};
use crate::spec::PAGE;
use crate::{Failure, IoError, PageSize, Policy};

fn late() -> SimulatorOptions {
    SimulatorOptions { is_late: true, ..Default::default() }
}

#[test]
fn a_late_controller_does_its_dma_after_the_doorbell_and_out_of_order() {
    const DEPTH: usize = 32;
    // The tags in the order that they ended, and the reads that had not landed after the doorbell.
    let observe = |drive: SimulatorOptions| {
        let mut queue = open(&drive, &QueueOptions::new(DEPTH, 512)).unwrap();
        queue.buffers.dwords().write(0, &[1; DEPTH * 512]);
        (0..DEPTH).for_each(|tag| queue.submit(tag, io(Operation::Read, 0, 512)).unwrap());
        queue.commit();
        let mut data = [0; DEPTH * 512];
        queue.buffers.dwords().read(0, &mut data);
        let order: Vec<_> = std::iter::from_fn(|| queue.wait()).map(|ended| ended.tag).collect();
        let is_ordered = order.is_sorted() || order.iter().rev().is_sorted();
        (is_ordered, data.contains(&1))
    };
    assert_eq!(observe(SimulatorOptions::default()), (true, false));
    // This thread may lose its CPU after the doorbell, but not every time.
    assert!((0..100).any(|_| observe(late()) == (false, true)));
}

#[test]
fn a_copy_from_under_a_read_gets_each_dword_old_or_new() {
    const LEN: usize = 256 << 10;
    let mut queue = open(&late(), &QueueOptions::new(1, LEN)).unwrap();
    let mut data = vec![0xff; LEN];
    queue.buffers.dwords().write(0, &data);
    queue.submit(0, io(Operation::Read, 0, LEN)).unwrap();
    queue.commit();
    while queue.poll().is_none() {
        queue.buffers.dwords().read(0, &mut data);
        assert!(data.chunks(4).all(|dword| dword == [0; 4] || dword == [0xff; 4]));
    }
    queue.buffers.dwords().read(0, &mut data);
    assert!(!data.contains(&0xff));
}

#[test]
fn a_buffer_that_is_moved_in_flight_moves_for_the_next_io_only() {
    const LEN: usize = 16 * PAGE;
    for mdts in [2, 7] {
        let options = QueueOptions { buffer_size: 2 * LEN, ..QueueOptions::new(1, LEN) };
        let mut queue = open(&SimulatorOptions { mdts, ..late() }, &options).unwrap();
        let mut data = vec![1; 2 * LEN];
        queue.buffers.dwords().write(0, &data);
        queue.submit(0, io(Operation::Read, 0, LEN)).unwrap();
        queue.place_buffer(0, LEN).unwrap();
        finish(&mut queue, 1).remove(0).unwrap();
        queue.buffers.dwords().read(0, &mut data);
        assert!(!data[..LEN].contains(&1) && !data[LEN..].contains(&0));
        one(&mut queue, io(Operation::Read, 0, LEN)).unwrap();
        queue.buffers.dwords().read(0, &mut data);
        assert!(!data.contains(&1));
    }
}

#[test]
fn a_tag_is_in_flight_for_all_the_drives_of_its_queue() {
    on_both(|drive| {
        let controllers = Simulator::default()
            .attach_together(&[drive.clone(), drive], &Default::default(), Default::default())
            .unwrap();
        let namespaces: Vec<_> = controllers.iter().map(|c| c.namespace(None).unwrap()).collect();
        let mut queue = IoQueue::open(&namespaces, &QueueOptions::new(1, PAGE)).unwrap();
        let read = io(Operation::Read, 0, PAGE);
        let elsewhere = Io { namespace: 1, ..read };
        assert!(queue.submit_bare(0, read));
        assert!(!queue.submit_bare(0, elsewhere) && queue.submit(0, elsewhere).is_err());
        finish(&mut queue, 1).remove(0).unwrap();
        one(&mut queue, elsewhere).unwrap();
    });
}

#[test]
fn no_memory_is_handed_out_again_beside_a_drive_that_could_not_be_stopped() {
    for (fault, is_reused) in [(Fault::Fatal(1), true), (Fault::Removal(1), false)] {
        let faulty = SimulatorOptions { fault: Some(fault), ..Default::default() };
        let controllers = Simulator::default()
            .attach_together(&[late(), faulty], &Default::default(), Default::default())
            .unwrap();
        let options =
            QueueOptions { page_size: Some(PageSize::GIGANTIC), ..QueueOptions::new(1, PAGE) };
        let open = |drive: usize| {
            IoQueue::open(&[controllers[drive].namespace(None).unwrap()], &options).unwrap()
        };
        let (_keeps_the_page, mut failing) = (open(0), open(1));
        one(&mut failing, io(Operation::Read, 0, PAGE)).unwrap_err();
        let buffer = failing.memory();
        drop(failing);
        assert_eq!(open(0).memory() == buffer, is_reused, "{fault:?}");
    }
}

#[test]
fn a_queue_that_has_not_heard_of_a_reset_rings_no_doorbell() {
    on_both(|drive| {
        let drive = SimulatorOptions { fault: Some(Fault::UnknownId(1)), ..drive };
        let namespace = Simulator::default().attach(&drive).unwrap().namespace(None).unwrap();
        let open = || IoQueue::open(slice::from_ref(&namespace), &QueueOptions::new(1, PAGE));
        let (mut first, mut unaware) = (open().unwrap(), open().unwrap());
        one(&mut first, io(Operation::Read, 0, PAGE)).unwrap_err();
        let fate = one(&mut unaware, io(Operation::Read, 0, PAGE));
        assert!(matches!(fate, Err(IoError::Controller(Failure::UnknownCompletion(_)))));
        // A doorbell that reaches the simulator while it is reset makes its status fatal.
        let status = namespace.controller().state.registers.failure();
        assert_eq!(status, Some(Failure::NoLongerReady));
    });
}

/// Tag 0's buffer once it has written and read ones, been filled with twos, and done the `second` I/O.
fn buffer_after(policy: Policy, fault: Fault, second: Operation) -> [u8; PAGE] {
    let mut options = QueueOptions::new(1, PAGE);
    options.protection.policy = policy;
    let drive = SimulatorOptions { fault: Some(fault), ..Default::default() };
    let (mut queue, mut data) = (open(&drive, &options).unwrap(), [1; PAGE]);
    queue.copy_to_buffer(0, &data);
    one(&mut queue, io(Operation::Write, 0, PAGE)).unwrap();
    one(&mut queue, io(Operation::Read, 0, PAGE)).unwrap();
    queue.copy_to_buffer(0, &[2; PAGE]);
    one(&mut queue, io(second, 1 << 20, PAGE)).unwrap();
    queue.copy_from_buffer(0, &mut data);
    data
}

#[test]
fn a_drive_that_writes_late_changes_a_buffer_under_static_and_not_under_copy() {
    let after = |policy| buffer_after(policy, Fault::LateWrite(2), Operation::Flush);
    assert!(after(Policy::Static) == [1; PAGE] && after(Policy::Copy) == [2; PAGE]);
}

#[test]
fn a_read_that_is_cut_short_does_not_get_an_earlier_ones_data_from_the_pool() {
    assert!(buffer_after(Policy::Copy, Fault::ShortRead(3), Operation::Read) == [0; PAGE]);
}

#[test]
fn each_pool_of_copy_is_open_in_its_own_direction_and_the_buffers_in_none() {
    let (iommu, mut options) = (Arc::<SimulatedIommu>::default(), QueueOptions::new(1, PAGE));
    (options.protection.policy, options.buffer_size) = (Policy::Copy, 1 << 20);
    let drive = Simulator::default().attach_together(
        &[Default::default()],
        &Default::default(),
        iommu.clone(),
    );
    let mut queue = IoQueue::open(&[drive.unwrap()[0].namespace(None).unwrap()], &options).unwrap();
    for operation in [Operation::Write, Operation::Read] {
        one(&mut queue, io(operation, 0, PAGE)).unwrap();
        let address = queue.slots[0].prps.address();
        let host = |writes| iommu.translate(address, PAGE, writes, |host, _| host);
        let (open, closed) =
            (host(operation == Operation::Read), host(operation != Operation::Read));
        assert!(open.is_some_and(|host| host != queue.memory().as_ptr()) && closed.is_none());
    }
    assert!(iommu.mapped_bytes() < 1 << 20);
    let mapping = queue.close().unwrap().mapping;
    assert_eq!((mapping.maps, mapping.unmaps), (2, 0));
}
