//! What goes wrong while a job runs.

use std::thread::sleep;
use std::time::Duration;

use nvfio_testkit::{Fio, bind, in_guest, in_traced_guest, shell};

use crate::{FIRST, MODES, SECOND, free_2m_pages, signal, start};

const SETTLE: Duration = Duration::from_millis(500);

fn endless(options: &str) -> Fio {
    Fio::new(&format!("[a] rw=randread iodepth=16 time_based runtime=600 {options}"))
}

#[test]
fn a_media_error_reaches_fio_on_its_io_in_words() {
    // The read error lies in the fourth piece of the second 2 MiB.
    in_guest(&["--drive", "fail-read=7200,fail-write=9"], || {
        bind(1, "vfio");
        let job = |options: &str| {
            Fio::new(&format!("[a] filename={FIRST} size=8m iodepth=4 {options}")).run()
        };
        job("rw=read").failed_with(&["Unrecovered Read Error", "offset=3686400, buflen=4096"]);
        job("rw=read bs=2m")
            .failed_with(&["Unrecovered Read Error", "offset=2097152, buflen=2097152"]);
        job("rw=write dma_policy=strict").failed_with(&["Write Fault", "offset=4096, buflen=4096"]);
        let run = job("rw=read bs=2m continue_on_error=all");
        assert!(
            run.jobs()[0]["total_err"] == 1 && run.jobs()[0]["first_error"] == libc::EIO,
            "{}",
            *run
        );
    });
}

#[test]
fn an_overdue_command_is_aborted_then_reset_and_other_drives_go_on() {
    in_traced_guest("pci_nvme_admin_cmd", &["--drive", "iops=10", "--drive", "null"], |trace| {
        (1..=2).for_each(|drive| bind(drive, "vfio"));
        for mode in MODES {
            let aborts = || trace.count("NVME_ADM_CMD_ABORT");
            let before = aborts();
            let run = endless(&format!(
                "filename={FIRST} dma_mode={mode} dma_rebind=1 nvme_timeout=200ms
                 [patient] filename={FIRST} time_based runtime=600
                 [elsewhere] filename={SECOND} size=1m
                 [later] stonewall filename={FIRST} size=4k"
            ))
            .run();
            run.failed_with(&["within 200ms and could not be aborted"]);
            let failed: Vec<_> = run.jobs().iter().map(|job| job["error"] != 0).collect();
            assert_eq!(failed, [true, true, false, false], "{}", *run);
            assert!(aborts() > before);
        }
    });
}

#[test]
fn a_drive_that_goes_away_fails_its_job_without_a_crash() {
    in_guest(&["--drive", "null", "--drive", "null", "--drive", "null"], || {
        for (number, mode) in (1..).zip(MODES) {
            bind(number, mode);
            let mut fio = endless(&format!(
                "filename=0{number}.00.0 dma_mode={mode} nvme_shadow_doorbells=0"
            ));
            let child = start(&mut fio);
            sleep(SETTLE);
            let device = format!("/sys/bus/pci/devices/0000:0{number}:00.0");
            shell(&match mode {
                // Nothing holds this up: the kernel takes the device and its domain away.
                "phys" => format!("echo 1 > {device}/remove"),
                // VFIO would hold a removal up, so the link is cut: its port forwards nothing.
                _ => format!(r"printf '\0\0' | dd of={device}/../config bs=2 seek=2 conv=notrunc"),
            });
            fio.wait_for(child).failed_with(&["an I/O failed: the ", "No such device"]);
        }
    });
}

#[test]
fn an_interrupt_drains_the_queue_and_shuts_the_drive_down() {
    in_traced_guest("pci_nvme_mmio_shutdown_set", &["--drive", "iops=100"], |trace| {
        for mode in MODES {
            bind(1, mode);
            let shutdowns = || trace.count("");
            let (before, pages) = (shutdowns(), free_2m_pages());
            let mut fio = endless(&format!(
                "filename={FIRST} dma_mode={mode} [never] stonewall filename={FIRST}"
            ));
            let child = start(&mut fio);
            sleep(SETTLE);
            signal(&child, "INT");
            let run = fio.wait_for(child);
            assert_eq!((shutdowns(), free_2m_pages()), (before + 1, pages), "{mode}");
            let (bytes, ios) = (&run.jobs()[0]["read"]["io_bytes"], &run.statistics()[0]["ios"]);
            assert_eq!(bytes.as_u64(), ios.as_u64().map(|ios| ios * 4096), "{mode}");
        }
    });
}
