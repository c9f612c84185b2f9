//! `nvfio compare`, on real runs of the simulator with planted faults.

use nvfio_testkit::{fio_program, run};
use serde_json::Value;

use crate::workspace::Workspace;

/// Sweeps `job`, whose exit status does not matter, into `out`.
fn sweep(here: &Workspace, job: &str, out: &str, flags: &str) {
    here.write("job.fio", &job.replace(' ', "\n"));
    here.nvfio(&format!("sweep job.fio --device sim --page-sizes 4k --out {out} {flags}"));
}

#[track_caller]
fn regression(here: &Workspace, base: &str, new: &str) -> Value {
    let finished = here.nvfio(&format!("compare {base} {new} --json"));
    assert_eq!(finished.status.code(), Some(1), "{finished}");
    serde_json::from_str(&finished.stdout).unwrap()
}

fn figure<'a>(comparison: &'a Value, name: &str) -> Option<&'a Value> {
    comparison["figures"].as_array().unwrap().iter().find(|figure| figure["figure"] == name)
}

#[test]
fn errors_that_were_let_pass_timeouts_and_resets_are_regressions() {
    let here = Workspace::with_job("");
    let job = "[a] rw=randread size=1m continue_on_error=all";
    sweep(&here, job, "base", "--repeat 2");
    sweep(&here, &format!("{job} sim_fault=media-error:50"), "errors", "--repeat 2");
    let comparison = regression(&here, "base", "errors");
    let errors = figure(&comparison, "errors_per_repeat").unwrap();
    assert!(errors["base"] == 0.0 && errors["new"] == 1.0 && errors["verdict"] == "worse");
    here.nvfio("compare base errors").said(&["Only NEW has a warning from drive sim"]);
    let unchanged = here.nvfio("compare errors errors");
    assert!(!unchanged.succeeded().stdout.contains("WORSE"), "{unchanged}");

    for (fault, words) in [("stall", "was aborted"), ("hang", "was reset")] {
        sweep(
            &here,
            &format!("{job} sim_fault={fault}:50 nvme_timeout=100ms"),
            fault,
            "--repeat 2",
        );
        let reason = regression(&here, "base", fault)["failures"][0]["reason"].to_string();
        assert!(reason.contains(words), "{reason}");
    }
}

#[test]
fn failed_verification_is_a_regression_whether_or_not_fio_goes_on() {
    let here = Workspace::with_job("");
    let job = |expected: u8, goes_on: &str| {
        format!(
            "[global] size=64k verify=pattern verify_state_save=0 [a] rw=write verify_pattern=17 \
             do_verify=0 [b] stonewall rw=read verify_pattern={expected} continue_on_error={goes_on}"
        )
    };
    for (out, expected, goes_on) in [("base", 17, "all"), ("on", 34, "all"), ("off", 34, "none")] {
        sweep(&here, &job(expected, goes_on), out, "--repeat 2");
    }
    assert_eq!(figure(&regression(&here, "base", "on"), "errors_per_repeat").unwrap()["new"], 16.0);
    assert!(regression(&here, "base", "off")["failures"][0].to_string().contains("verify failed"));
}

/// Two I/Os in a hundred miss the simulator's IOTLB, at a cost that differs from repeat to repeat
/// and dwarfs what a busy machine adds.
#[test]
fn a_tail_that_is_several_times_the_bases_is_worse_although_it_varies() {
    let here = Workspace::with_job("");
    let job = "[a] rw=randread size=400k dma_span=8k sim_iotlb_entries=64 sim_iotlb_miss_cost=1ns";
    // A stand-in for fio, which gives the real one the next cost.
    let fio = here.script(
        "fio",
        &format!(
            "for job; do :; done\n\
             case $job in *.fio) sed -i \"s/cost=1ns/cost=$(head -n 1 costs)/\" \"$job\"; sed -i 1d costs; esac\n\
             exec '{}' \"$@\"",
            fio_program().display()
        ),
    );
    here.write("job.fio", &job.replace(' ', "\n"));
    for (out, costs) in [("base", "100ms 100ms 100ms"), ("new", "330ms 900ms 400ms")] {
        here.write("costs", &costs.replace(' ', "\n"));
        let mut sweep = here
            .command(&format!("sweep job.fio --device sim --page-sizes 4k --repeat 3 --out {out}"));
        run(sweep.env("FIO", &fio)).succeeded();
    }
    let comparison = regression(&here, "base", "new");
    let tail = figure(&comparison, "lat_p99_ns").unwrap();
    assert!(tail["verdict"] == "worse" && tail["note"] == "in every repeat", "{tail}");
}
