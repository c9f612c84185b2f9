//! Folders that real sweeps wrote.

use std::process::Command;

use nvfio_testkit::{nvfio, repository, run};
use serde_json::Value;

use crate::browser::Page;
use crate::synthetic::{Folder, assert_contains};

/// The folders under `version-N/` were written by the release of that format version. They are never
/// made again: every later release must read from them what that one did.
fn copy_of(name: &str) -> Folder {
    let (kept, folder) = (repository().join("scripts/nvfio/cli/tests/results"), Folder::empty());
    run(Command::new("cp").arg("-RT").arg(kept.join(name)).arg(folder.path())).succeeded();
    folder
}

#[test]
fn folders_of_every_released_format_version_open_whole() {
    for (name, csv) in [
        ("version-1/sweep", "summary.csv"),
        ("version-1/skipped", "summary.csv"),
        ("version-1/counted", "summary.csv"),
        ("version-1/probe", "iotlb.csv"),
        ("version-2/sweep", "summary.csv"),
        ("version-2/study", "summary.csv"),
        ("version-2/assign", "summary.csv"),
        ("version-2/hosts", "summary.csv"),
    ] {
        let folder = copy_of(name);
        let then = folder.rows(csv);
        std::fs::remove_file(folder.file(csv)).unwrap();
        folder.report().succeeded().said(&["say nothing about hardware"]);
        let now = folder.rows(csv);
        assert!(!then.is_empty() && then.len() == now.len(), "{name}: {now:?}");
        for (then, now) in then.iter().zip(&now) {
            assert!(then.iter().all(|(column, value)| now[column] == *value), "{then:?}\n{now:?}");
        }
    }
}

/// Whether `now` has all that was there `then`. Fields and entries may have been added.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Array(now), Value::Array(then)) => {
            then.iter().all(|old| now.iter().any(|new| holds(new, old)))
        }
        (_, Value::Object(then)) => {
            then.iter().all(|(field, old)| now.get(field).is_some_and(|new| holds(new, old)))
        }
        _ => now == then,
    }
}

#[test]
fn an_earlier_releases_answer_and_preconditioning_are_read_as_they_were() {
    let study = copy_of("version-2/study");
    let answer = || serde_json::from_str::<Value>(&study.read("answer.json")).unwrap();
    let then = answer();
    study.report().succeeded();
    for (field, value) in then.as_object().unwrap().iter().filter(|it| it.0 != "sentences") {
        assert!(holds(&answer()[field], value), "{field}");
    }
    let says_unwritten = |name| copy_of(name).report().stdout.contains("never have been written");
    assert!(says_unwritten("version-2/assign") && !says_unwritten("version-2/sweep"));
}

#[test]
fn the_report_of_a_guest_sweep_shows_what_fio_measured() {
    let folder = Folder::empty();
    let grid = "--vm --cpus 1 --modes phys,iommufd,io_uring --page-sizes 2m \
        --policies static,optimistic --repeat 2 --runtime 400ms --require-all";
    let job = repository().join("fio-jobs/protection.fio");
    let mut sweep = nvfio();
    run(sweep.arg("sweep").arg(job).args(grid.split(' ')).arg("--out").arg(folder.path()))
        .succeeded();

    let reads = [1, 2].map(|repeat| {
        let fio: Value =
            serde_json::from_str(&folder.read(&format!("runs/001-{repeat}.fio.json"))).unwrap();
        fio["jobs"][0]["read"].clone()
    });
    let mean = |pointer| {
        reads.iter().map(|read| read.pointer(pointer).unwrap().as_f64().unwrap()).sum::<f64>() / 2.0
    };
    let rows = folder.rows("summary.csv");
    assert_eq!((rows.len(), &*rows[0]["mode"]), (4, "phys"));
    assert_eq!(rows[0]["iops"], format!("{:.1}", mean("/iops")));
    // The median of all I/Os lies between those of the repeats, which fio rounds to a 64th.
    let [one, other] =
        reads.each_ref().map(|it| it["lat_ns"]["percentile"]["50.000000"].as_f64().unwrap());
    let median: f64 = rows[0]["lat_p50_ns"].parse().unwrap();
    assert!((one.min(other) * 0.992..=one.max(other) * 1.008).contains(&median), "{median}");
    assert_eq!([&rows[2]["policy"], &rows[2]["peak_pinned_bytes"]], ["optimistic", "2097152"]);

    let page = Page::load(&folder);
    assert_contains(
        &page.answer,
        &[" physical addresses", " static mapping", " the kernel's io_uring"],
    );
    assert_contains(
        &page.text,
        &["Emulated drive", "Intel VT-d", "An emulated link limits nothing"],
    );
    assert_eq!(page.section("All figures").rows.len(), 1 + rows.len());
    page.chart("Throughput against exposure", &["static", "optimistic"]);
    page.chart("Throughput against pinned memory", &["static", "optimistic"]);
    for (title, label) in [("Tail latency", "99.99%"), ("CPU time per I/O", "io_uring")] {
        assert_eq!(page.chart(title, &[label]).series.len(), rows.len());
    }
    page.chart("IOPS over time", &["Time (s)"]);
}
