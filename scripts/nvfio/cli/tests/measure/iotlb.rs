//! The probe, against IOTLBs of known size.

use crate::workspace::{Workspace, number};

fn probe_simulator(flags: &str) -> (Workspace, String) {
    let here = Workspace::with_job("");
    let probe = here.nvfio(&format!("iotlb --device sim --max-pages 1024 --out out {flags}"));
    let said = probe.succeeded().stdout.clone();
    (here, said)
}

/// The simulator's clock sets each latency, and pairs leave out what a busy machine adds to both.
#[test]
fn finds_the_entries_and_the_cost_of_a_miss_in_nanoseconds() {
    for (flags, entries, cost) in [
        ("--page-sizes 2m --set sim_iotlb_entries=64 --set sim_iotlb_miss_cost=20us", 64, 20e3),
        ("--page-sizes 4k --set sim_profile=epyc --write --destroy-data", 256, 70.0),
        ("--page-sizes 1g --set sim_profile=xeon --write --destroy-data", 64, 235.0),
    ] {
        let (here, said) = probe_simulator(flags);
        assert!(said.contains(&format!(" {entries} entries")), "{said}");
        let found = number(&here.rows("out/iotlb.csv")[0], "miss_cost_ns");
        assert!((found - cost).abs() <= f64::max(30.0, cost / 20.0), "{said}");
    }
}

#[test]
fn where_there_is_no_step_it_says_how_small_a_one_it_would_have_seen() {
    let (here, said) = probe_simulator("--page-sizes 4k --set sim_iops=100000");
    assert!(
        said.contains("no step found from 1 to 1024 pages, where a miss costs at most"),
        "{said}"
    );
    let row = &here.rows("out/iotlb.csv")[0];
    assert!(row["entries"].is_empty() && number(row, "miss_cost_high_ns") < 40.0, "{row:?}");
    here.write("disk", "precious");
    here.nvfio("iotlb --vm --drive file=disk --write").failed_with(&["--destroy-data"]);
}

#[test]
fn in_both_kernel_apis_qemu_counts_misses_only_in_the_arm_that_walks() {
    let here = Workspace::with_job("");
    let flags = "--modes vfio,iommufd --page-sizes 4k,1g --max-pages 2048 --repeat 3 --time 6s";
    let probe = here.nvfio(&format!("iotlb --vm --cpus 1 {flags} --out out"));
    probe.succeeded().said(&["Emulated drive", "raise --max-span"]);
    let rows = here.rows("out/iotlb.csv");
    for mode in ["vfio", "iommufd"] {
        let misses = |pages: &str| {
            let row = rows.iter().find(|row| row["mode"] == mode && row["pages"] == pages);
            ["iotlb_misses_per_io", "base_iotlb_misses_per_io"]
                .map(|it| number(row.expect(pages), it))
        };
        // QEMU's IOTLB has 1024 entries, and is emptied when it is full.
        let (few, many) = (misses("2"), misses("2048"));
        assert!(few[0] < 0.01 && few[1] < 0.01 && many[0] > 0.99 && many[1] < 0.01, "{rows:?}");
    }
}
