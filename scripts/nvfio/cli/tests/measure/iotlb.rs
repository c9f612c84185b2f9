//! The probe, against IOTLBs of known size.

use crate::workspace::{Workspace, number};

/// The simulator spends the cost of a miss itself, so a slow machine cannot hide one this large.
fn probe_simulator(entries: u32, page_size: &str) -> (Workspace, String) {
    let here = Workspace::with_job("");
    let probe = here.nvfio(&format!(
        "iotlb --device sim --page-sizes {page_size} --max-pages 1024 --max-span 2g --repeat 3 \
         --out out --set sim_iotlb_entries={entries} --set sim_iotlb_miss_cost=20us"
    ));
    let said = probe.succeeded().stdout.clone();
    (here, said)
}

#[test]
fn finds_64_and_256_entries_and_the_cost_of_a_miss() {
    for (entries, page_size) in [(64, "2m"), (256, "4k")] {
        let (here, said) = probe_simulator(entries, page_size);
        assert!(said.contains(&format!(" {entries} entries")), "{said}");
        let cost = number(&here.rows("out/iotlb.csv")[0], "miss_cost_ns");
        assert!((15e3..30e3).contains(&cost), "{said}");
    }
}

#[test]
fn finds_no_step_where_there_is_none() {
    let (_, said) = probe_simulator(0, "4k");
    assert!(said.contains("no step found from 1 to 1024 pages"), "{said}");
}

#[test]
fn the_guest_counts_qemus_misses() {
    let here = Workspace::with_job("");
    let probe = here.nvfio(
        "iotlb --vm --cpus 1 --modes vfio --page-sizes 4k,1g --max-pages 8 --repeat 3 --out out",
    );
    probe.succeeded().said(&["Emulated drive", "raise --max-span"]);
    let rows = here.rows("out/iotlb.csv");
    assert_eq!(rows.len(), 4);
    // Eight pages fit, so each page misses once in the run's 4096 I/Os.
    let misses = |row| (number(row, "iotlb_misses_per_io") * 4096.0).round();
    assert!((5.0..=9.0).contains(&(misses(&rows[3]) - misses(&rows[0]))), "{rows:?}");
}
