//! Job files under plain fio, on files, and under the sweep: the same I/O must be done.

mod examples;
mod plain;
mod random;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::{fs, thread};

use nvfio_testkit::{Fio, bind, in_guest};
use serde_json::Value;

use crate::meaning::sweep_in;
use crate::workspace::Workspace;

/// fio mostly sleeps while it starts and stops.
const WORKERS: usize = 4;
const RANDOM_JOBS: u64 = 48;

/// I/Os and bytes, by section and direction.
type Totals = BTreeMap<(String, &'static str), [u64; 2]>;

fn totals(fio_json: &Value) -> Totals {
    let mut totals = Totals::new();
    for job in fio_json["jobs"].as_array().unwrap() {
        for direction in ["read", "write", "trim"] {
            let [ios, bytes] =
                ["total_ios", "io_bytes"].map(|n| job[direction][n].as_u64().unwrap());
            if ios > 0 {
                let name = job["jobname"].as_str().unwrap().to_owned();
                let total = totals.entry((name, direction)).or_default();
                *total = [total[0] + ios, total[1] + bytes];
            }
        }
    }
    totals
}

/// A job file, the sweep's flags, and the options that mean the same in each of plain fio's sections.
#[derive(Debug, Default)]
struct Case {
    job: String,
    flags: &'static str,
    overrides: &'static str,
    /// The sweep may refuse it for this option.
    refusable: Option<&'static str>,
}

impl From<String> for Case {
    fn from(job: String) -> Self {
        Self { job, ..Self::default() }
    }
}

/// Runs a case both ways. Returns the words in it for which it cannot be compared, if there are any.
fn compare(
    Case { job, flags, overrides, refusable }: &Case,
) -> Result<Option<&'static str>, String> {
    let here = Workspace::with_job("");
    here.write("job.fio", job);
    let sweep = sweep_in(&here, flags);
    if let Some(name) =
        refusable.filter(|name| !sweep.status.success() && sweep.to_string().contains(name))
    {
        return Ok(Some(name));
    }
    let mut causes =
        examples::NOT_FOR_THE_SIMULATOR.split(' ').filter(|words| job.contains(words)).peekable();
    if causes.peek().is_some() {
        let named = causes.find(|words| sweep.stderr.contains(words.trim_end_matches('=')));
        let refused = named.filter(|_| !sweep.status.success() && !here.path("out").exists());
        return refused.map(Some).ok_or(format!("it was not refused for what it is: {sweep}"));
    }
    if let Some((words, lack)) = examples::NOT_FOR_FILES.into_iter().find(|it| job.contains(it.0)) {
        let is_right =
            sweep.status.success() || lack.is_some_and(|lack| sweep.to_string().contains(lack));
        return is_right.then_some(Some(words)).ok_or(sweep.to_string());
    }
    if !sweep.status.success() {
        return Err(sweep.to_string());
    }
    let plain = plain::run(job, overrides)?;
    for cell in 1..=here.json("out/run.json")["cells"].as_array().unwrap().len() {
        let swept = totals(&here.json(&format!("out/runs/{cell:03}-1.fio.json")));
        if swept != plain.totals {
            return Err(format!("on files: {:?}\nswept:    {swept:?}", plain.totals));
        }
    }
    let rows = here.rows("out/summary.csv");
    for ((job, direction), sizes) in &plain.sizes {
        let row = rows.iter().find(|row| row["job"] == *job && row["direction"] == *direction);
        let row = row.ok_or(format!("{job} has no row for its {direction}s"))?;
        let is_true = match row["bs"].parse::<u64>() {
            Ok(size) => sizes.iter().eq([&size]),
            Err(_) => {
                !row["bs"].contains("average") && (sizes.len() > 1 || !row["bs"].contains(','))
            }
        };
        if !is_true || row.get("remarks").is_some_and(|remarks| remarks.contains("counted other")) {
            return Err(format!("on files the sizes were {sizes:?}, and the row is {row:?}"));
        }
    }
    Ok(None)
}

