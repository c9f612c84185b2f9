//! What `nvfio report` makes of known figures.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::browser::Page;
use crate::synthetic::{Cell, Folder, HUGE, SMALL, assert_contains};

/// Small pages cost 10%, huge ones nothing, and io_uring runs at half the rate.
fn comparison() -> Vec<Cell> {
    let at_depth = |(depth, iops): (u32, f64)| {
        [
            Cell::steady("phys", Some(HUGE), depth, iops),
            Cell::steady("vfio", Some(HUGE), depth, iops * 0.998),
            Cell::steady("vfio", Some(SMALL), depth, iops * 0.9),
            Cell::steady("io_uring", None, depth, iops / 2.0),
        ]
    };
    [(1, 1e5), (4, 4e5), (32, 8.8e5)].into_iter().flat_map(at_depth).collect()
}

fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_table_and_the_csv_give_the_right_figures() {
    let folder = Folder::new(comparison());
    let report = folder.report();
    let line = |start: &str| {
        let mut lines = report.stdout.lines().map(single_spaced);
        lines.find(|line| line.starts_with(start)).unwrap_or_else(|| panic!("{report}"))
    };
    assert_eq!(line("1 vfio 4k"), "1 vfio 4k 90.0k 2.5% 11.1 µs 33.3 µs -10.0% 1.80× 10%");
    assert_eq!(line("32 vfio 2m"), "32 vfio 2m 878k 2.5% 36.4 µs 109 µs ~ -0.2% 2.00× ! 96%");
    assert!(
        report.stdout.ends_with(&format!("Report: {}\n", folder.file("report.html").display()))
    );
    assert!(!report.succeeded().stdout.contains("mulated"));

    let rows = folder.rows("summary.csv");
    assert_eq!(rows.len(), 12);
    // The interval is t(2) = 4.303 standard errors of 1000 / √3.
    let expected = "job=reader device=0000:01:00.0/1 emulated=false direction=read mode=phys \
        page_size=2097152 policy=static iodepth=1 numjobs=1 bs=4096 span= iops=100000.0 \
        iops_low=97515.9 iops_high=102484.1 lat_p50_ns=10001 lat_p99_ns=30002 cpu_ns_per_io=5000";
    for (column, value) in expected.split(' ').filter_map(|pair| pair.split_once('=')) {
        assert_eq!(rows[0][column], value, "{column}");
    }
}

#[test]
fn an_interval_widens_with_the_number_of_comparisons() {
    let answer = |depths: u32| {
        let at_depth = |depth| {
            [
                Cell::new("phys", Some(HUGE), depth, &[1e5; 3]),
                Cell::steady("vfio", Some(HUGE), depth, 9e4),
            ]
        };
        Folder::new((1..=depths).flat_map(at_depth)).report()
    };
    // t(2) = 4.303 standard errors of 1% / √3.
    answer(1)
        .said(&["IOPS are 10.0% lower than with physical addresses", "-10.0% -12.2% to -7.7%"]);
    // Each of forty cells is judged at a fortieth of the risk. Their mean is still one comparison.
    answer(40).said(&["? -10.0%", "over 40 cases", "-10.0% -12.2% to -7.7%"]);
}

#[test]
fn a_browser_shows_the_answer_the_charts_and_the_figures() {
    let mut cells = comparison();
    for (span, iops) in [(1 << 20, 1e5), (1 << 30, 9e4)] {
        let cell = Cell::steady("vfio", Some(SMALL), 1, iops).with_setting("span", json!(span));
        cells.push(cell.with_setting("workload", json!("walk")).with_job("name", json!("walker")));
    }
    for jobs in [1, 4] {
        let cell = Cell::steady("vfio", Some(HUGE), 1, 1e5).with_setting("numjobs", json!(jobs));
        cells.push(cell.with_job("numjobs", json!(jobs)).with_job("name", json!("threads")));
    }
    let folder = Folder::new(cells);
    folder.report().succeeded();
    let page = Page::load(&folder);

    assert_contains(
        &page.answer,
        &[
            // All cells rise alike from round to round, which drops out of their ratios.
            "in vfio on 4 KiB pages, IOPS are 10.0% lower than with physical addresses",
            "in vfio on 2 MiB pages, IOPS are the same as with physical addresses, to within 5%",
            "in phys on 2 MiB pages, IOPS are 2.00 times as high as with the kernel's io_uring",
            "In 3 rows the PCIe link carried over 85% of its ceiling",
        ],
    );
    assert_contains(&page.text, &["3.94 GB/s each way, at most 913k reads of 4 KiB a second"]);
    assert_eq!(page.active_elements, 0);
    let overhead = page.section("What the IOMMU costs");
    assert_eq!(overhead.rows[2][..2], ["vfio 2m", "-0.2%\nalike within 5%: -0.2% to -0.2%"]);

    assert_eq!(page.effects.iter().filter(|it| it.outcome == "differs").count(), 5);
    page.chart("IOPS by job count", &["Jobs (threads)", "IOPS"]);
    page.chart("Page size by span", &["1 MiB", "IOPS"]);
    page.chart("Tail latency", &["99.99%", "100 µs"]);
    page.chart("IOPS over time", &["Time (s)", "IOPS"]);
    page.chart("CPU time per I/O", &["CPU time per I/O", "10 µs"]);
    let depth = page.chart("IOPS by queue depth", &["32", "800k", "!"]);
    let patterns: BTreeSet<_> = depth.series.iter().map(|series| &series.pattern).collect();
    assert_eq!(patterns.len(), 4, "each line must be known without its colour");

    let mut colours = BTreeMap::new();
    for series in page.sections.iter().flat_map(|s| &s.charts).flat_map(|chart| &chart.series) {
        let mode = series.name.split(' ').next().unwrap();
        assert_eq!(*colours.entry(mode).or_insert(&series.colour), &series.colour, "{mode}");
    }
    assert_eq!(colours.values().collect::<BTreeSet<_>>().len(), 3);
}

