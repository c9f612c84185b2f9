//! How a sweep repeats: in rounds, several runs to a fio, and until it knows enough.

use std::collections::BTreeSet;

use nvfio_testkit::{Finished, fio_program, run};

use crate::workspace::{Workspace, number};

const JOB: &str = "[a] rw=randread norandommap time_based runtime=50ms";

/// Returns also how many times fio ran jobs.
fn sweep(here: &Workspace, flags: &str) -> (Finished, usize) {
    let counting = r#"[ "$1" != --eta=never ] || echo >>starts; exec "$REAL_FIO" "$@""#;
    here.write("starts", "");
    let mut sweep = here.command(&format!("sweep job.fio --device sim {flags}"));
    let ending = run(sweep.env("REAL_FIO", fio_program()).env("FIO", here.script("fio", counting)));
    (ending, here.read("starts").len())
}

#[test]
fn short_runs_share_a_fio_and_each_keeps_its_own_figures() {
    for (job, jobs) in [(JOB.to_owned(), 1), (format!("{JOB} [b] time_based runtime=50ms"), 2)] {
        let here = Workspace::with_job(&job);
        let (ending, starts) = sweep(&here, "--page-sizes 4k,2m --bs 4k,8k --repeat 4 --out out");
        ending.succeeded();
        assert!(starts < 12, "{starts} starts for 16 runs");
        assert_eq!(here.summary("out", "repeats"), vec!["4"; 4 * jobs]);

        let record = here.json("out/run.json");
        for (cell, repeat) in (0..4).flat_map(|cell| (0..4).map(move |repeat| (cell, repeat))) {
            let file =
                |kind| here.json(&format!("out/runs/00{}-{}.{kind}.json", cell + 1, repeat + 1));
            let (own, fio, settings) =
                (file("nvfio"), file("fio"), &record["cells"][cell]["settings"]);
            assert_eq!(
                (&own["round"], fio["jobs"].as_array().unwrap().len()),
                (&repeat.into(), jobs)
            );
            let (engine, reads) = (&own["engine"][0], &fio["jobs"][0]["read"]);
            assert_eq!(engine["page_size"], settings["page_size"]);
            let bytes = reads["total_ios"].as_u64().unwrap() * settings["bs"].as_u64().unwrap();
            assert_eq!(reads["io_bytes"], bytes);
        }
    }
    let alone = Workspace::with_job(&format!("{JOB} exitall"));
    assert_eq!(sweep(&alone, "--page-sizes 4k --repeat 4").1, 4);
}

#[test]
fn a_run_that_fails_takes_no_other_in_its_fio_with_it() {
    let here = Workspace::with_job(JOB);
    let (ending, _) = sweep(&here, "--page-sizes 4k --bs 4k,8k,16k,32k,64k,1000 --out out");
    ending.failed_with(&["Failed sim 4k, bs 1000", "1 of 6 cells failed"]);
    assert_eq!(here.summary("out", "repeats"), ["5"; 5]);
}

#[test]
fn precision_ends_a_sweep_once_it_is_reached_and_time_when_it_is_not() {
    let here = Workspace::with_job(&format!("{JOB} rate_iops=1000"));
    let grid = "--page-sizes 4k,2m --out out --resume";
    sweep(&here, &format!("{grid} --precision 50")).0.succeeded();
    let repeats = || BTreeSet::from_iter(here.summary("out", "repeats"));
    assert!(repeats().len() == 1 && repeats().first().unwrap().parse::<u32>().unwrap() >= 6);
    assert!(!here.read("out/summary.md").contains("not reached"));

    let here = Workspace::with_job(JOB);
    let (ending, _) = sweep(&here, &format!("{grid} --repeat 1 --precision 0.1 --time 6s"));
    ending.succeeded().said(&["The precision of 0.1% was not reached", "more --time"]);
}

#[test]
fn a_sweep_whose_buffers_cannot_have_worked_the_iotlb_says_so() {
    let here = Workspace::with_job(JOB);
    let warns = |flags| {
        let ending = sweep(&here, &format!("--page-sizes 4k,2m --repeat 1 {flags}")).0;
        ending.succeeded().stdout.contains("which an IOTLB may hold")
    };
    assert_eq!(["--out near", "--spans 64m --out far"].map(warns), [true, false]);
}

#[test]
fn an_axis_can_apply_to_one_section() {
    let here = Workspace::with_job(&format!(
        "{JOB} iodepth=2 percentile_list=95 [load] time_based runtime=50ms"
    ));
    sweep(&here, "--page-sizes 4k --repeat 1 --set load:iodepth=1,8 --out out")
        .0
        .succeeded()
        .said(&["p95"]);
    let rows = [
        "a 2 load:iodepth=1",
        "a 2 load:iodepth=8",
        "load 1 load:iodepth=1",
        "load 8 load:iodepth=8",
    ];
    assert_eq!(here.summary("out", "job iodepth options"), rows);
    sweep(&here, "--set lode:iodepth=1,8").0.failed_with(&["no such section", "a, load"]);
}

#[test]
fn the_engine_times_its_polling() {
    let here = Workspace::with_job("[a] rw=randread time_based runtime=300ms sim_iops=1000");
    sweep(&here, "--page-sizes 4k --repeat 1 --out out").0.succeeded();
    let row = &here.rows("out/summary.csv")[0];
    assert!(5.0 * number(row, "useful_cpu_ns_per_io") < number(row, "cpu_ns_per_io"), "{row:?}");
}
