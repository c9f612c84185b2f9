//! Folders that real sweeps wrote.

use std::process::Command;

use nvfio_testkit::{nvfio, repository, run};
use serde_json::Value;

use crate::browser::Page;
use crate::synthetic::{Folder, assert_contains};

/// The folders under `version-1/` were written by the first release, in the guest. They are never
/// made again: every later release must read from them what that one did.
#[test]
fn folders_of_format_version_1_open_whole() {
    let kept = repository().join("scripts/nvfio/cli/tests/results/version-1");
    for (name, csv) in [
        ("sweep", "summary.csv"),
        ("skipped", "summary.csv"),
        ("counted", "summary.csv"),
        ("probe", "iotlb.csv"),
    ] {
        let folder = Folder::empty();
        run(Command::new("cp").arg("-RT").arg(kept.join(name)).arg(folder.path())).succeeded();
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
    assert_eq!(rows[0]["lat_p50_ns"], format!("{:.0}", mean("/lat_ns/percentile/50.000000")));
    assert_eq!([&rows[2]["policy"], &rows[2]["peak_pinned_bytes"]], ["optimistic", "2097152"]);

    let page = Page::load(&folder);
    assert_contains(
        &page.answer,
        &[
            "Compared with physical addresses",
            "Compared with static mapping",
            "Compared with io_uring",
        ],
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