fn policy(name: &str, iops: f64, exposure_ns: Value, pinned: u64) -> Cell {
    // One thread on two namespaces: what is per job must count once.
    let line = json!({
        "job": "reader", "job_number": 1, "device": "0000:01:00.0", "ios": 500, "maps": 100,
        "unmaps": 100, "exposure_max_ns": exposure_ns, "exposure_mean_ns": exposure_ns,
        "reuse_rate": 0.9, "peak_pinned_bytes": pinned, "startup_ns": 2_000_000,
        "pinned_timeline": [[0, 0], [1000, pinned]],
    });
    let cell = Cell::steady("iommufd", Some(SMALL), 32, iops);
    cell.with_setting("policy", json!(name)).with_own("engine", &json!([line, line]))
}

fn probe(mode: &str, page_size: u64, entries: u64) -> Value {
    let point = |doublings: u32| {
        let pages: u64 = 1 << doublings;
        let (latency, misses) = if pages > entries { (9250, 1.0) } else { (9000, 0.0) };
        json!({"pages": pages, "latency_ns": [latency - 9, latency, latency + 9], "misses_per_io": misses})
    };
    json!({"mode": mode, "page_size": page_size, "points": (0..11).map(point).collect::<Vec<_>>()})
}

#[test]
fn policies_and_probes_have_their_charts() {
    let cells = [
        policy("static", 1e5, Value::Null, 1 << 30),
        policy("strict", 4e4, json!(0), 128 << 10),
        policy("optimistic", 9.5e4, json!(10_000_000), 1 << 20),
    ];
    let probes = json!([probe("vfio", SMALL, 64), probe("phys", HUGE, u64::MAX)]);
    let folder = Folder::new(cells).edited(|run| run["probes"] = probes);
    folder.report().succeeded().said(&[
        "vfio 4k: 64 entries, and a miss costs 250 ns",
        "misses set in between 64 and 128 pages",
        "phys 2m: no step found from 1 to 1024 pages",
    ]);
    let probed = &folder.rows("iotlb.csv")[0];
    assert_eq!([&probed["entries"], &probed["miss_cost_ns"]], ["64", "250"]);

    let page = Page::load(&folder);
    page.chart(
        "Throughput against exposure",
        &["none", "whole run", "strict", "optimistic", "static"],
    );
    page.chart("Throughput against pinned memory", &["128 KiB", "strict", "static"]);
    page.chart("Pinned memory over time", &["Time (s)"]);
    assert_eq!(page.chart("IOTLB", &["64 entries", "Time added to an I/O"]).series.len(), 2);
    let optimistic = [
        "iommufd 4k optimistic",
        "95.0k",
        "0.200",
        "90%",
        "10.0 ms",
        "10.0 ms",
        "1 MiB",
        "2.00 ms",
    ];
    assert_eq!(page.section("Throughput against exposure").rows[2], optimistic);
    let summary = single_spaced(&folder.read("summary.md"));
    assert_contains(&summary, &[&optimistic.join(" | ")]);
    assert_contains(&page.answer, &["IOPS are 60.0% lower than with static mapping"]);

    let study = folder.edited(|run| run["study"] = json!({"contrasts": [], "reaches": []}));
    study.report().succeeded();
    assert!(
        summary.contains("mean exposure") && !study.read("summary.md").contains("mean exposure")
    );
}

