//! The verdicts of `nvfio compare`. Its error rates are measured beside the rule, in `verdict/tests.rs`.

use nvfio_testkit::Finished;
use serde_json::{Value, json};

use crate::synthetic::{Cell, Folder, HUGE};

#[track_caller]
fn assert_verdict(finished: Finished, status: i32, words: &[&str]) {
    assert_eq!(finished.said(words).status.code(), Some(status), "{finished}");
}

fn cell(depth: u32, iops: f64) -> Cell {
    Cell::steady("vfio", Some(HUGE), depth, iops)
}

#[test]
fn a_drop_in_one_of_24_noisy_cells_is_caught() {
    let mut random = fastrand::Rng::with_seed(6);
    let mut grid = |last_keeps: f64| {
        Folder::new((1..=24).map(|depth| {
            let mean = if depth == 24 { 1e5 * last_keeps } else { 1e5 };
            // Even over ±5.2%, which is a standard deviation of 3%.
            let iops = [(); 5].map(|()| mean * (0.948 + 0.104 * random.f64()));
            Cell::new("vfio", Some(HUGE), depth, &iops)
        }))
    };
    let (base, same, slower) = (grid(1.0), grid(1.0), grid(0.8));
    // By chance, one of the unchanged rates is 5.4% lower.
    assert_verdict(base.compare(&same, &[]), 3, &["120 figures", "threshold for 1 undecided"]);
    assert_verdict(base.compare(&same, &["--threshold=6"]), 0, &["120 figures"]);
    assert_verdict(base.compare(&slower, &[]), 1, &["Regression: 1 of 120 figures", "WORSE"]);
    for flag in ["--threshold=5", "--latency-threshold=5"] {
        assert_verdict(base.compare(&slower, &[flag]), 1, &["Regression: 3 of 120 figures"]);
    }
    assert_verdict(base.compare(&slower, &["--markdown", "--require-verdict"]), 1, &["| WORSE"]);
    let lenient = ["--threshold", "40%", "--require-verdict"];
    assert_verdict(base.compare(&slower, &lenient), 0, &["No regression", "more than 40%"]);
    assert_verdict(slower.compare(&base, &["--threshold=6"]), 0, &["better"]);
    assert_verdict(base.compare(&same, &["--threshold", "nan"]), 2, &["give a percentage"]);
}

fn as_json(base: &Folder, new: &Folder) -> Value {
    serde_json::from_str(&base.compare(new, &["--json"]).stdout).unwrap()
}

/// The verdict on each figure of a grid of one cell.
fn verdicts(base: Cell, new: Cell) -> Vec<String> {
    let json = as_json(&Folder::new([base]), &Folder::new([new]));
    let words =
        |figure: &Value| format!("{} {}", figure["figure"], figure["verdict"]).replace('"', "");
    json["figures"].as_array().unwrap().iter().map(words).collect()
}

#[test]
fn what_the_noise_hides_is_undecided_and_never_called_no_regression() {
    let base = Folder::new([cell(1, 1e5)]);
    let wild = Folder::new([Cell::new("vfio", Some(HUGE), 1, &[5e4, 8e4, 11e4])]);
    for (flags, status) in [(&[][..], 3), (&["--require-verdict"], 3), (&["--markdown"], 3)] {
        let finished = base.compare(&wild, flags);
        assert!(!finished.stdout.to_lowercase().contains("no regression"), "{finished}");
        assert_verdict(
            finished,
            status,
            &["Undecided: 4 of 5", "repeats on each side would settle"],
        );
    }
    let json = as_json(&base, &wild);
    assert!(json["verdict"] == "undecided" && json["repeats_needed"].as_u64() > Some(3), "{json}");
    let figure = &json["figures"][0];
    assert!(figure["cell"]["iodepth"] == 1 && figure["job"] == "reader", "{figure}");
    // The geometric mean of 50, 80 and 110 is 76.06.
    assert!((figure["ratio"].as_f64().unwrap() - 0.7606).abs() < 1e-3, "{figure}");
}

#[test]
fn a_withheld_figure_is_not_compared_and_the_others_are() {
    // fio claims three seconds of a process that ran for one.
    let false_rate = |iops| cell(2, iops).with_own("elapsed_ns", &json!(1_000_000_000));
    let base = Folder::new([cell(1, 1e5), cell(2, 1e5)]);
    for iops in [1e3, 1e5] {
        let new = Folder::new([cell(1, 1e5), false_rate(iops)]);
        assert_verdict(base.compare(&new, &["--require-verdict"]), 3, &["3 of 8", "withheld"]);
        assert_eq!(as_json(&base, &new)["figures"][5]["new"], Value::Null);
    }
    assert_verdict(base.compare(&Folder::new([cell(1, 5e4), false_rate(1e5)]), &[]), 1, &[]);
}

