//! `nvfio trend`, and `nvfio report` on several folders. The rates at which changes are found are
//! measured beside the rule, in `changes/tests.rs`.

use nvfio_testkit::{Finished, nvfio, run};
use serde_json::json;

use crate::browser::Page;
use crate::synthetic::{Cell, Folder, HUGE, assert_contains};

const MARKUP: &str = "=1+1 <img src=x onerror=alert(1)> \"</svg>";

/// Runs `command` on `folders`, and gives what it printed and the folder that it wrote.
fn gather<'a>(command: &str, folders: impl IntoIterator<Item = &'a Folder>) -> (Finished, Folder) {
    let (out, paths) = (Folder::empty(), folders.into_iter().map(Folder::path));
    (run(nvfio().arg(command).args(paths).arg("--out").arg(out.path())), out)
}

/// A run each minute, with cells of depth 1 and 2 and 1% of noise. The second has this `level`.
fn history(runs: usize, level: impl Fn(usize) -> f64) -> Vec<Folder> {
    let mut random = fastrand::Rng::with_seed(7);
    let folder = |run: usize| {
        let mut cell = |depth, level: f64| {
            Cell::steady("vfio", Some(HUGE), depth, 1e5 * level * (0.983 + 0.034 * random.f64()))
        };
        Folder::new([cell(1, 1.0), cell(2, level(run))]).edited(|record| {
            record["started"] = json!(format!("2026-01-02T{:02}:{:02}:00Z", run / 60, run % 60));
            record["label"] = json!(format!("commit{run}"));
        })
    };
    (0..runs).map(folder).collect()
}

fn page_of_trend(out: &Folder, width: u32) -> Page {
    out.write("report.html", out.read("trend.html"));
    Page::load_in(out, width)
}

/// The run, depth, figure and kind of each change in the CSV.
fn changes(out: &Folder) -> Vec<String> {
    let rows = out.rows("trend.csv").into_iter().filter(|row| !row["change"].is_empty());
    rows.map(|row| ["run", "iodepth", "figure", "change"].map(|it| &*row[it]).join(" ")).collect()
}

#[test]
fn a_step_is_placed_at_its_run_beside_what_changed_there() {
    let mut runs = history(24, |run| if run < 15 { 1.0 } else { 0.9 });
    for (index, folder) in runs.split_off(15).into_iter().enumerate() {
        runs.push(folder.edited(|run| {
            run["platform"]["kernel"] = json!("6.13.0");
            run["platform"]["drives"][0]["firmware"] = json!(if index < 4 { "F1" } else { "F2" });
        }));
    }
    let (finished, out) = gather("trend", runs.iter().rev());
    let cause = "Kernel: was 6.12.0, is 6.13.0; Label: was commit14, is commit15";
    finished.succeeded().said(&["There is a step at run 16", "3 figures got worse", cause]);
    assert_eq!(changes(&out), ["16 2 iops step", "16 2 lat_p50_ns step", "16 2 lat_p99_ns step"]);
    let rows = out.rows("trend.csv");
    let step = rows.iter().find(|row| row["change"] == "step").unwrap();
    assert!((step["change_ratio"].parse::<f64>().unwrap() - 0.9).abs() < 0.01, "{step:?}");
    assert_eq!(rows.len(), 24 * 10);

    let page = page_of_trend(&out, 360);
    assert!(page.width <= 360 && page.active_elements == 0, "{page:?}");
    assert_contains(&page.text, &[cause, "Firmware: was F1, is F2"]);
    let charts = &page.section("IOPS").charts;
    assert_eq!(
        Vec::from_iter(charts.iter().map(|it| &*it.caption)),
        ["vfio 2m, depth 2", "vfio 2m, depth 1"]
    );
    assert!(charts.iter().all(|chart| chart.cut_off.is_empty()), "{charts:?}");
}

#[test]
fn a_drift_is_found_and_flat_noise_or_a_short_history_shows_nothing() {
    let (finished, out) = gather("trend", &history(20, |run| 0.99f64.powf(run as f64)));
    finished.succeeded().said(&["drift, worse", "-1.0%", "from run 1 "]);
    assert_eq!(
        changes(&out),
        ["20 2 iops drift", "20 2 lat_p50_ns drift", "20 2 lat_p99_ns drift"]
    );

    let flat = history(20, |_| 1.0);
    let (finished, out) = gather("trend", &flat);
    finished.succeeded().said(&["In 10 figures over 20 runs, no lasting change"]);
    assert_eq!(changes(&out), [""; 0]);
    gather("trend", &flat[..5]).0.succeeded().said(&["Could not tell: it takes 6 runs"]);

    let (finished, _) = gather("trend", &history(20, |run| if run < 19 { 1.0 } else { 0.5 }));
    finished.succeeded().said(&["In the latest run, 4 figures got worse"]);
}

#[test]
fn a_thousand_folders_make_one_small_page() {
    let runs = history(1000, |run| if run < 700 { 1.0 } else { 0.95 });
    let (finished, out) = gather("trend", &runs);
    finished.succeeded();
    assert_eq!(
        changes(&out),
        ["701 2 iops step", "701 2 lat_p50_ns step", "701 2 lat_p99_ns step"]
    );
    assert!(out.read("trend.html").len() < 400_000);

    let (finished, out) = gather("report", &runs);
    finished.succeeded().said(&["median"]);
    assert_eq!(out.rows("summary.csv").len(), 2000);
    assert!(out.read("report.html").len() < 400_000);
}

