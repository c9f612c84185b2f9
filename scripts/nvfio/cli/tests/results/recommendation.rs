//! What a study's report opens with, from known figures.

use serde_json::{Value, json};

use crate::synthetic::{Cell, Folder, HUGE, SMALL, assert_contains};

const GIGANTIC: u64 = 1 << 30;

/// Twelve rounds, each up to `noise` off in an order of its own.
fn cell(mode: &str, page_size: Option<u64>, iops: f64, noise: f64) -> Cell {
    let seed = iops + f64::from(page_size.unwrap_or(1).ilog2());
    let round = |round: u32| iops * (1.0 + noise * (seed * f64::from(round + 1)).sin());
    Cell::new(mode, page_size, 1, &Vec::from_iter((0..12).map(round)))
}

fn study(
    cells: Vec<Cell>,
    asked: &[(&str, usize, usize)],
    edit: impl FnOnce(&mut Value),
) -> (Folder, Value) {
    let contrasts =
        asked.iter().map(|(it, cell, base)| json!({"question": it, "cell": cell, "base": base}));
    let folder = Folder::new(cells).edited(|run| {
        run["version"] = json!(3);
        run["platform"]["iommu"] = json!("Intel VT-d");
        run["stopping"] =
            json!({"least_repeats": 1, "spent_ns": 60_000_000_000u64, "has_ended": true});
        run["study"] = json!({"contrasts": Value::from_iter(contrasts), "has_own_job": true});
        edit(run);
    });
    folder.report().succeeded();
    let answer = serde_json::from_str(&folder.read("answer.json")).unwrap();
    (folder, answer)
}

/// Each page size with these IOPS and this noise.
fn page_sizes(each: [(f64, f64); 3], edit: impl FnOnce(&mut Value)) -> (Folder, Value) {
    let sizes = [SMALL, HUGE, GIGANTIC].into_iter().zip(each);
    let cells = sizes.map(|(size, (iops, noise))| cell("vfio", Some(size), iops, noise));
    study(cells.collect(), &[("page_size", 0, 1), ("page_size", 1, 2)], edit)
}

/// Of IOTLBs with these entries, on which a miss takes 235 ns.
fn probes(entries: [Option<u64>; 3]) -> impl FnOnce(&mut Value) {
    move |run| {
        let probe = |(page_size, entries): (u64, Option<u64>)| {
            let point = |pages: u64| {
                let extra =
                    if entries.is_some_and(|entries| pages > entries) { 235.0 } else { 0.0 };
                json!({"pages": pages, "latency_ns": vec![66e3; 12], "extra_ns": ([extra - 4.0, extra + 4.0].repeat(6))})
            };
            let points = Value::from_iter((0..=14).map(|exponent| point(1 << exponent)));
            json!({"mode": "vfio", "page_size": page_size, "points": points, "is_paired": true, "read_ns": 66e3})
        };
        run["probes"] = [SMALL, HUGE, GIGANTIC].into_iter().zip(entries).map(probe).collect();
        run["study"]["has_own_job"] = json!(false);
    }
}

fn sentences(answer: &Value) -> Vec<&str> {
    let all = answer["recommendation"]["sentences"].as_array().unwrap().iter();
    all.map(|sentence| sentence.as_str().unwrap()).collect()
}

const STEADY: (f64, f64) = (1e5, 0.001);

#[test]
fn without_a_job_the_size_is_the_smallest_whose_iotlb_holds_64_mib() {
    for (entries, size) in [
        ([Some(64); 3], "2m"),
        ([Some(16); 3], "1g"),
        ([Some(8192), None, None], "2m"),
        ([None, Some(64), None], "4k"),
        ([None; 3], "any"),
    ] {
        let (_, answer) = page_sizes([STEADY; 3], probes(entries));
        assert_eq!([&answer["page_size"], &answer["recommendation"]["page_size"]], [size; 2]);
        for (found, entries) in answer["iotlb"].as_array().unwrap().iter().zip(entries) {
            let cost = entries.map(|_| 235.0);
            assert_eq!(
                (found["entries"].as_u64(), found["miss_cost_ns"].as_f64()),
                (entries, cost)
            );
            let margin = found["miss_cost_high_ns"].as_f64().unwrap() - cost.unwrap_or(0.0);
            assert!((5.0..10.0).contains(&margin), "{found}");
        }
    }
    let (folder, answer) = page_sizes([STEADY; 3], probes([Some(64); 3]));
    assert_contains(
        &sentences(&answer).join(" "),
        &[
            "256 KiB on 4 KiB pages and 128 MiB on 2 MiB pages",
            "235 ns",
            "0.4% of a read and 3.3% of a typical cached write",
        ],
    );
    assert_contains(&folder.read("summary.md"), &["dma_page_size=2m", "hugepages-2048kB"]);
    assert_contains(
        sentences(&page_sizes([STEADY; 3], probes([None; 3])).1)[0],
        &["Any page size", "at most 8."],
    );
}

