//! What `nvfio report` makes of a study's known figures, and of prepared drives.

use serde_json::{Value, json};

use crate::browser::Page;
use crate::synthetic::{Cell, Folder, HUGE, SMALL, assert_contains};

/// Twelve rounds, each up to `noise` off in an order of its own.
fn cell(mode: &str, page_size: u64, span: u64, iops: f64, noise: f64) -> Cell {
    let seed = iops * span as f64 / page_size as f64;
    let round = |round: u32| iops * (1.0 + noise * (seed * f64::from(round + 1)).sin());
    Cell::new(mode, Some(page_size), 8, &Vec::from_iter((0..12).map(round)))
        .with_setting("span", json!(span))
}

/// The IOMMU costs nothing, IOMMUFD is noisy, and small pages cost a tenth beyond 256 KiB.
fn study(noise_of_small_pages: f64) -> (Folder, Value) {
    let cells = [
        cell("phys", HUGE, 64 << 20, 1e5, 0.002),
        cell("vfio", HUGE, 64 << 20, 0.999e5, 0.002),
        cell("iommufd", HUGE, 64 << 20, 0.98e5, 0.1),
        cell("vfio", SMALL, 64 << 20, 0.9e5, noise_of_small_pages),
        cell("vfio", SMALL, 256 << 10, 1e5, 0.002),
        cell("vfio", HUGE, 256 << 10, 1e5, 0.002),
        cell("vfio", SMALL, 512 << 10, 0.9e5, noise_of_small_pages),
        cell("vfio", HUGE, 512 << 10, 1e5, 0.002),
        Cell::steady("vfio", Some(HUGE), 8, 1e5),
    ];
    let asked =
        [("iommu", 1, 0), ("api", 2, 1), ("page_size", 3, 1), ("reach", 4, 5), ("reach", 6, 7)];
    let contrasts =
        asked.map(|(it, cell, base)| json!({"question": it, "cell": cell, "base": base}));
    let folder = Folder::new(cells).edited(|run| {
        run["stopping"] =
            json!({"least_repeats": 1, "spent_ns": 60_000_000_000u64, "has_ended": true});
        run["study"] = json!({
            "saturation": {"depth": 8, "cell": 1, "deepest": 256}, "contrasts": contrasts,
            "reaches": [{"page_size": SMALL, "fits": contrasts[3], "outgrows": contrasts[4]}],
        });
    });
    folder.report().succeeded();
    let answer = serde_json::from_str(&folder.read("answer.json")).unwrap();
    (folder, answer)
}

#[test]
fn the_three_outcomes_are_the_same_in_words_in_the_chart_and_for_programs() {
    let (folder, answer) = study(0.002);
    let comparisons = answer["comparisons"].as_array().unwrap().iter();
    let outcomes = comparisons.filter(|it| it["metric"] == "iops").map(|it| &it["outcome"]);
    let expected = ["differs", "alike", "differs", "alike", "unknown"];
    assert_eq!(Vec::from_iter(outcomes), expected);
    assert_eq!((&answer["page_size"], &answer["full_depth"]), (&json!("2m"), &json!(8)));
    let reach = &answer["iotlb"][0];
    assert_eq!([&reach["fits_bytes"], &reach["outgrows_bytes"]], [256 << 10, 512 << 10]);
    assert!(answer["seconds_needed"].as_f64().unwrap() > 60.0);

    let page = Page::load(&folder);
    assert_contains(
        &page.answer,
        &[
            "in vfio on 2 MiB pages, IOPS are the same as with physical addresses, to within 5%",
            "The runs could not tell IOMMUFD from legacy VFIO in IOPS at depth 8",
            "Use 2 MiB pages",
            "At depth 8, one thread came within a tenth of its highest rate at any depth up to 256.",
            "IOPS are 10.0% lower",
            "4 KiB pages outgrow the IOTLB between 256 KiB and 512 KiB",
            "run the study again with --resume and about --time",
        ],
    );
    assert!(page.sections.iter().all(|section| section.title != "IOPS by job count"));
    assert_eq!(Vec::from_iter(page.effects.iter().map(|it| &it.outcome)), expected);
    assert_eq!(
        Vec::from_iter(page.effects.iter().map(|it| it.crosses_zero)),
        [false, true, false, true, true]
    );
}