#[test]
fn pinned_memory_and_exposure_are_judged() {
    let with = |policy: &str, pinned: u64, exposure: Option<f64>| {
        let line = json!({
            "job": "reader", "policy": policy, "page_size": HUGE, "peak_pinned_bytes": pinned,
            "exposure_mean_ns": exposure, "exposure_max_ns": exposure.map(|mean| mean * 4.0),
        });
        cell(1, 1e5).with_own("engine", &json!([line]))
    };
    let worse = |new| {
        let all = verdicts(with("deferred", HUGE, Some(1e6)), new).into_iter();
        all.filter(|verdict| !verdict.ends_with("not_worse")).collect::<Vec<_>>()
    };
    assert_eq!(worse(with("deferred", HUGE, Some(5e5))), [""; 0]);
    assert_eq!(worse(with("deferred", 2 * HUGE, Some(1e6))), ["peak_pinned_bytes worse"]);
    assert_eq!(
        worse(with("deferred", HUGE, Some(1.2e7))),
        ["exposure_mean_ns worse", "exposure_max_ns worse"]
    );
    assert_eq!(worse(with("deferred", HUGE, Some(1.3e6))), ["exposure_mean_ns worse"]);
    assert_eq!(worse(with("static", HUGE, None)), ["exposure_mean_ns worse"]);
}

#[test]
fn flush_latency_is_judged() {
    let flushing = |ns: f64| {
        let mut cell = cell(1, 1e5).with_own("timelines", &json!([]));
        for [_, fio] in &mut cell.repeats {
            let job = &mut fio["jobs"][0];
            (job["write"], job["read"]) = (job["read"].take(), job["trim"].clone());
            job["job options"] = json!({"rw": "write", "fsync": "8"});
            job["sync"] =
                json!({"lat_ns": {"mean": ns, "N": 900, "percentile": {"99.000000": ns * 2.0}}});
        }
        cell
    };
    assert_eq!(
        verdicts(flushing(1e5), flushing(1e5))[5..],
        ["flush_mean_ns not_worse", "flush_p99_ns not_worse"]
    );
    assert_eq!(
        verdicts(flushing(1e5), flushing(1.3e5))[5..],
        ["flush_mean_ns worse", "flush_p99_ns not_worse"]
    );
    assert_eq!(
        verdicts(flushing(1e5), flushing(1.6e5))[5..],
        ["flush_mean_ns worse", "flush_p99_ns worse"]
    );
}

#[test]
fn common_judges_the_shared_cells_and_names_the_rest() {
    let base = Folder::new([cell(1, 1e5), cell(2, 1e5)]);
    let left_out =
        ["Left out. NEW: vfio 2m, reads, depth 2 is absent", "BASE: vfio 2m, reads, depth 4"];
    for (iops, status) in [(1e5, 0), (5e4, 1)] {
        let new = Folder::new([cell(1, iops), cell(4, 1e3)]);
        assert_verdict(base.compare(&new, &["--common"]), status, &left_out);
        assert_verdict(base.compare(&new, &[]), 2, &["pass --common"]);
    }
    assert_verdict(base.compare(&Folder::new([cell(4, 1e5)]), &["--common"]), 2, &["in common"]);
}

#[test]
fn a_cell_that_ran_and_now_fails_is_a_regression() {
    let failed = cell(2, 1e5).with_problem(json!({"kind": "failed", "reason": "EIO"}));
    let base = Folder::new([cell(1, 1e5), cell(2, 1e5)]);
    let new = Folder::new([cell(1, 1e5), failed]);
    for flags in [&[][..], &["--common"]] {
        assert_verdict(
            base.compare(&new, flags),
            1,
            &["now fails: EIO", "Regression: 1 cell failed"],
        );
    }
    assert_verdict(new.compare(&base, &[]), 2, &["cells are missing", "BASE: ", "failed (EIO)"]);
    assert_verdict(new.compare(&new, &[]), 2, &["cells are missing"]);
}

fn counted(instructions: f64, doorbells: f64) -> Folder {
    let counts =
        json!({"instructions": instructions, "doorbells": doorbells, "iotlb_misses": 0.001});
    let cell = Cell::new("vfio", Some(HUGE), 32, &[1e9 / instructions]).with_own("counts", &counts);
    Folder::new([cell]).edited(|run| run["counted"] = json!(true))
}

