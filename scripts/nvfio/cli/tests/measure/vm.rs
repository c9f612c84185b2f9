//! `nvfio sweep --vm`, started on the host.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nvfio_testkit::eventually;

use crate::workspace::{Workspace, number};

#[test]
fn every_mode_verifies_and_the_platform_is_recorded() {
    let here = Workspace::with_job("[v] rw=randwrite size=1m iodepth=4 verify=crc32c");
    here.nvfio(
        "sweep job.fio --vm --cpus 1 --iommu lazy --modes phys,vfio,iommufd,io_uring-poll,io_uring_cmd,libaio \
         --page-sizes 4k,1g --domains strict --repeat 1 --require-all --out out",
    )
    .succeeded()
    .said(&["Emulated drive", "The data verified in 8 set-ups", "Report: out/report.html"]);
    let mut cells = here.summary("out", "mode page_size domain emulated");
    cells.dedup();
    let expected = "io_uring-poll strict true,io_uring_cmd strict true,iommufd 1073741824 true,\
                    iommufd 4096 true,libaio strict true,phys 1073741824 true,vfio 1073741824 true,\
                    vfio 4096 true";
    assert_eq!(cells.join(","), expected);

    let run = here.json("out/run.json");
    let platform = &run["platform"];
    assert_eq!(platform["iommu"], "Intel VT-d");
    assert_eq!(platform["iommu_setting"], "lazy");
    assert_eq!(platform["drives"][0]["serial"], "nvfio1");
    assert_eq!(platform["drives"][0]["job_cpus"], "0");
    assert_eq!(run["command"].as_array().unwrap()[..3], ["nvfio", "sweep", "job.fio"]);
}

#[test]
fn without_an_iommu_the_vfio_cells_are_listed_with_a_remedy() {
    let here = Workspace::with_job("[a] size=1m");
    here.nvfio(
        "sweep job.fio --vm --cpus 1 --iommu none --modes phys,vfio --page-sizes 2m --repeat 1 --out out",
    )
    .succeeded()
    .said(&["Skipped vfio", "intel_iommu=on"]);
    assert_eq!(here.summary("out", "mode"), ["phys"]);
}

#[test]
fn a_mode_that_would_leave_out_the_flushes_is_skipped() {
    let here = Workspace::with_job("[a] rw=write size=64k fsync=4 [b] stonewall rw=trim size=1m");
    here.nvfio("sweep job.fio --vm --cpus 1 --modes io_uring,io_uring-poll --repeat 1 --out out")
        .succeeded()
        .said(&["a polled io_uring cannot flush"]);
    assert_eq!(here.summary("out", "mode direction"), ["io_uring trim", "io_uring write"]);
}

#[test]
fn policies_run_with_and_without_the_sidecore() {
    let here = Workspace::with_job("[a] size=1m iodepth=4");
    here.nvfio(
        "sweep job.fio --vm --modes iommufd --page-sizes 4k --policies static,strict \
         --sidecore off,on --repeat 1 --require-all --out out",
    )
    .succeeded();
    assert_eq!(
        here.summary("out", "policy sidecore"),
        ["static false", "strict false", "strict true"]
    );
    assert_eq!(here.json("out/run.json")["platform"]["drives"][0]["job_cpus"], "1");
    for row in here.rows("out/summary.csv") {
        assert_eq!(number(&row, "map_calls_per_io") >= 1.0, row["policy"] == "strict", "{row:?}");
    }
}

#[test]
fn an_interrupted_sweep_says_how_to_go_on() {
    let here = Workspace::with_job("[a] time_based runtime=1h");
    let mut sweep =
        here.command("sweep job.fio --vm --cpus 1 --modes vfio --page-sizes 4k --out out");
    let child = sweep.stderr(Stdio::piped()).spawn().unwrap();
    eventually(|| here.path("out/run.json").exists().then_some(()));
    kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGINT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--out out --resume"), "{output:?}");
}

#[test]
fn a_file_behind_a_drive_is_written_only_on_request() {
    let here = Workspace::with_job("[a] rw=write");
    here.write("disk", "precious");
    here.nvfio("sweep job.fio --vm --drive file=disk").failed_with(&["--destroy-data"]);
    assert_eq!(here.read("disk"), "precious");
}
