//! The mapping policies on both kernel APIs.

use std::thread::sleep;
use std::time::Duration;

use nvfio_testkit::{Fio, bind, in_guest, number, shell, status_bytes};
use serde_json::Value;

use crate::{FIRST, IOMMU_MODES, SECOND, signal, start};

const POLICIES: [&str; 8] =
    ["static", "strict", "shared", "deferred", "async", "optimistic", "tracked", "copy"];

fn verify_every_policy(mode: &str) {
    // Elsewhere in each mode and section, so that a lost write cannot hide behind an earlier one.
    let start = if mode == "vfio" { 0 } else { 128 };
    let mut job = format!(
        "dma_mode={mode} rw=randwrite verify=crc32c verify_state_save=0 iodepth=4 size=2m
         bssplit=4k/40:20k/40:600k/20 filename={FIRST}:{SECOND} numjobs=2 offset_increment=2m dma_span=6m"
    );
    let mut expected = Vec::new();
    for policy in POLICIES {
        let variants = ["dma_page_size=2m", "", "dma_sidecore=1 dma_span_order=random"];
        let count = match policy {
            "static" => 1,
            "copy" => 2,
            _ => 3,
        };
        for variant in variants.iter().take(count) {
            let offset = start + expected.len();
            job += &format!(" [a] stonewall dma_policy={policy} {variant} offset={offset}m");
            expected.extend([(policy, variant.contains("2m"), variant.contains("sidecore")); 4]);
        }
    }
    let lines = Fio::new(&job).passes().statistics();
    let ran = |line: &'_ Value| (line["page_size"] != 4096, !line["sidecore"].is_null());
    assert_eq!(lines.len(), expected.len());
    for (line, (policy, is_huge, has_sidecore)) in lines.iter().zip(expected) {
        assert!(line["policy"] == policy && line["mode"] == mode && line["maps"] != 0, "{line}");
        assert_eq!(ran(line), (is_huge, has_sidecore));
    }
}

#[test]
fn every_policy_verifies_in_both_modes() {
    in_guest(&["--cpus", "2"], || {
        (1..=2).for_each(|drive| bind(drive, "vfio"));
        IOMMU_MODES.into_iter().for_each(verify_every_policy);
    });
}

#[test]
fn calls_limits_and_ages_are_as_promised() {
    in_guest(&["--drive", "null"], || {
        bind(1, "vfio");
        for mode in IOMMU_MODES {
            let run = Fio::new(&format!(
                "filename={FIRST} dma_mode={mode} rw=randread iodepth=32 dma_span=512k dma_policy_age=1h
                 [strict] dma_policy=strict number_ios=1024
                 [deferred] stonewall dma_policy=deferred number_ios=2048
                 [optimistic] stonewall dma_policy=optimistic number_ios=8192
                 [tracked] stonewall dma_policy=tracked number_ios=8192
                 [quota] stonewall dma_policy=tracked number_ios=512 dma_quota=256k
                 [idle] stonewall dma_policy=optimistic dma_policy_age=10ms number_ios=2 iodepth=1 thinktime=1s"
            ))
            .passes();
            let lines = run.statistics();
            let [strict, deferred, optimistic, tracked, quota, idle] = &lines[..] else {
                panic!("{lines:?}")
            };
            let per_io = |line: &Value, calls: &str| number(&line[calls]) / number(&line["ios"]);
            for line in &lines[..4] {
                println!(
                    "{mode} {}: {:.4} maps and {:.4} unmaps per I/O",
                    line["job"],
                    per_io(line, "maps"),
                    per_io(line, "unmaps")
                );
            }
            assert!(per_io(strict, "maps") == 1.0 && per_io(strict, "unmaps") == 1.0);
            assert!(strict["exposure_max_ns"] == 0 && strict["reuse_rate"] == 0);
            assert!(per_io(deferred, "maps") == 1.0 && per_io(deferred, "unmaps") <= 1.0 / 32.0);
            for line in [optimistic, tracked] {
                assert!(
                    per_io(line, "maps") + per_io(line, "unmaps") < 0.05
                        && number(&line["reuse_rate"]) > 0.95
                );
            }
            assert_eq!(quota["peak_pinned_bytes"], 256 << 10);
            // Closed by the background thread, while fio slept.
            assert!((10e6..900e6).contains(&number(&idle["exposure_max_ns"])), "{idle}");

            // fio's latency includes the time in the calls.
            let latency = |part: &str| number(&run.jobs()[0]["read"][part]["mean"]);
            assert!(
                latency("slat_ns") >= per_io(strict, "map_ns")
                    && latency("clat_ns") >= per_io(strict, "unmap_ns")
            );
        }

        shell("echo 48 > /sys/module/vfio_iommu_type1/parameters/dma_entry_limit");
        let mut job = format!(
            "filename={FIRST} dma_mode=vfio iodepth=8 dma_span=4m size=1m dma_policy_age=1h"
        );
        job.extend(
            ["deferred", "optimistic", "tracked"].map(|policy| format!(" [a] dma_policy={policy}")),
        );
        let lines = Fio::new(&job).passes().statistics();
        assert!(lines.iter().all(|line| line["ios"] == 256), "{lines:?}");
        // Under `tracked` one mapping holds a block of 512 KiB, and the job's buffers lie on three.
        let most =
            |line: &Value| if line["policy"] == "tracked" { 3 * (512 << 10) } else { 47 * 4096 };
        assert!(
            lines.iter().all(|line| number(&line["peak_pinned_bytes"]) <= f64::from(most(line))),
            "{lines:?}"
        );
    });
}

#[test]
fn tracked_pins_the_hot_set_where_static_pins_the_span() {
    const SPAN: u64 = 1 << 30;
    in_guest(&["--drive", "null", "--hugepages-1g", "0"], || {
        bind(1, "vfio");
        for (mode, counter) in IOMMU_MODES.into_iter().zip(["VmLck", "VmPin"]) {
            let most_pinned = |policy: &str, wait_for: u64| {
                let mut fio = Fio::new(&format!(
                    "[a] filename={FIRST} dma_mode={mode} dma_policy={policy} dma_page_size=4k dma_span=1g
                     dma_span_order=hot:4m rw=randread iodepth=32 time_based runtime=600"
                ));
                let child = start(&mut fio);
                let sample = || {
                    sleep(Duration::from_millis(20));
                    status_bytes(child.id(), counter)
                };
                let samples = (0..6000).map(|_| sample()).skip_while(|&bytes| bytes < wait_for);
                let most = samples.take(40).max().unwrap();
                signal(&child, "INT");
                (most, number(&fio.wait_for(child).statistics()[0]["peak_pinned_bytes"]))
            };
            let (whole, tracked) = (most_pinned("static", SPAN), most_pinned("tracked", 256 << 10));
            println!(
                "{mode}: {counter} and peak_pinned_bytes: static {whole:?}, tracked {tracked:?}"
            );
            assert!(whole.0 >= SPAN && whole.1 == SPAN as f64);
            assert!(tracked.0 < SPAN / 50 && tracked.1 <= f64::from(4 << 20));
        }
    });
}
