//! Every figure and label of a real run is true, or is withheld with the reason.

use std::fs;

use nvfio_testkit::number as figure;

use crate::meaning::{jobs, sweep, sweep_in};
use crate::workspace::{Row, Workspace, number};

/// The rows of a sweep that must succeed, and say these words.
#[track_caller]
fn rows(job: &str, flags: &str, words: &[&str]) -> (Workspace, Vec<Row>) {
    let (here, finished) = sweep(job, flags);
    finished.succeeded().said(words);
    let rows = here.rows("out/summary.csv");
    (here, rows)
}

#[test]
fn reads_that_verify_between_the_writes_have_the_rate_of_the_writes() {
    let (_, rows) =
        rows("[a] rw=write size=2m verify=crc32c verify_backlog=64 rate_iops=,2000", "", &[]);
    let [reads, writes] = [0, 1].map(|row| number(&rows[row], "iops"));
    assert!((0.5..1.1).contains(&(reads / writes)), "{rows:?}");
}

#[test]
fn a_rate_is_given_only_for_a_run_that_is_long_enough_to_time() {
    let (here, rows) =
        rows("[a] rw=randread size=256k [b] stonewall size=256k rate_iops=1000", "", &[]);
    // On a busy machine even the first may take long enough.
    let is_short = figure(&jobs(&here)[0]["read"]["runtime"]) < 20.0;
    assert_eq!(rows[0]["iops"].is_empty(), is_short, "{rows:?}");
    assert_eq!(rows[0]["remarks"].contains("too short to time"), is_short, "{rows:?}");
    assert!(number(&rows[0], "lat_p50_ns") > 0.0 && number(&rows[1], "iops") < 1100.0);
}

#[test]
fn a_stall_shows_in_the_timeline_and_is_named() {
    let job = "[a] rw=randread time_based runtime=2 sim_iotlb_entries=64 sim_iotlb_miss_cost=900ms";
    // The drive's stall is one in a job that also pauses by itself.
    for flags in ["", "--set rate_iops=1000"] {
        let (here, rows) = rows(job, flags, &["longest stall"]);
        assert!(number(&rows[0], "longest_stall_ns") >= 6e8, "{rows:?}");
        let points = &here.json("out/runs/001-1.nvfio.json")["timelines"][0]["points"];
        let zeros = points.as_array().unwrap().iter().filter(|point| point[1] == 0).count();
        assert!(zeros >= 5, "{points}");
    }
}

#[test]
fn the_depth_is_the_one_that_fio_settled_on() {
    // No I/O is late, so the depth doubles in each window, and there are too few to reach 128.
    let job = "[a] rw=randread iodepth=128 latency_target=10s latency_window=100ms
               latency_percentile=99 time_based runtime=350ms";
    let (here, rows) = rows(job, "", &["depth up to 128", "settled on depth"]);
    let settled = figure(&jobs(&here)[0]["latency_depth"]);
    assert!(settled < 128.0 && number(&rows[0], "iodepth") == settled, "{rows:?}");
}

#[test]
fn block_sizes_are_those_of_the_ios() {
    let here = Workspace::with_job("[log] read_iolog=log [mix] rw=rw size=1m bs=8k,16k");
    let ios = "f read 0 65536\nf read 65536 65536\nf write 0 4096\nf write 0 8192\n";
    here.write("log", &format!("fio version 2 iolog\nf add\nf open\n{ios}f close\n"));
    sweep_in(&here, "--allow read_iolog").succeeded();
    let expected = ["log read 65536", "log write 4k-8k", "mix read 8192", "mix write 16384"];
    assert_eq!(here.summary("out", "job direction bs"), expected);
}

#[test]
fn whether_a_steady_state_was_reached_is_said() {
    let job = "[global] time_based steadystate_duration=2 rate_iops=500
               [never] runtime=1 steadystate=iops:0.00001%
               [soon] new_group runtime=1h steadystate=iops:1000";
    let (here, rows) = rows(job, "", &["steady state not reached", "steady state reached at"]);
    assert_eq!(here.summary("out", "job steady_repeats"), ["never 0", "soon 1"]);
    let steady = figure(&jobs(&here)[1]["steadystate"]["data"]["iops_mean"]);
    assert!(rows[0]["steady_iops"].is_empty() && number(&rows[1], "steady_iops") == steady);
}

