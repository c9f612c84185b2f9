//! What `nvfio report` does with figures that cannot be true, in old folders as in new ones.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::synthetic::{Cell, Folder, HUGE};

/// The first row of two equal runs of 300,000 reads in three seconds, once `edit` has changed
/// nvfio's record and fio's job in each.
fn row(edit: impl Fn(&mut Value, &mut Value)) -> BTreeMap<String, String> {
    let mut cell = Cell::new("vfio", Some(HUGE), 1, &[1e5, 1e5]);
    for [own, fio] in &mut cell.repeats {
        let job = &mut fio["jobs"][0];
        (job["read"]["runtime"], job["read"]["io_bytes"]) = (json!(3000), json!(300_000 * 4096));
        edit(own, job);
    }
    let folder = Folder::new([cell]);
    folder.report().succeeded();
    folder.rows("summary.csv").remove(0)
}

#[track_caller]
fn assert_rate(edit: impl Fn(&mut Value, &mut Value), iops: &str, remarks: &str) {
    let row = row(edit);
    assert_eq!([&row["iops"], &row["remarks"]], [iops, remarks]);
}

fn engine(ios: u64, last_ns: u64) -> Value {
    let read = json!({"ios": ios, "bytes": ios * 4096, "first_ns": 0, "last_ns": last_ns});
    json!([{"job": "reader", "traffic": {"read": read}}])
}

#[test]
fn a_rate_is_held_against_the_engine_and_the_sweeps_clock() {
    assert_rate(|own, _| own["engine"] = engine(300_000, 3_000_000_000), "100000.0", "");
    let (count, clock) = (
        "withheld: fio counted other I/O than was done",
        "withheld: fio's time disagrees with another clock",
    );
    assert_rate(|own, _| own["engine"] = engine(200_000, 3_000_000_000), "", count);
    assert_rate(
        |own, _| own["engine"] = json!([{"job": "reader", "ios": 9, "commands": 9}]),
        "",
        count,
    );
    assert_rate(|own, _| own["engine"] = engine(300_000, 6_000_000_000), "", clock);
    assert_rate(|own, _| own["elapsed_ns"] = json!(1_000_000_000), "", clock);
}

#[test]
fn a_rate_is_held_against_fios_other_figures() {
    let whole_job = "rate over the whole job";
    assert_rate(|_, job| job["read"]["iops"] = json!(9e5), "100000.0", whole_job);
    let one_millisecond = |job: &mut Value| {
        (job["read"]["runtime"], job["read"]["iops"]) = (json!(1), json!(3e8));
    };
    assert_rate(|_, job| one_millisecond(job), "100000.0", whole_job);
    let verified_between_writes = |_: &mut Value, job: &mut Value| {
        job["read"]["lat_ns"]["N"] = json!(0);
        job["write"] = job["read"].clone();
        job["job options"] = json!({"rw": "write", "verify": "md5", "verify_backlog": "64"});
        one_millisecond(job);
    };
    assert_rate(verified_between_writes, "100000.0", whole_job);
    let too_slow = |_: &mut Value, job: &mut Value| job["read"]["lat_ns"]["mean"] = json!(2e4);
    assert_rate(too_slow, "", "withheld: rate × latency exceeds the depth");
}

#[test]
fn rounded_times_are_not_passed_off_as_exact() {
    let lasting = |ms: u64| {
        move |own: &mut Value, job: &mut Value| {
            (own["timelines"], job["job_runtime"]) = (json!([]), json!(ms));
            let read = &mut job["read"];
            (read["runtime"], read["total_ios"]) = (json!(ms), json!(ms * 100));
            (read["io_bytes"], read["lat_ns"]["N"]) = (json!(ms * 409_600), json!(ms * 100));
        }
    };
    assert_rate(lasting(1), "", "too short to time");
    // A step of 1 in 50 has a deviation of 1/50/√12, and t(1) is 12.706.
    assert_eq!(row(lasting(50))["iops_high"], "107335.9");
}

#[test]
fn a_timeline_and_a_label_must_agree_with_what_was_done() {
    let spread_over_a_stall = |own: &mut Value, _: &mut Value| {
        own["timelines"][0]["points"] = json!([[1000, 700_000], [2000, 700_000]]);
    };
    assert_rate(spread_over_a_stall, "100000.0", "timeline withheld");
    let replayed = row(|_, job| job["read"]["io_bytes"] = json!(300_000_u64 * 65536));
    assert_eq!(replayed["bs"], "65536 on average");
}
