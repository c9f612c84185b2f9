//! Whole sweeps on the host, through real fio and the simulated controller.

use nvfio_testkit::{fio_program, run};

use crate::workspace::Workspace;

const SHORT: &str = "sweep job.fio --device sim --page-sizes 4k --repeat 1";

#[test]
fn a_job_file_from_elsewhere_runs_and_touches_nothing_that_it_names() {
    let here = Workspace::with_job("");
    let job = "\u{feff}[global]\nioengine=libaio\nuserspace_reap\ndirectory=.\nfilename=victim\n\
               iodepth=99\ninclude more.inc\n\n[<b>&\"fill\"]\nrw=write\nunlink=1\nwrite_bw_log=log\n\n\
               [check]\nstonewall\nrw=randread\nnumjobs=2\nwrite_iolog=victim\n";
    here.write("job.fio", &job.replace('\n', "\r\n"));
    here.write("more.inc", "size=${SIZE}\nblocksize=8k\n");
    here.write("victim", "precious");
    let arguments =
        "sweep --page-sizes 2m --iodepths 1,4 --repeat 2 --out out --device sim job.fio";
    run(here.command(arguments).env("SIZE", "1m")).succeeded().said(&[
        "directory=., filename=victim: the sweep chooses the drive",
        "userspace_reap: belongs to the file's own engine",
        "[4/4",
        "Simulated drive",
    ]);
    assert_eq!(here.read("victim"), "precious");
    assert_eq!(here.bash("ls -A"), "job.fio\nmore.inc\nout\nvictim");
    assert_eq!(
        here.summary(
            "out",
            "job direction iodepth numjobs bs device mode page_size emulated repeats"
        ),
        [
            "<b>&\"fill\" write 1 1 8192 sim sim 2097152 true 2",
            "<b>&\"fill\" write 4 1 8192 sim sim 2097152 true 2",
            "check read 1 2 8192 sim sim 2097152 true 2",
            "check read 4 2 8192 sim sim 2097152 true 2",
        ]
    );
    let deep = &here.json("out/runs/002-1.fio.json")["jobs"][1];
    assert_eq!(deep["job options"]["iodepth"], "4");
    assert_eq!(deep["read"]["io_bytes"], 2 << 20);
}

#[test]
fn a_cell_that_ran_otherwise_than_labelled_fails() {
    let here = Workspace::with_job("[a] size=1m");
    let tampering = r#"for last; do :; done
        [ ! -f "$last" ] || sed -i s/dma_page_size=4096/dma_page_size=2m/ "$last"
        exec "$REAL_FIO" "$@""#;
    let mut sweep =
        here.command("sweep job.fio --device sim --page-sizes 4k,2m --repeat 1 --out out");
    sweep.env("REAL_FIO", fio_program());
    run(sweep.env("FIO", here.script("fio", tampering))).failed_with(&[
        "the cell's page size is 4096, but the engine ran with 2097152",
        "1 of 2 cells failed",
    ]);
    assert_eq!(here.summary("out", "page_size"), ["2097152"]);
}

#[test]
fn the_exit_status_tells_of_failed_cells_and_on_request_of_skipped_ones() {
    let here = Workspace::with_job("[a] size=1m");
    let sweep = |flags: &str| here.nvfio(&format!("{SHORT} {flags}"));
    sweep("--out a --modes sim,vfio").succeeded().said(&["no vfio mode", "pass --vm"]);
    sweep("--out b --modes sim,vfio --require-all").failed_with(&["1 of 2 cells were skipped"]);
    sweep("--out c --modes vfio").failed_with(&["no cell could run"]);
    sweep("--out d --bs 1000,4k").failed_with(&["1000", "1 of 2 cells failed"]);
    assert_eq!(here.summary("d", "bs"), ["4096"]);
}

#[test]
fn results_are_never_overwritten_or_mixed() {
    let here = Workspace::with_job("[a] size=1m");
    let sweep = |flags: &str| here.nvfio(&format!("{SHORT} --out out {flags}"));
    sweep("").succeeded();
    let first = here.read("out/runs/001-1.fio.json");
    sweep("").failed_with(&["already holds results"]);
    for other in ["--runtime 9s", "--iodepths 2", "--set rw=write", "--write-limit 1m"] {
        sweep(&format!("--resume {other}")).failed_with(&["cannot resume"]);
    }
    sweep("--resume").succeeded();
    assert_eq!(here.read("out/runs/001-1.fio.json"), first);
}

#[test]
fn finished_repeats_outlive_a_failure_on_resuming() {
    let here = Workspace::with_job("[a] size=1m");
    let sweep = "sweep job.fio --device sim --page-sizes 4k --out out --resume --repeat";
    here.nvfio(&format!("{sweep} 2")).succeeded();
    let before = here.summary("out", "job lat_p50_ns repeats");

    let failing = r#"case $1 in --eta=never) exit 1 ;; esac; exec "$REAL_FIO" "$@""#;
    let mut more = here.command(&format!("{sweep} 3"));
    run(more.env("REAL_FIO", fio_program()).env("FIO", here.script("fio", failing)))
        .failed_with(&["Failed sim 4k (after 2 of 3 repeats)", "of all I/Os, of 2 repeats"]);
    assert_eq!(here.summary("out", "job lat_p50_ns repeats"), before);
    assert_eq!(here.summary("out", "repeats repeats_planned"), ["2 3"]);
}

#[test]
fn flags_that_contradict_each_other_are_refused() {
    let here = Workspace::with_job("[a] size=1m");
    for (flags, words) in [
        ("--count", "--count"),
        ("--iommu lazy", "--iommu"),
        ("--device sim", "--device sim alone"),
        ("--pin 1000", "the CPUs here are"),
        ("--set numjobs=2*2", "plain number"),
        ("--set directory=/", "cannot be set"),
        ("--engine absent.so", "no such file"),
    ] {
        here.nvfio(&format!("{SHORT} {flags}")).failed_with(&[words]);
    }
    assert_eq!(here.bash("ls -A"), "job.fio");
}

#[test]
fn a_set_of_buffers_that_a_policy_cannot_hold_is_said_not_to_fit() {
    let here = Workspace::with_job("[a] size=16m");
    here.nvfio(
        "sweep job.fio --device sim --page-sizes 4k --policies optimistic,tracked --spans 256k,4m \
         --set dma_quota=1m --set dma_policy_age=1h --repeat 1 --out out",
    )
    .succeeded()
    .said(&["In 2 rows, the buffers in use did not fit"]);
    for row in here.rows("out/summary.csv") {
        assert_eq!(row["remarks"].contains("did not fit"), row["span"] == "4194304", "{row:?}");
    }
}
