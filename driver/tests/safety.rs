//! What safe code must not be able to do through the public API.

use std::sync::{Arc, Barrier, OnceLock};
use std::time::Duration;
use std::{fs, slice, thread};

use nvfio_driver::pci::{Binding, Claim, PciDevice};
use nvfio_driver::sim::{Fault, Simulator, SimulatorOptions};
use nvfio_driver::{
    Controller, ControllerOptions, Io, IoQueue, Mode, Operation, PageSize, QueueOptions,
};
use nvfio_testkit::{bind, in_guest, in_traced_guest};

const READ: Io = Io { operation: Operation::Read, namespace: 0, offset: 0, len: 4096 };

fn claim(drive: u32, mode: Mode) -> Arc<Claim> {
    bind(drive, &mode.to_string());
    let address = format!("{drive:02}:00.0").parse().unwrap();
    Arc::new(Claim::take(PciDevice::find(address).unwrap()).unwrap())
}

fn open(controllers: &[Controller], options: &QueueOptions) -> IoQueue {
    let namespaces: Vec<_> = controllers.iter().map(|c| c.namespace(None).unwrap()).collect();
    IoQueue::open(&namespaces, options).unwrap()
}

fn on_huge_pages(depth: usize) -> QueueOptions {
    let mut options = QueueOptions::new(depth, READ.len);
    options.page_size = Some(PageSize::HUGE);
    options
}

fn read(queue: &mut IoQueue) {
    queue.submit(0, READ).unwrap();
    queue.commit();
    queue.wait().unwrap().outcome.unwrap();
}

#[test]
fn a_claim_whose_controller_runs_is_neither_rebound_nor_attached_again() {
    in_guest(&[], || {
        for (drive, mode) in [(1, Mode::Phys), (2, Mode::Vfio)] {
            let claims = [claim(drive, mode)];
            let attach = || Controller::attach(&claims, mode, &ControllerOptions::default());
            let mut queue = open(&attach().unwrap(), &on_huge_pages(1));
            let again = attach().map(drop).map_err(|error| error.to_string());
            let rebound = claims[0].rebind(&Binding::vfio()).map_err(|error| error.to_string());
            for outcome in [again, rebound] {
                assert!(outcome.unwrap_err().contains("its controller is attached"));
            }
            read(&mut queue);
            drop(queue);
            drop(attach().unwrap());
            claims[0].rebind(&Binding::vfio()).unwrap();
        }
    });
}

#[test]
fn a_tag_in_flight_on_one_drive_is_not_taken_for_another() {
    in_guest(&[], || {
        let claims = [1, 2].map(|drive| claim(drive, Mode::Vfio));
        let controllers = Controller::attach(&claims, Mode::Vfio, &ControllerOptions::default());
        let mut queue = open(&controllers.unwrap(), &on_huge_pages(2));
        let elsewhere = Io { namespace: 1, ..READ };
        assert!(queue.submit_bare(0, READ));
        assert!(!queue.submit_bare(0, elsewhere));
        assert!(queue.submit_bare(1, elsewhere));
    });
}

#[test]
fn a_tag_whose_first_piece_has_ended_is_not_taken() {
    let mut drive = SimulatorOptions::default();
    drive.fault = Some(Fault::Stall(2));
    let controller = Simulator::default().attach(&drive).unwrap();
    let mut queue = open(&[controller], &QueueOptions::new(2, 1 << 20));
    queue.submit(0, Io { len: 1 << 20, ..READ }).unwrap();
    queue.commit();
    assert!(queue.poll().is_none());
    assert!(!queue.submit_bare(0, READ) && queue.submit(0, READ).is_err());
    assert!(queue.submit_bare(1, READ));
}

#[test]
fn a_1_gib_page_is_shared_within_an_address_space_only() {
    let mut options = QueueOptions::new(1, READ.len);
    options.page_size = Some(PageSize::GIGANTIC);
    let [one, other] = [(); 2].map(|()| Simulator::default().attach(&Default::default()).unwrap());
    let queues = [&one, &one, &other].map(|drive| open(slice::from_ref(drive), &options));
    let from_first =
        |n: usize| queues[n].memory().addr().get().abs_diff(queues[0].memory().addr().get());
    assert!(from_first(1) < 1 << 30 && from_first(2) >= 1 << 30);
}

/// The start and length of each mapping of a drive's registers.
static REGISTERS: OnceLock<Vec<(usize, usize)>> = OnceLock::new();
/// Passed once when a thread is held, and again to let it go.
static HELD: Barrier = Barrier::new(2);

fn protect_registers(protection: i32) {
    for &(start, len) in REGISTERS.get().unwrap() {
        // SAFETY: `hold` undoes it before any access is tried again.
        assert_eq!(unsafe { libc::mprotect(start as *mut _, len, protection) }, 0);
    }
}

extern "C" fn hold(_: i32) {
    protect_registers(libc::PROT_READ | libc::PROT_WRITE);
    HELD.wait();
    HELD.wait();
}

/// Holds the next thread that stores to a register, as the scheduler may: just before that store.
fn hold_next_register_write() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let ranges = maps.lines().filter(|line| line.contains("vfio")).map(|line| {
        let mut bounds = line.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16));
        let [start, end] = [(); 2].map(|()| bounds.next().unwrap().unwrap());
        (start, end - start)
    });
    REGISTERS.set(ranges.collect()).unwrap();
    // SAFETY: the fault comes in the driver's store, which holds no lock that `hold` takes.
    unsafe { libc::signal(libc::SIGSEGV, hold as *const () as usize) };
    protect_registers(libc::PROT_NONE);
}

#[test]
fn a_doorbell_write_that_is_under_way_never_meets_a_reset() {
    in_traced_guest("pci_nvme_mmio_write", &["--drive", "null,iops=10"], |trace| {
        let mut without_shadow = ControllerOptions::default();
        without_shadow.shadow_doorbells = false;
        let controllers =
            Controller::attach(&[claim(1, Mode::Vfio)], Mode::Vfio, &without_shadow).unwrap();
        let mut impatient = on_huge_pages(64);
        impatient.timeout = Duration::from_millis(20);
        let (mut failing, mut slow) =
            (open(&controllers, &impatient), open(&controllers, &on_huge_pages(1)));
        let at_first = trace.count("addr");
        read(&mut slow);
        assert_eq!(trace.count("addr"), at_first + 1);

        slow.submit(0, READ).unwrap();
        hold_next_register_write();
        let after_reset = thread::scope(|scope| {
            scope.spawn(|| slow.commit());
            HELD.wait();
            (0..64).for_each(|tag| failing.submit(tag, READ).unwrap());
            failing.commit();
            while failing.wait().is_some() {}
            let writes = trace.count("addr");
            HELD.wait();
            writes
        });
        assert!(controllers[0].failure().is_some());
        assert_eq!(trace.count("addr"), after_reset);
    });
}
