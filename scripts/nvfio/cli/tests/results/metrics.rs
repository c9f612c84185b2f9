//! Every metric that people judge by, in `report`, `compare` and `trend`.

use std::collections::BTreeSet;

use nvfio_testkit::{nvfio, run};
use serde_json::{Value, json};

use crate::synthetic::{Cell, Folder, HUGE, SMALL, assert_contains};

/// Five repeats within 1% of each other, with fio's job changed by `edit` in each.
fn cell(page_size: u64, edit: impl Fn(usize, &mut Value)) -> Cell {
    let mut cell = Cell::new("vfio", Some(page_size), 4, &[0.99e5, 1e5, 1.01e5, 1.005e5, 0.995e5]);
    for (repeat, [_, fio]) in cell.repeats.iter_mut().enumerate() {
        edit(repeat, &mut fio["jobs"][0]);
    }
    cell
}

fn scaled(pointer: &'static str, factor: f64) -> Folder {
    Folder::new([cell(HUGE, |_, job| {
        let value = job.pointer_mut(pointer).unwrap();
        *value = json!(value.as_f64().unwrap() * factor);
    })])
}

const MEDIAN: &str = "/read/lat_ns/percentile/50.000000";

#[test]
fn compare_fails_a_worse_median_far_tail_or_cpu_time_and_judges_only_what_is_chosen() {
    let base = scaled(MEDIAN, 1.0);
    base.compare(&base, &["--require-verdict"]).succeeded();
    for (pointer, factor, name) in [
        (MEDIAN, 3.0, "lat_p50_ns"),
        ("/read/lat_ns/percentile/99.900000", 20.0, "lat_p999_ns"),
        ("/usr_cpu", 6.0, "cpu_ns_per_io"),
    ] {
        let new = scaled(pointer, factor);
        let ending = base.compare(&new, &["--json"]);
        let found: Value = serde_json::from_str(&ending.stdout).unwrap();
        let worse =
            found["figures"].as_array().unwrap().iter().filter(|it| it["verdict"] == "worse");
        assert_eq!(Vec::from_iter(worse.map(|it| &it["figure"])), [name]);
        assert_eq!(ending.status.code(), Some(1));
        base.compare(&new, &["--require-verdict", "--metric", "iops,p99"]).succeeded();
    }
    let slower = scaled("/usr_cpu", 1.4);
    base.compare(&slower, &["--threshold", "10"]).succeeded();
    assert_eq!(base.compare(&slower, &["--threshold=10", "--metric=cpu"]).status.code(), Some(1));
    base.compare(&base, &["--metric", "p101"]).failed_with(&["a percentile such as p50"]);
    base.compare(&base, &["--metric", "p95"]).failed_with(&["--metric p95: no cell has it"]);
}