#[test]
fn the_longest_name_of_a_set_up_stands_whole_beside_its_bar() {
    let longest = Cell::steady("iommufd", Some(SMALL), 1, 1e4)
        .with_setting("assign", json!("viommu"))
        .with_setting("policy", json!("optimistic"))
        .with_setting("sidecore", json!(true));
    let folder = Folder::new([Cell::steady("phys", Some(HUGE), 1, 8e4), longest]);
    folder.report().succeeded();
    Page::load(&folder).chart("IOPS", &["viommu iommufd 4k optimistic + sidecore"]);
}

#[test]
fn names_stay_text_and_emulation_is_told_everywhere() {
    const NAME: &str = "=<img src=x onerror=alert(1)>|[a](b)\",\u{1b}[2J$(id)</title></svg>";
    let named = |name: &str, depth| {
        let cell = Cell::steady("vfio", Some(HUGE), depth, 1e5).with_setting("policy", json!(NAME));
        cell.with_job("name", json!(name)).with_setting("options", json!({NAME: name}))
    };
    let failed = named("other", 3).with_problem(json!({"kind": "failed", "reason": NAME}));
    let folder = Folder::new([named(NAME, 1), named("plain", 2), failed]).edited(|run| {
        run["command"] = json!(["nvfio", "sweep", "a b;$(id).fio"]);
        run["platform"]["drives"][0]["model"] = json!(NAME);
        run["platform"]["drives"][0]["origin"] = json!("emulated");
        run["workloads"][0]["text"] = json!(NAME);
    });
    let report = folder.report();
    assert!(!report.succeeded().said(&["Emulated drive"]).stdout.contains('\u{1b}'));

    let page = Page::load(&folder);
    assert_eq!(page.active_elements, 0);
    assert_contains(&page.text, &[NAME, "nvfio sweep 'a b;$(id).fio'", "Emulated drive"]);
    let charts = page.sections.iter().flat_map(|section| &section.charts);
    assert!(charts.map(|chart| &chart.caption).all(|caption| caption.ends_with("emulated")));

    let markdown = folder.read("summary.md");
    assert_contains(&markdown, &[r"=\<img src=x onerror=alert(1)\>\|\[a\](b)", "**Emulated drive"]);
    assert!(!markdown.replace(r"\<", "").contains("<img"));

    let row = &folder.rows("summary.csv")[0];
    assert!(row["job"].starts_with("'=<img") && row["job"].ends_with("</svg>"), "{row:?}");
    assert_eq!([&row["emulated"], &row["link_load"]], ["true", ""]);
}

#[test]
fn a_drives_capacity_has_three_digits_at_any_size() {
    for (bytes, told) in
        [(8_u64 << 20, "8.39 MB"), (1 << 30, "1.07 GB"), (3_840_755_982_336, "3.84 TB")]
    {
        let folder = Folder::new(comparison())
            .edited(|run| run["platform"]["drives"][0]["capacity"] = json!(bytes));
        folder.report().succeeded();
        assert_contains(&folder.read("summary.md"), &[&format!("firmware F1, {told},")]);
    }
}

#[test]
fn drives_are_added_up_and_only_jobs_that_run_together_share_a_link() {
    let cell = |depth| Cell::steady("phys", Some(HUGE), depth, 4e5);
    let folder = Folder::new([
        cell(1).with_second_job(json!({"devices": ["0000:02:00.0/1"]})),
        cell(2).with_second_job(json!({"name": "second"})),
        cell(3).with_second_job(json!({"name": "second", "stonewall": true})),
    ]);
    folder.report().succeeded().said(&["800k"]);
    let rows = folder.rows("summary.csv");
    let figures = rows.iter().map(|row| [&row["iodepth"], &row["iops"], &row["link_load"]]);
    let loads =
        [("1", "0.438"), ("1", ""), ("2", "0.877"), ("3", "0.438"), ("2", "0.877"), ("3", "0.438")];
    assert_eq!(figures.collect::<Vec<_>>(), loads.map(|(depth, load)| [depth, "400000.0", load]));
}

#[test]
fn what_is_missing_or_unsure_is_said() {
    let skipped = json!({"kind": "skipped", "reason": "no 1 GiB pages", "remedy": "reserve one"});
    let folder = Folder::new([
        Cell::steady("phys", Some(HUGE), 1, 1e5),
        Cell::new("phys", Some(1 << 30), 1, &[]).with_problem(skipped),
        Cell::new("vfio", Some(HUGE), 1, &[])
            .with_problem(json!({"kind": "failed", "reason": "EIO"})),
        Cell::new("iommufd", Some(HUGE), 1, &[200.0]),
    ]);
    let told = [
        "Skipped phys 1g: no 1 GiB pages. Remedy: reserve one",
        "Failed vfio 2m, depth 1: EIO",
        "unfinished in 1 of 4 cells",
    ];
    folder.report().succeeded().said(&told);
    assert_contains(&folder.read("summary.md"), &told);
    assert_contains(&folder.read("report.html"), &told);

    // A cell that never ran has no figures, one repeat has no interval, and 600 I/Os have no p99.9.
    let rows = folder.rows("summary.csv");
    assert_eq!(rows.iter().map(|row| &row["mode"]).collect::<Vec<_>>(), ["phys", "iommufd"]);
    assert_eq!(
        [&rows[1]["iops_low"], &rows[1]["lat_p99_ns"], &rows[1]["lat_p999_ns"]],
        ["", "15000000", ""]
    );
}