#[test]
fn with_a_job_any_size_will_do_only_where_the_loss_is_shown_to_be_under_a_percent() {
    for (small, size) in [
        ((0.997e5, 0.001), json!("any")),
        ((0.98e5, 0.001), json!("2m")),
        ((0.997e5, 0.02), Value::Null),
    ] {
        assert_eq!(page_sizes([small, STEADY, STEADY], |_| ()).1["page_size"], size);
    }
    assert_eq!(page_sizes([(2e4, 0.001), (2e4, 0.002), STEADY], |_| ()).1["page_size"], "1g");
}

#[test]
fn a_settled_loss_is_said_although_the_larger_sizes_are_open() {
    let (_, answer) = page_sizes([(1.4e4, 0.001), STEADY, (1e5, 0.3)], |_| ());
    assert_eq!(answer["page_size"], "2m");
    assert_contains(
        &sentences(&answer).join(" "),
        &["Use 2 MiB pages or larger", "IOPS are 86.0% lower"],
    );
}

#[test]
fn the_probes_miss_is_said_although_the_jobs_runs_are_too_noisy() {
    let (_, answer) = page_sizes([(0.97e5, 0.3), STEADY, STEADY], |run| {
        probes([Some(64); 3])(run);
        run["study"]["has_own_job"] = json!(true);
    });
    assert_eq!(answer["page_size"], Value::Null);
    assert_contains(sentences(&answer)[0], &["512 KiB of buffers", "adds 235 ns"]);
}

#[test]
fn a_loss_in_latency_is_given_as_the_reason_where_iops_are_too_noisy() {
    let mut small = cell("vfio", Some(SMALL), 0.9e5, 0.3);
    for [_, fio] in &mut small.repeats {
        fio["jobs"][0]["read"]["lat_ns"]["percentile"]["50.000000"] = json!(10_400.0);
    }
    let cells = vec![small, cell("vfio", Some(HUGE), 1e5, 0.001)];
    let (_, answer) = study(cells, &[("page_size", 0, 1)], |_| ());
    assert_contains(
        &sentences(&answer)[..2].join(" "),
        &["Use 2 MiB", "median latency is 4.0% higher"],
    );
}

#[test]
fn a_size_that_failed_is_named_and_will_not_do() {
    let failed = Cell::new("vfio", Some(SMALL), 1, &[])
        .with_problem(json!({"kind": "failed", "reason": "EIO"}));
    let cells = vec![
        failed,
        cell("vfio", Some(HUGE), 1e5, 0.001),
        cell("vfio", Some(GIGANTIC), 1e5, 0.001),
    ];
    let (_, answer) = study(cells, &[("page_size", 1, 2)], |_| ());
    assert_eq!(
        (&answer["page_size"], &sentences(&answer)[0][..20]),
        (&json!("2m"), "1 of 3 set-ups faile")
    );
}

fn every_question(edit: impl FnOnce(&mut Value)) -> (Folder, Value) {
    let kernel = |domain: &str, iops| {
        cell("libaio", None, iops, 0.002).with_setting("domain", json!(domain))
    };
    let cells = vec![
        cell("phys", Some(HUGE), 1e5, 0.002),
        cell("vfio", Some(HUGE), 0.999e5, 0.002),
        cell("vfio", Some(SMALL), 0.9e5, 0.01),
        cell("iommufd", Some(HUGE), 0.998e5, 0.002),
        cell("vfio", Some(SMALL), 0.3e5, 0.01).with_setting("policy", json!("strict")),
        kernel("identity", 0.4e5),
        kernel("strict", 0.1e5),
        kernel("lazy", 0.38e5),
    ];
    let asked = [
        ("iommu", 1, 0),
        ("page_size", 2, 1),
        ("api", 3, 1),
        ("policy", 4, 2),
        ("kernel", 1, 5),
        ("domain", 6, 5),
        ("domain", 7, 5),
    ];
    study(cells, &asked, edit)
}