#[test]
fn junit_has_a_case_for_each_figure_and_replaces_no_other_file() {
    let named = |folder: Folder| {
        folder.edited(|run| run["cells"][0]["jobs"][0]["name"] = json!("<a \"b\">&\u{1}"))
    };
    let (base, new) = (named(scaled(MEDIAN, 1.0)), named(scaled(MEDIAN, 3.0)));
    let file = new.file("ci/junit.xml");
    for _ in 0..2 {
        assert_eq!(base.compare(&new, &["--junit", file.to_str().unwrap()]).status.code(), Some(1));
    }
    let xml = new.read("ci/junit.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    let cases = Vec::from_iter(document.descendants().filter(|it| it.has_tag_name("testcase")));
    let failed = cases.iter().filter(|case| case.children().any(|it| it.has_tag_name("failure")));
    let failed = Vec::from_iter(failed.filter_map(|case| case.attribute("name")));
    assert_eq!((cases.len(), document.root_element().attribute("failures")), (5, Some("1")));
    assert!(
        matches!(failed[..], [name] if name.starts_with("p50 latency: job <a \"b\">&")),
        "{xml}"
    );

    let precious = new.file("run.json");
    base.compare(&new, &["--junit", precious.to_str().unwrap()]).failed_with(&["will not replace"]);
    new.report().succeeded();
}

#[test]
fn trend_follows_each_metric_and_sets_its_status_on_request() {
    let history = |factors: [f64; 12]| {
        let folders = Vec::from_iter(factors.map(|factor| scaled(MEDIAN, factor)));
        move |flags: &[&str]| {
            let paths = folders.iter().map(Folder::path);
            run(nvfio()
                .args(["trend", "--json", "--out"])
                .arg(folders[0].file("trend"))
                .args(flags)
                .args(paths))
        }
    };
    let worse = history(std::array::from_fn(|run| if run < 6 { 1.0 } else { 2.0 }));
    let found: Value = serde_json::from_str(&worse(&[]).succeeded().stdout).unwrap();
    let [change] = &found["changes"].as_array().unwrap()[..] else { panic!("{found:#}") };
    assert_eq!([&found["verdict"], &change["metric"], &change["kind"]], ["worse", "p50", "step"]);
    assert_eq!(change["to"]["run"], 7);
    assert_eq!(worse(&["--fail-if-worse"]).status.code(), Some(1));
    worse(&["--fail-if-worse", "--metric", "iops,cpu"]).succeeded();
    history(std::array::from_fn(|run| if run < 6 { 2.0 } else { 1.0 }))(&["--fail-if-worse"])
        .succeeded();
}

#[test]
fn percentiles_are_of_all_the_repeats_ios_and_follow_the_jobs_list() {
    // In one repeat of five, a tenth of the I/Os are slow. That is 2% of all.
    let histogram = |repeat, job: &mut Value| {
        let latency = &mut job["read"]["lat_ns"];
        let bins = if repeat == 0 {
            json!({"10048": 9000, "1003520": 1000})
        } else {
            json!({"10048": 10000})
        };
        *latency = json!({"mean": latency["mean"], "N": 10000, "bins": bins});
    };
    let folder = Folder::new([cell(HUGE, histogram)]).edited(|run| {
        run["workloads"][0]["text"] = json!("[reader]\nrw=randread\npercentile_list=97.5:98.5\n");
    });
    folder.report().succeeded().said(&["p97.5", "p98.5"]);
    let p99: f64 = folder.rows("summary.csv")[0]["lat_p99_ns"].parse().unwrap();
    assert!((0.99e6..1.01e6).contains(&p99), "the mean of the repeats' would be 209 µs, not {p99}");
    let judged = BTreeSet::from_iter(
        folder.rows("repeats.csv").into_iter().map(|row| row["metric"].clone()),
    );
    assert_eq!(Vec::from_iter(judged), ["iops", "p50", "p97.5", "p98.5"]);
}

#[test]
fn a_job_that_limits_its_rate_is_judged_by_latency() {
    let paced = |page_size, factor: f64| {
        cell(page_size, |_, job| {
            job["job options"] = json!({"rate_iops": "100000"});
            let median = job.pointer_mut(MEDIAN).unwrap();
            *median = json!(median.as_f64().unwrap() / factor);
        })
    };
    let folder = Folder::new([paced(SMALL, 1.0), paced(HUGE, 8.0)]);
    let ending = folder.report();
    ending
        .succeeded()
        .said(&["median latency is 8.00 times as high as with 2 MiB pages", "p50 vs 2m"]);
    assert!(!ending.stdout.contains("the same as"), "{}", ending.stdout);
    let effects = folder.rows("effects.csv");
    assert_eq!([&effects[0]["metric"], &effects[0]["outcome"]], ["p50", "differs"]);
    assert!(effects.iter().all(|row| row["metric"] != "iops"));
    assert_contains(
        &folder.read("timelines.csv"),
        &["milliseconds,iops", "reader,read,5,3000,99500"],
    );
}

#[test]
fn polling_is_told_from_useful_cpu_time() {
    let engine = json!([{
        "job": "reader", "commands": 1, "polling": {"total_ns": 2_700_000_000u64, "period_ns": 3_000_000_000u64},
        "traffic": {"read": {"ios": 300_000, "bytes": 1_228_800_000, "last_ns": 3_000_000_000u64}},
    }]);
    let folder =
        Folder::new([Cell::new("vfio", Some(HUGE), 4, &[1e5; 3]).with_own("engine", &engine)]);
    folder.report().succeeded();
    let row = &folder.rows("summary.csv")[0];
    assert_eq!([&row["cpu_ns_per_io"], &row["useful_cpu_ns_per_io"]], ["5000", "500"]);
}

#[test]
fn no_chart_is_drawn_of_nothing() {
    let page = |misses: f64| {
        let counts = json!({"instructions": 1800, "doorbells": 1, "iotlb_misses": misses});
        let folder = Folder::new([cell(HUGE, |_, _| ()).with_own("counts", &counts)]);
        let folder = folder.edited(|run| run["counted"] = json!(true));
        folder.report().succeeded();
        folder.read("report.html").contains("<h2>IOTLB misses per I")
    };
    assert_eq!([1.0, 0.0].map(page), [true, false]);
}