/// Compares named jobs, and returns how many of them ran.
#[track_caller]
fn compare_all(jobs: Vec<(String, Case)>) -> usize {
    let (queue, outcomes) = (Mutex::new(jobs.iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some((name, case)) = next() {
            let outcome = compare(case)
                .map_err(|why| format!("{name} {}:\n{}\n{why}\n", case.flags, case.job));
            outcomes.lock().unwrap().push(outcome);
        }
    };
    thread::scope(|scope| (0..WORKERS).for_each(|_| drop(scope.spawn(work))));
    let (mut ran, mut refused, mut wrong) = (0, BTreeMap::<_, usize>::new(), Vec::new());
    for outcome in outcomes.into_inner().unwrap() {
        match outcome {
            Ok(None) => ran += 1,
            Ok(Some(cause)) => *refused.entry(cause).or_default() += 1,
            Err(why) => wrong.push(why),
        }
    }
    println!("of {} jobs, {ran} ran alike, and these could not: {refused:?}", jobs.len());
    assert!(wrong.is_empty(), "{} went wrong:\n{}", wrong.len(), wrong.join("\n"));
    ran
}

#[test]
fn each_of_fios_examples_does_the_same_io_or_is_refused_for_what_it_is() {
    let folder = Workspace::with_job("").fio_source().join("examples");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "fio"));
    let scaled = |path: std::path::PathBuf| {
        (
            path.display().to_string(),
            examples::scaled_down(&fs::read_to_string(path).unwrap()).into(),
        )
    };
    assert!(compare_all(paths.map(scaled).collect()) > 40);
}

#[test]
fn random_jobs_do_the_same_io() {
    let count = std::env::var("NVFIO_RANDOM_JOBS").map_or(RANDOM_JOBS, |n| n.parse().unwrap());
    let jobs: Vec<_> =
        (0..count).map(|seed| (format!("seed {seed}"), random::case(seed))).collect();
    let certain = jobs.iter().filter(|(_, case)| case.refusable.is_none()).count();
    assert!(compare_all(jobs) >= certain);
}

#[test]
fn a_skipping_job_ends_as_it_would_at_its_files_end() {
    // In a block, in a gap, at the end of each, at an offset, and twice.
    let ends = [
        "size=36k",
        "size=46k",
        "size=44k",
        "size=48k",
        "size=46k\noffset=1m",
        "size=48k\nloops=2",
    ];
    let job = |end: &str| (end.to_owned(), format!("[a]\nrw=write:4k\nbs=12k\n{end}\n").into());
    assert_eq!(compare_all(ends.map(job).into()), ends.len());
}

const SAMPLE: &str = "[global] size=256k iodepth=4 randseed=7
    [own] rw=randwrite bssplit=4k/60:16k/40 verify=crc32c numjobs=2
    [other] rw=write bs=12k verify=md5 nrfiles=2 sync=1 fdatasync=4
    [mixed] rw=randrw rwmixread=70 bs=4k,8k offset=64k loops=2
    [fill] stonewall filename=shared rw=write bs=32k verify=crc32c do_verify=0
    [check] wait_for=fill filename=shared rw=read bs=32k verify=crc32c";

/// It also has what takes a real drive or the kernel, to spare another guest.
#[test]
fn in_the_guest_the_engine_and_io_uring_do_the_same_io() {
    in_guest(&["--drive=size=32m", "--hugepages-2m=0", "--hugepages-1g=0", "--memory=1g"], || {
        let here = Workspace::with_job(SAMPLE);
        let sweep = "sweep job.fio --device 01:00.0 --modes vfio,io_uring --page-sizes 4k \
                     --repeat 1 --destroy-data";
        here.nvfio(&format!("{sweep} --require-all --out both")).succeeded();
        let plain = plain::run(&here.read("job.fio"), "").unwrap().totals;
        for cell in ["001", "002"] {
            assert_eq!(
                totals(&here.json(&format!("both/runs/{cell}-1.fio.json"))),
                plain,
                "{cell}"
            );
        }

        here.nvfio(&format!("{sweep} --section mixed --set prio=3 --out prio"))
            .succeeded()
            .said(&["Skipped vfio 4k: only libaio, io_uring and io_uring-poll can obey prio=3"]);
        assert_eq!(here.json("prio/runs/002-1.fio.json")["jobs"][0]["job options"]["prio"], "3");

        bind(1, "vfio");
        let chain =
            "filename=0000.01.00.0 size=64k [a] dma_mode=vfio [b] wait_for=a dma_mode=iommufd";
        let lines = Fio::new(chain).passes().statistics();
        assert!(lines.iter().map(|line| &line["mode"]).eq(["vfio", "iommufd"]), "{lines:?}");
    });
}