#[test]
fn it_opens_with_five_short_sentences_whose_figures_agree_with_their_rows() {
    let (folder, answer) = every_question(|_| ());
    let (printed, sentences) = (folder.report().stdout, sentences(&answer));
    assert_eq!(Vec::from_iter(printed.lines().skip(2).take(5)), sentences);
    assert_contains(sentences[0], &["the kernel's libaio behind a strict IOMMU", "75.0% lower"]);
    assert_eq!(answer["recommendation"]["kernel_parameters"][1], "iommu.strict=0");
    let rows = Vec::from_iter(printed.lines().filter(|line| line.contains(" compared with ")));
    for sentence in sentences {
        assert!(sentence.split(' ').count() <= 30 && !sentence.contains('('), "{sentence}");
        let words =
            Vec::from_iter(sentence.split(' ').map(|word| word.trim_end_matches(['.', ','])));
        assert!(sentence.contains(|c: char| c.is_ascii_digit()), "{sentence}");
        for pair in words.windows(2).filter(|pair| pair[0].ends_with('%') || pair[1] == "times") {
            assert!(
                rows.iter().any(|row| row.contains(pair[0])),
                "{} is in no row of\n{printed}",
                pair[0]
            );
        }
    }
    for row in folder.rows("effects.csv") {
        let [value, base, ratio] =
            ["value", "base_value", "ratio"].map(|it| row[it].parse::<f64>().unwrap());
        assert!((value / base / ratio - 1.0).abs() < 1e-9, "{row:?}");
    }
}

#[test]
fn without_an_iommu_that_comes_first_and_no_domain_is_labelled() {
    let skipped = json!({"kind": "skipped", "reason": "no IOMMU", "remedy": "turn it on"});
    let cells = vec![
        cell("phys", Some(HUGE), 1e5, 0.002),
        cell("io_uring", None, 0.4e5, 0.002).with_setting("domain", json!("identity")),
        Cell::new("vfio", Some(HUGE), 1, &[]).with_problem(skipped),
    ];
    let (folder, answer) =
        study(cells, &[("kernel", 0, 1)], |run| run["platform"]["iommu"] = Value::Null);
    assert_contains(sentences(&answer)[0], &["no IOMMU"]);
    assert!(folder.rows("summary.csv").iter().all(|row| row["domain"].is_empty()));
}

#[test]
fn each_chart_can_be_saved_with_its_data() {
    let page = every_question(probes([Some(64); 3])).0.read("report.html");
    let files = |kind: &str| {
        let start = format!("href=\"data:{kind},");
        let links = page.split(&start).skip(1).map(|rest| rest.split('"').next().unwrap());
        Vec::from_iter(links.map(|link| {
            percent_encoding::percent_decode_str(link).decode_utf8().unwrap().into_owned()
        }))
    };
    let (images, tables) = (files("image/svg+xml"), files("text/csv;charset=utf-8"));
    // The chart of effects is no figure element.
    assert_eq!([images.len(), tables.len()], [page.matches("<figure>").count() + 1; 2]);
    for image in &images {
        let document = roxmltree::Document::parse(image).unwrap();
        assert_eq!(
            document.root_element().tag_name().namespace(),
            Some("http://www.w3.org/2000/svg")
        );
    }
    assert!(
        tables
            .iter()
            .any(|table| table.contains("vfio 4k,Pages used in turn,128,Time added to an I/O,235"))
    );
}

#[test]
fn a_sweep_advises_the_largest_pages_if_they_gain() {
    let folder = Folder::new(
        [(SMALL, 1e4), (HUGE, 2e4), (GIGANTIC, 1e5)]
            .map(|(size, iops)| cell("vfio", Some(size), iops, 0.002)),
    );
    folder.report().succeeded().said(&["Use 1 GiB pages", "dma_page_size=1g"]);
}