/// The percentile if each bucket's I/Os are spread evenly over it.
fn place_in_histogram(bins: &serde_json::Value, percent: f64) -> f64 {
    let bins = bins.as_object().unwrap().iter();
    let mut bins =
        Vec::from_iter(bins.map(|(ns, count)| (ns.parse::<u64>().unwrap(), figure(count))));
    bins.sort_by_key(|(ns, _)| *ns);
    let rank = bins.iter().map(|(_, count)| count).sum::<f64>() * percent / 100.0;
    let up_to = |index: usize| bins[..index].iter().map(|(_, count)| count).sum::<f64>();
    let index = (0..bins.len()).find(|&index| up_to(index + 1) >= rank).unwrap();
    let (middle, count) = bins[index];
    let width = f64::from(middle.ilog2()).exp2() / 64.0;
    middle as f64 + width * ((rank - up_to(index)) / count - 0.5)
}

#[test]
fn flushes_have_their_latency_in_the_table_the_csv_and_a_chart() {
    let (here, rows) =
        rows("[a] rw=write bs=2k size=4m fdatasync=1", "", &["flush p50", "flush p99"]);
    let latency = &jobs(&here)[0]["sync"]["lat_ns"];
    // fio gives the middle of a bucket, which is at most a 64th wide, and nvfio a place within it.
    let (ours, fios) =
        (number(&rows[0], "flush_p99_ns"), figure(&latency["percentile"]["99.000000"]));
    assert!((ours - fios).abs() <= (fios / 128.0).ceil(), "{ours} and {fios}");
    assert_eq!(ours, place_in_histogram(&latency["bins"], 99.0).round_ties_even());
    assert_eq!(number(&rows[0], "flush_mean_ns"), figure(&latency["mean"]).round_ties_even());
    let page = here.read("out/report.html");
    assert!(
        page.split_once("<h2>Flush latency")
            .unwrap()
            .1
            .split("<h2>")
            .next()
            .unwrap()
            .contains("<svg")
    );
}

#[test]
fn errors_and_shared_cpus_are_marked_on_their_rows() {
    let job = "[global] size=64k [errs] sim_fault=media-error:3 continue_on_error=all
               [crowd] stonewall numjobs=2 [after] wait_for=crowd";
    let (here, _) = rows(job, "--pin 0", &["1 I/O error", "shared a CPU"]);
    let expected = ["after 0 false", "crowd 0 true", "errs 1 false"];
    assert_eq!(here.summary("out", "job errors shared_cpu"), expected);
}

#[test]
fn writes_that_fio_only_works_out_have_no_row() {
    let job = "[global] rw=write size=1m verify=md5 [w] do_verify=0 [v] stonewall verify_only";
    assert_eq!(rows(job, "", &[]).0.summary("out", "job direction"), ["v read", "w write"]);
}

#[test]
fn logs_are_kept_on_request() {
    let job = "[each] size=256k write_lat_log=mine [timed] time_based runtime=400ms rate_iops=500";
    let (here, _) = rows(job, "--keep-logs", &[]);
    assert_eq!(here.read("out/runs/001-1.job0_lat.1.log").lines().count(), 64);
    assert!(!here.read("out/runs/001-1.job1_clat_hist.2.log").is_empty());
    assert_eq!(here.bash("ls -A"), "job.fio\nout");
    assert_eq!(fs::read_dir(rows(job, "", &[]).0.path("out/runs")).unwrap().count(), 2);
}

#[test]
fn throttling_and_retries_are_marked_on_the_rows_that_had_them() {
    let job = "[a] rw=randread size=1m rate_iops=2000";
    let faults = "--set sim_fault=hot:5,interrupted:5";
    let (_, rows) = rows(job, faults, &["A warning from drive sim: it throttled for heat."]);
    let remarks: Vec<_> = rows.iter().map(|row| &*row["remarks"]).collect();
    assert!(remarks[0].contains("the drive warned") && !remarks[0].contains("retried"), "{rows:?}");
    assert!(remarks[1].contains("1 retried command") && !remarks[1].contains("warned"), "{rows:?}");
}
