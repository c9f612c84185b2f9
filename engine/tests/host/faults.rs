//! The faults that QEMU cannot produce.

use nvfio_testkit::Fio;

use crate::common::assert_refused;

/// Two jobs that would run for an hour.
fn with_fault(fault: &str) -> Fio {
    Fio::new(&format!(
        "[a] filename=sim sim_fault={fault} nvme_timeout=50ms numjobs=2 iodepth=4
         time_based runtime=3600 continue_on_error=all"
    ))
}

#[test]
fn a_failed_controller_ends_every_job_on_it_with_the_reason() {
    for (fault, words) in [
        ("hang:100", "could not be aborted, so the controller was reset"),
        ("fatal:100", "fatal status"),
        ("removal:100", "it was removed"),
        ("unknown-id:100", "is unknown or was completed before"),
        ("repeated-id:100", "is unknown or was completed before"),
    ] {
        let run = with_fault(fault).run();
        run.failed_with(&[words]);
        assert!(run.jobs().len() == 2 && run.jobs().iter().all(|job| job["error"] != 0), "{fault}");
    }
}

#[test]
fn an_abort_that_works_costs_one_job_and_the_other_goes_on() {
    let run =
        Fio::new("[a] filename=sim sim_fault=stall:5 nvme_timeout=20ms numjobs=2 size=1m").run();
    run.failed_with(&["was aborted"]);
    let mut errors: Vec<_> = run.jobs().iter().map(|job| job["error"].as_i64().unwrap()).collect();
    errors.sort_unstable();
    assert_eq!(errors, [0, libc::ETIMEDOUT.into()]);
}

#[test]
fn a_later_section_gets_a_fresh_controller() {
    let job = "filename=sim sim_fault=fatal:20 [long] size=1m [short] stonewall size=64k";
    let run = Fio::new(job).run();
    assert!(run.jobs()[0]["error"] != 0 && run.jobs()[1]["read"]["total_ios"] == 16, "{}", *run);
}

#[test]
fn a_failed_flush_fails_the_job() {
    let job = "[a] filename=sim sim_fault=media-error:2 rw=write size=4k end_fsync=1";
    Fio::new(job).run().failed_with(&["NVMe status 0x281"]);
}

#[test]
fn a_controller_that_does_not_come_up_is_refused() {
    assert_refused(with_fault("never-ready"), &["did not get ready within 500ms"]);
    assert_refused(with_fault("bad-identify"), &["nonsense for the block size"]);
}

#[test]
fn a_retried_command_keeps_its_place_among_those_that_depend_on_it() {
    let zones = "sim_format=zoned zonemode=zbd rw=write bs=64k";
    for job in [
        "rw=trimwrite sim_fault=interrupted:1".to_owned(),
        "rw=trimwrite sim_fault=interrupted:7 dma_policy=strict iodepth_batch=4".to_owned(),
        format!("{zones} sim_fault=interrupted:5"),
        format!("{zones} sim_fault=interrupted:5 zone_append=1"),
    ] {
        let job = format!("[a] filename=sim size=4m verify=crc32c iodepth=4 {job}");
        assert_eq!(Fio::new(&job).passes().statistics()[0]["retries"], 1, "{job}");
    }
}

/// The simulator counts its commands from each reset.
#[test]
fn a_drive_is_not_reset_between_jobs_that_differ_only_in_what_it_lacks() {
    let jobs = "filename=sim sim_fault=media-error:12 size=32k iodepth=8 [a] dma_page_size=4k \
                [b] stonewall dma_page_size=2m iodepth_batch_submit=8";
    let errors = |jobs: &str| {
        let run = Fio::new(jobs).run();
        Vec::from_iter(run.jobs().iter().map(|job| job["error"] != 0))
    };
    assert_eq!(errors(jobs), [false, true]);
    assert_eq!(errors(&format!("{jobs} nvme_timeout=9s")), [false, false]);
}