#[test]
fn exact_figures_are_judged_from_one_repeat() {
    let base = counted(1700.0, 1.03);
    assert_verdict(base.compare(&counted(1717.0, 1.04), &[]), 0, &["+1.0%"]);
    assert_verdict(
        base.compare(&counted(1750.0, 1.03), &[]),
        1,
        &["instructions per I/O", "+2.9%"],
    );
    assert_verdict(base.compare(&counted(1700.0, 2.0), &[]), 1, &["Regression: 1 of 3"]);
    assert_verdict(base.compare(&Folder::new([cell(32, 1e5)]), &[]), 2, &["--count"]);
    base.report().succeeded().said(&["instructions per I/O", "1700", "1.030"]);
}

#[test]
fn counted_repeats_that_waited_for_the_host_are_no_regression() {
    let mut cell = Cell::steady("vfio", Some(HUGE), 32, 5e5)
        .with_own("counts", &json!({"instructions": 1700}));
    let base = Folder::new([cell.clone()]).edited(|run| run["counted"] = json!(true));
    for [own, _] in &mut cell.repeats[..2] {
        own["counts"]["instructions"] = json!(1900);
    }
    let new = Folder::new([cell]).edited(|run| run["counted"] = json!(true));
    assert_verdict(base.compare(&new, &[]), 0, &["No regression", "in NEW differ by up to 12%"]);
}

#[test]
fn what_cannot_be_judged_is_an_error() {
    let skipped = || {
        cell(2, 1e5).with_problem(json!({"kind": "skipped", "reason": "no IOMMUFD", "remedy": ""}))
    };
    let beside_first = |second| Folder::new([cell(1, 1e5), second]);
    let base = beside_first(cell(2, 1e5));
    for (new, why) in [
        (Folder::new([cell(1, 1e5)]), "depth 2 is absent"),
        (beside_first(skipped()), "was skipped (no IOMMUFD)"),
        (beside_first(Cell::new("vfio", Some(HUGE), 2, &[1e5, 1e5])), "has 2 of 3 repeats"),
        (
            beside_first(cell(2, 1e5).with_job("bs", json!("512"))),
            "bs 4k, 1 job, depth 2) is absent",
        ),
    ] {
        assert_verdict(base.compare(&new, &[]), 2, &["cells are missing", "NEW: ", why]);
        assert_verdict(new.compare(&base, &[]), 2, &["cells are missing", "BASE: ", why]);
    }
    assert_verdict(
        beside_first(skipped()).compare(&beside_first(skipped()), &[]),
        0,
        &["of 5 figures"],
    );

    let once = Folder::new([Cell::new("vfio", Some(HUGE), 1, &[1e5])]);
    assert_verdict(once.compare(&once, &[]), 2, &["one repeat cannot be told from noise"]);
    let nothing = Folder::new([skipped()]);
    assert_verdict(nothing.compare(&nothing, &[]), 2, &["neither folder has a finished cell"]);
}

#[test]
fn other_platforms_and_job_files_draw_a_warning() {
    let base = Folder::new([cell(1, 1e5)]);
    assert!(!base.compare(&base, &[]).succeeded().stdout.contains("differ"));
    let new = Folder::new([cell(1, 1e5)]).edited(|run| {
        run["platform"]["kernel"] = json!("6.13.0");
        run["platform"]["drives"][0]["origin"] = json!("emulated");
        run["workloads"][0]["text"] = json!("[reader]\nrw=read\n");
    });
    let warnings =
        ["The platforms differ. Kernel: was 6.12.0, is 6.13.0", "Emulated", "reads has changed"];
    assert_verdict(base.compare(&new, &[]), 0, &warnings);
}

#[test]
fn a_figure_that_is_undecided_passes_only_if_its_estimate_is_within_the_threshold() {
    let noisy = |mean: f64| {
        let iops = [0.8, 0.9, 1.0, 1.1, 1.25].map(|factor| factor * mean);
        Folder::new([Cell::new("vfio", Some(HUGE), 1, &iops)])
    };
    for (iops, status) in [(1e5, 0), (0.97e5, 0), (0.94e5, 3), (0.86e5, 3), (0.3e5, 1)] {
        assert_verdict(noisy(1e5).compare(&noisy(iops), &[]), status, &["50% for p99 latency"]);
    }
}
