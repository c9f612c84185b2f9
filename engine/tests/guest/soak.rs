//! The long runs of `scripts/soak`.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use nvfio_driver::pci::{Claim, PciDevice};
use nvfio_driver::{Controller, ControllerOptions, IoQueue, Mode, PageSize, QueueOptions};
use nvfio_testkit::{Fio, bind, in_guest, status_bytes};

use crate::{FIRST, SECOND, free_2m_pages, start};

/// Anonymous memory may wander by this much. A leak of 32 bytes an I/O would be many times more.
const SLACK: u64 = 1 << 20;

fn count(process: u32, folder: &str) -> usize {
    std::fs::read_dir(format!("/proc/{process}/{folder}")).unwrap().count()
}

/// What must not grow at all: descriptors, threads, and hugepages in use.
fn holdings(process: u32) -> [usize; 3] {
    [count(process, "fd"), count(process, "task"), free_2m_pages()]
}

#[test]
#[ignore = "takes 20 minutes: scripts/soak runs it"]
fn twenty_minutes_of_verified_mixed_io() {
    const MINUTES: u64 = 20;
    in_guest(&["--cpus", "2", "--timeout", "30m"], || {
        bind(1, "phys");
        bind(2, "vfio");
        let mut fio = Fio::new(&format!(
            "rw=randrw bssplit=4k/70:20k/25:640k/5 size=64m iodepth=16 time_based runtime={MINUTES}m
             verify=crc32c verify_backlog=256 verify_fatal=1 verify_state_save=0
             [plain] filename={FIRST} [walking] filename={FIRST} offset=64m dma_span=32m dma_span_order=random
             [optimistic] filename={SECOND} dma_policy=optimistic
             [tracked] filename={SECOND} offset=64m dma_policy=tracked fsync=500"
        ));
        let child = start(&mut fio);
        let sample = |_| {
            sleep(Duration::from_secs(60));
            (status_bytes(child.id(), "RssAnon"), holdings(child.id()))
        };
        let samples: Vec<_> = (1..MINUTES).map(sample).collect();
        println!(
            "each minute, anonymous bytes and [descriptors, threads, free hugepages]: {samples:?}"
        );
        let run = fio.wait_for(child);
        run.succeeded();
        for job in run.jobs() {
            println!(
                "{}: {} reads, {} writes",
                job["jobname"], job["read"]["total_ios"], job["write"]["total_ios"]
            );
            assert!(job["error"] == 0 && job["read"]["total_ios"] != 0);
        }
        // The first minutes fault the buffers in.
        let (memory, held) = samples[2];
        assert!(samples[2..].iter().all(|sample| sample.0 <= memory + SLACK && sample.1 == held));
    });
}

#[test]
#[ignore = "takes 2 minutes: scripts/soak runs it"]
fn two_hundred_attachments_in_each_mode_leak_nothing() {
    in_guest(&[], || {
        let process = std::process::id();
        for mode in Mode::ALL {
            bind(1, &mode.to_string());
            let cycle = || {
                let claim = Claim::take(PciDevice::find(FIRST.parse().unwrap()).unwrap()).unwrap();
                let controllers =
                    Controller::attach(&[Arc::new(claim)], mode, &ControllerOptions::default());
                let mut options = QueueOptions::new(32, 4096);
                options.page_size = Some(PageSize::HUGE);
                let namespace = controllers.unwrap()[0].namespace(None).unwrap();
                IoQueue::open(&[namespace], &options).unwrap().close().unwrap();
            };
            let pinned = || ["VmLck", "VmPin"].map(|counter| status_bytes(process, counter));
            cycle();
            let (memory, held) = (status_bytes(process, "VmSize"), holdings(process));
            (0..200).for_each(|_| cycle());
            assert_eq!((holdings(process), pinned()), (held, [0, 0]), "{mode}");
            assert!(status_bytes(process, "VmSize") <= memory + SLACK, "{mode}");
        }
    });
}