#[test]
fn the_odd_folder_is_named_with_what_sets_it_apart() {
    let mut folders = history(5, |run| if run == 4 { 0.8 } else { 1.0 });
    gather("report", &folders[..4]).0.succeeded().said(&["No folder stands out in any of 10"]);

    let odd = folders.pop().unwrap().edited(|run| run["platform"]["kernel"] = json!("6.1.0"));
    let name = odd.path().file_name().unwrap().to_str().unwrap().to_owned();
    folders.insert(1, odd);
    let (finished, out) = gather("report", &folders);
    let answer =
        format!("{name} stands out. Compared with the median, it is worse in 5 of 10 figures.");
    finished.succeeded().said(&[&answer, "Its platform differs in Kernel: 6.1.0."]);
    assert_eq!(finished.stdout.matches(" stands out.").count(), 1, "{finished}");

    folders[1].report().succeeded();
    for (own, merged) in folders[1].rows("summary.csv").iter().zip(&out.rows("summary.csv")[2..]) {
        assert!(merged["folder"] == name && own.iter().all(|(key, it)| merged[key] == *it));
    }
    let page = Page::load(&out);
    assert_contains(&page.answer, &[&answer]);
    assert_eq!(page.chart("IOPS", &[&name, "!"]).series.len(), 5);
}

#[test]
fn no_name_is_cut_off_in_a_chart_however_wide_its_letters() {
    let letters = ('!'..='~').filter(|it| !"/.".contains(*it)).chain("ÆЖ測😀".chars());
    let letters = Vec::from_iter(letters);
    let (all, folder) = (Folder::empty(), history(1, |_| 1.0).remove(0));
    // A chart has bars for only so many folders, and each name is too long for its room.
    for letters in letters.chunks(24) {
        let names = Vec::from_iter(letters.iter().map(|it| it.to_string().repeat(62)));
        let paths = Vec::from_iter(names.iter().map(|name| all.file(name)));
        for path in &paths {
            run(std::process::Command::new("cp").arg("-r").arg(folder.path()).arg(path))
                .succeeded();
        }
        let out = Folder::empty();
        run(nvfio().arg("report").args(&paths).arg("--out").arg(out.path())).succeeded();
        let page = Page::load(&out);
        let chart = page.chart("IOPS", &[]);
        assert_eq!(chart.labels.iter().filter(|it| it.contains('…')).count(), names.len());
        assert!(chart.series.iter().map(|it| &it.name).rev().eq(&names), "{chart:?}");
    }
}

#[test]
fn a_folder_that_may_only_be_noisy_is_neither_blamed_nor_cleared() {
    let mut folders = history(3, |_| 1.0);
    folders.push(Folder::new([Cell::new("vfio", Some(HUGE), 1, &[5e4, 8e4, 11e4])]));
    let (finished, _) = gather("report", &folders);
    finished.succeeded().said(&["? 76.1k", "could not tell that from noise"]);
    assert!(!finished.stdout.contains("No folder stands out"), "{finished}");
}

#[test]
fn cells_that_differ_only_in_having_a_span_are_told_apart() {
    let plain = Cell::steady("vfio", Some(HUGE), 1, 1e5);
    let both = || Folder::new([plain.clone(), plain.clone().with_setting("span", json!(64 << 20))]);
    let folders = [both(), both()];
    gather("report", &folders).0.succeeded().said(&["vfio 2m, span 64m"]);
    folders[0].compare(&folders[1], &[]).succeeded().said(&["64m  vfio 2m"]);
}

#[test]
fn labels_stay_text_and_emulated_runs_and_failed_cells_are_told() {
    let mut runs = history(12, |run| if run < 6 { 1.0 } else { 0.5 });
    let marked = runs.remove(6).edited(|run| {
        (run["label"], run["platform"]["kernel"]) = (json!(MARKUP), json!(MARKUP));
        run["platform"]["drives"][0]["origin"] = json!("emulated");
        run["cells"][0]["problem"] = json!({"kind": "failed", "reason": "EIO"});
    });
    runs.push(marked);
    for (command, csv) in [("trend", "trend.csv"), ("report", "summary.csv")] {
        let (finished, out) = gather(command, &runs);
        finished.succeeded().said(&["Emulated drive", "The folders mix", "(1 failed cell)"]);
        let page = if command == "trend" { page_of_trend(&out, 1250) } else { Page::load(&out) };
        assert!(page.active_elements == 0 && page.text.contains(MARKUP), "{page:?}");
        let rows = out.rows(csv);
        let row = rows.iter().find(|row| row["emulated"] == "true").unwrap();
        assert_eq!(row["label"], format!("'{MARKUP}"));
    }
}

#[test]
fn what_cannot_be_gathered_is_refused_and_no_result_is_overwritten() {
    let runs = history(2, |_| 1.0);
    let counted = history(1, |_| 1.0).remove(0).edited(|run| run["counted"] = json!(true));
    for command in ["trend", "report"] {
        gather(command, [&runs[0], &counted]).0.failed_with(&["--count"]);
        gather(command, [&runs[0], &Folder::empty()]).0.failed_with(&["not a result folder"]);
        let paths = runs.iter().map(Folder::path);
        run(nvfio().arg(command).args(paths).arg("--out").arg(runs[0].path()))
            .failed_with(&["is a result folder"]);
        assert!(!runs[0].file("summary.csv").exists());
    }
}
