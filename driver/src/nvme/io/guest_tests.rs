//! Isolation, shown on the guest's IOMMU by aiming reads where no I/O of ours would.

use std::sync::Arc;
use std::time::Duration;

use nvfio_testkit::{bind, in_guest};

use super::tests::{finish, io, one};
use super::{IoQueue, Operation, QueueOptions};
use crate::dma::backend::physical::tests::UnmappedPage;
use crate::dma::{Iova, TimedMemory};
use crate::lending::BareDevice;
use crate::pci::{Claim, PciDevice};
use crate::spec::PAGE;
use crate::{Controller, ControllerOptions, Mode, PageSize, Policy};

const DEPTH: usize = 8;
const ON_DRIVE: [u8; PAGE] = [0xd1; PAGE];
const IN_MEMORY: [u8; PAGE] = [0x3e; PAGE];

/// A queue on a drive whose first block holds `ON_DRIVE`.
fn open(mode: Mode, policy: Policy, age: Duration) -> IoQueue {
    let claim = Claim::take(PciDevice::find("01:00.0".parse().unwrap()).unwrap()).unwrap();
    let controllers =
        Controller::attach(&[Arc::new(claim)], mode, &ControllerOptions::default()).unwrap();
    let mut options = QueueOptions::new(DEPTH, PAGE);
    options.page_size = (mode == Mode::Phys).then_some(PageSize::HUGE);
    (options.buffer_alignment, options.protection.policy, options.protection.age) =
        (PAGE, policy, age);
    let mut queue = IoQueue::open(&[controllers[0].namespace(None).unwrap()], &options).unwrap();
    queue.copy_to_buffer(1, &ON_DRIVE);
    queue.submit(1, io(Operation::Write, 0, PAGE)).unwrap();
    finish(&mut queue, 1).remove(0).unwrap();
    queue
}

/// Sends a read to `address` amid proper ones, which must all arrive.
fn aim_read_at(queue: &mut IoQueue, address: Iova) {
    for tag in 1..DEPTH {
        queue.copy_to_buffer(tag, &IN_MEMORY);
        queue.submit(tag, io(Operation::Read, 0, PAGE)).unwrap();
        if tag == DEPTH / 2 {
            queue.lists.describe(0, &mut queue.slots[0].prps, 0, PAGE, |_| address);
            // The bare path maps nothing.
            let read = io(Operation::Read, 0, PAGE);
            let usual = std::mem::replace(&mut queue.routes[read.route()].bare.largest, PAGE);
            assert!(queue.submit_bare(0, read));
            queue.routes[read.route()].bare.largest = usual;
        }
    }
    assert!(finish(queue, DEPTH)[1..].iter().all(Result::is_ok));
    assert!((1..DEPTH).all(|tag| page_at(queue, tag) == ON_DRIVE));
}

fn page_at(queue: &IoQueue, tag: usize) -> [u8; PAGE] {
    let mut page = [0; PAGE];
    queue.copy_from_buffer(tag, &mut page);
    page
}

fn lands_in_finished_buffer(mode: Mode, policy: Policy, age: Duration, wait: Duration) -> bool {
    let mut queue = open(mode, policy, age);
    // A real read first, so that the IOTLB has seen the address.
    one(&mut queue, io(Operation::Read, 0, PAGE)).unwrap();
    let address = Iova(queue.slots[0].prps.entries(PAGE)[0]);
    assert_eq!(page_at(&queue, 0), ON_DRIVE);
    std::thread::sleep(wait);
    queue.copy_to_buffer(0, &IN_MEMORY);
    aim_read_at(&mut queue, address);
    let page = page_at(&queue, 0);
    assert!(page == ON_DRIVE || page == IN_MEMORY);
    page == ON_DRIVE
}

fn lands_in_unmapped_memory(mode: Mode) -> bool {
    let victim = UnmappedPage::new();
    victim.dwords().write(0, &IN_MEMORY);
    aim_read_at(&mut open(mode, Policy::Static, Duration::ZERO), victim.physical_address());
    let mut page = [0; PAGE];
    victim.dwords().read(0, &mut page);
    assert!([ON_DRIVE, IN_MEMORY].contains(&page));
    page == ON_DRIVE
}

#[test]
fn the_iommu_keeps_stray_reads_out_exactly_when_it_should() {
    in_guest(&[], || {
        let (short, long, now) =
            (Duration::from_millis(10), Duration::from_secs(3600), Duration::ZERO);
        bind(1, "vfio");
        for mode in [Mode::Vfio, Mode::Iommufd] {
            assert!(lands_in_finished_buffer(mode, Policy::Static, short, now), "{mode}");
            assert!(!lands_in_finished_buffer(mode, Policy::Strict, short, now), "{mode}");
            assert!(lands_in_finished_buffer(mode, Policy::Optimistic, long, now), "{mode}");
            assert!(
                !lands_in_finished_buffer(mode, Policy::Optimistic, short, 100 * short),
                "{mode}"
            );
            assert!(!lands_in_unmapped_memory(mode), "{mode}");
        }
        bind(1, "phys");
        assert!(lands_in_unmapped_memory(Mode::Phys));
    });
}

#[test]
fn a_function_level_reset_stops_a_controller_in_every_mode() {
    in_guest(&[], || {
        for mode in Mode::ALL {
            bind(1, &mode.to_string());
            let queue = open(mode, Policy::Static, Duration::ZERO);
            let registers = &queue.pairs[0].controller.state.registers;
            assert_eq!(registers.failure(), None);
            registers.transport().reset_function().unwrap();
            assert_eq!(registers.failure(), Some(crate::Failure::NoLongerReady), "{mode}");
        }
    });
}

/// In a guest whose clock counts instructions.
#[test]
fn the_timer_predicts_what_strict_spends_on_its_calls() {
    in_guest(&["--count", "--drive=null"], || {
        const IOS: u32 = 200;
        bind(1, "vfio");
        let claim = || Claim::take(PciDevice::find("01:00.0".parse().unwrap()).unwrap()).unwrap();
        let (small, huge) = (PageSize::base(), PageSize::HUGE);
        for mode in [Mode::Vfio, Mode::Iommufd] {
            for (page_size, len) in [
                (small, PAGE),
                (small, 64 << 10),
                (small, 512 << 10),
                (huge, 2 << 20),
                (huge, 8 << 20),
            ] {
                let kind = TimedMemory {
                    page_size,
                    is_transparent: false,
                    is_faulted_in: true,
                    is_file: false,
                    node: None,
                };
                let device = BareDevice::open(claim(), mode).unwrap();
                let timer = device.timer(kind, len).unwrap();
                let times = (0..IOS).flat_map(|_| timer.time(len).unwrap());
                let predicted: Duration = times.sum();
                drop((timer, device));

                let drive =
                    Controller::attach(&[Arc::new(claim())], mode, &Default::default()).unwrap();
                let mut options = QueueOptions::new(1, len);
                (options.protection.policy, options.page_size) = (Policy::Strict, Some(page_size));
                let mut queue =
                    IoQueue::open(&[drive[0].namespace(None).unwrap()], &options).unwrap();
                (0..IOS).for_each(|_| one(&mut queue, io(Operation::Read, 0, len)).unwrap());
                let spent = queue.close().unwrap().mapping;
                let ratio = predicted.div_duration_f64(spent.map_time + spent.unmap_time);
                println!("{mode}, {len} bytes: the timer gave {ratio:.2} of what was spent");
                assert!((0.75..1.25).contains(&ratio), "{mode}, {len}: {ratio}");
            }
        }
    });
}