#[test]
fn the_answer_hides_neither_one_bad_cell_nor_a_handicapped_baseline() {
    let at_depth = |depth| {
        let in_domain = |mode, domain, iops| {
            Cell::steady(mode, None, depth, iops).with_setting("domain", json!(domain))
        };
        [
            Cell::steady("phys", Some(HUGE), depth, 1e5),
            Cell::steady("vfio", Some(HUGE), depth, if depth == 4 { 9e4 } else { 1e5 }),
            in_domain("io_uring", "strict", 4e4),
            in_domain("io_uring-poll", "strict", 6e4),
            in_domain("io_uring-poll", "identity", 8e4)
                .with_setting("options", json!({"fixedbufs": "1"})),
            in_domain("io_uring-poll", "identity", 7e4)
                .with_setting("options", json!({"fixedbufs": "0"})),
        ]
    };
    let folder = Folder::new((1..=8).flat_map(at_depth));
    folder.report().succeeded();
    assert_contains(
        &folder.read("summary.md"),
        &[
            "-1.3% to -1.3% |      3 | alike within 5%",
            "IOPS are 10.0% lower than with physical addresses at depth 4.",
            "IOPS are 2.47 times as high as with the kernel's io_uring in a strict domain",
            "IOPS are 23.4% higher than with the kernel's polled io_uring",
            "behind a strict IOMMU, IOPS are 25.0% lower than with no translation",
        ],
    );
}

#[test]
fn a_cell_that_was_given_up_keeps_its_finished_repeats() {
    let skipped = json!({"kind": "skipped", "reason": "no 2 MiB pages", "remedy": "reserve one"});
    let folder = Folder::new([
        Cell::steady("phys", Some(HUGE), 1, 1e5),
        Cell::new("vfio", Some(HUGE), 1, &[6e4, 8e4]).with_problem(skipped),
    ]);
    let told = ["Skipped vfio 2m, depth 1 (after 2 of 3 repeats): no 2 MiB pages", "70.0k"];
    folder.report().succeeded().said(&told);
    assert_contains(&folder.read("report.html"), &[">2 of 3 repeats<", "70.0k"]);
    let row = &folder.rows("summary.csv")[1];
    assert_eq!([&row["iops"], &row["repeats"], &row["repeats_planned"]], ["70000.0", "2", "3"]);
}

#[test]
fn a_guest_stands_beside_bare_metal_and_the_papers_and_never_passes_for_the_iommu() {
    let host = json!({
        "vm_start_ns": 2_000_000_000, "guest_memory_bytes": 1 << 30, "cpu_ns": 150_000_000,
        "pinned_timeline": [[0, 0], [100, 4 << 20], [200, 2 << 20]],
        "exits": 90_000, "userspace_exits": 60_000, "pin_calls": 30_000,
    });
    let guest = Cell::steady("vfio", Some(HUGE), 1, 1e4)
        .with_setting("assign", json!("viommu"))
        .with_setting("policy", json!("strict"))
        .with_own("host", &host);
    let folder = Folder::new([Cell::steady("phys", Some(HUGE), 1, 8e4), guest]);
    let report = folder.report();
    report.succeeded().said(&[
        "87.5% lower than with bare metal",
        "-87.5%",
        "pinned 4 MiB of the guest's 1 GiB",
    ]);
    assert!(!report.stdout.contains("What the IOMMU costs"), "{report}");
    let summary = single_spaced(&folder.read("summary.md"));
    assert_contains(&summary, &["% | 10% | 4 MiB | 3.000 | 2.000 | 1.000 | 5.00 µs | 2.00 s |"]);
    assert_contains(&folder.read("report.html"), &["Pinned by the host"]);
    let rows = folder.rows("summary.csv");
    let columns = ["assign", "host_pinned_bytes", "vm_start_ns"];
    let values = |row: usize| columns.map(|column| rows[row][column].clone()).join(" ");
    assert_eq!([0, 1].map(values), ["none  ", "viommu 4194304 2000000000"]);
}