#[test]
fn noise_gives_no_page_size_and_no_limit() {
    let (folder, answer) = study(0.3);
    assert!(answer["page_size"].is_null() && answer["iotlb"][0]["outgrows_bytes"].is_null());
    assert_contains(&folder.read("summary.md"), &["1. The runs could not tell 4 KiB pages"]);
}

#[test]
fn a_search_that_never_began_is_not_passed_over() {
    let folder = study(0.002).0.edited(|run| {
        run["study"]["reaches"] = json!([]);
        run["study"]["contrasts"].as_array_mut().unwrap().truncate(3);
    });
    folder.report().succeeded();
    assert_contains(&folder.read("summary.md"), &["it matters:** The study could not tell"]);
}

#[test]
fn a_question_that_is_still_to_come_is_not_blamed_on_a_cell_that_it_does_not_need() {
    let skipped = json!({"kind": "skipped", "reason": "no such page", "remedy": "reserve one"});
    let excuse = |strict_is_skipped: bool| {
        let due = |page_size| Cell::new("vfio", Some(page_size), 8, &[]);
        let mut strict = due(SMALL).with_setting("policy", json!("strict"));
        if strict_is_skipped {
            strict = strict.with_problem(skipped.clone());
        }
        let gigantic = due(1 << 30).with_problem(skipped.clone());
        let cells = [gigantic, Cell::steady("vfio", Some(SMALL), 8, 1e5), strict];
        let contrasts = json!([{"question": "policy", "cell": 2, "base": 1}]);
        let folder =
            Folder::new(cells).edited(|run| run["study"] = json!({"contrasts": contrasts}));
        folder.report().succeeded();
        folder.read("summary.md")
    };
    let lead = "protection costs:** The study could not tell, since";
    assert_contains(&excuse(false), &[&format!("{lead} it has not got that far")]);
    assert_contains(&excuse(true), &[&format!("{lead} vfio 4k strict cannot run here")]);
}

#[test]
fn thirty_set_ups_stay_readable_on_a_narrow_screen() {
    let policies = ["static", "strict", "shared", "deferred", "async", "optimistic", "tracked"];
    let engines = ["vfio", "iommufd"].into_iter().flat_map(|it| [(it, SMALL), (it, HUGE)]);
    let set_ups = engines.flat_map(|engine| policies.map(|policy| (engine, policy)));
    let mut cells = Vec::new();
    for (((mode, page_size), policy), place) in set_ups.zip(0..) {
        let iops = |depth| f64::from(depth) * (1e5 - 2e3 * f64::from(place));
        let cell = |depth| Cell::steady(mode, Some(page_size), depth, iops(depth));
        cells.extend([1, 4].map(|depth| cell(depth).with_setting("policy", json!(policy))));
    }
    for (mode, page_size) in [("phys", Some(HUGE)), ("io_uring", None)] {
        cells.extend([1, 4].map(|depth| Cell::steady(mode, page_size, depth, 1e5)));
    }
    let folder = Folder::new(cells);
    folder.report().succeeded();
    let page = Page::load_in(&folder, 360);
    assert!(page.width <= 360 && page.effects.len() >= 30, "{} {:?}", page.width, page.effects);
    assert!(page.effects.iter().all(|it| it.text_height >= 12.0 && it.width >= 200.0));
    let charts = &page.section("IOPS by queue depth").charts;
    assert!(charts.iter().all(|chart| chart.series.len() <= 11 && chart.cut_off.is_empty()));
    assert!(charts.iter().map(|chart| chart.series.len()).sum::<usize>() >= 30);
}

#[test]
fn the_report_shows_a_drives_convergence_or_says_that_there_was_none() {
    let prepared = |rounds: Vec<f64>| {
        let stage =
            json!({"stage": "steady", "method": "rounds", "is_filled": true, "rounds": [rounds]});
        let cell = Cell::steady("phys", Some(HUGE), 1, 1e5);
        Folder::new([cell]).edited(|run| run["prepared"] = json!([stage]))
    };
    let steady = prepared(vec![4e5, 2e5, 1.02e5, 1e5, 0.98e5, 1.01e5, 0.99e5]);
    assert!(
        !steady
            .report()
            .succeeded()
            .said(&["a steady state in 7 rounds"])
            .stdout
            .contains("No steady state")
    );
    Page::load(&steady).chart("Steady state", &["Round"]);
    let falling = prepared((0..25).map(|round| 4e5 * 0.95f64.powi(round)).collect());
    falling.report().succeeded().said(&["No steady state was reached on 0000:01:00.0/1"]);
}
