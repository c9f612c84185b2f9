//! The verdicts of `nvfio compare`. Its error rates are measured beside the rule, in `verdict.rs`.

use nvfio_testkit::Finished;
use serde_json::json;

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
    assert_verdict(base.compare(&same, &[]), 0, &["No regression: none of 48 figures"]);
    assert_verdict(base.compare(&slower, &[]), 1, &["Regression: 2 of 48 figures", "REGRESSION"]);
    assert_verdict(base.compare(&slower, &["--markdown"]), 1, &["| REGRESSION"]);
    assert_verdict(base.compare(&slower, &["--threshold", "40%"]), 0, &["more than 40%"]);
    assert_verdict(slower.compare(&base, &[]), 0, &["better"]);
    assert_verdict(base.compare(&same, &["--threshold", "nan"]), 2, &["give a percentage"]);
}

#[test]
fn a_drop_inside_the_noise_passes_and_is_told() {
    let wild = Folder::new([Cell::new("vfio", Some(HUGE), 1, &[5e4, 8e4, 11e4])]);
    assert_verdict(
        Folder::new([cell(1, 1e5)]).compare(&wild, &[]),
        0,
        &["more repeats would tell"],
    );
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
    let failed = cell(2, 1e5).with_problem(json!({"kind": "failed", "reason": "EIO"}));
    let beside_first = |second| Folder::new([cell(1, 1e5), second]);
    let base = beside_first(cell(2, 1e5));
    for (new, why) in [
        (Folder::new([cell(1, 1e5)]), "depth 2 is absent"),
        (beside_first(skipped()), "was skipped (no IOMMUFD)"),
        (beside_first(failed), "failed (EIO)"),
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
        &["of 2 figures"],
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
