//! Result folders of known figures, written by the documented format and not by nvfio's own code.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use nvfio_testkit::{Finished, nvfio, run};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const SMALL: u64 = 4 << 10;
pub(crate) const HUGE: u64 = 2 << 20;

/// A cell with one job of 4 KiB reads, to be edited as JSON.
#[derive(Clone)]
pub(crate) struct Cell {
    pub(crate) record: Value,
    /// nvfio's and fio's file for each repeat.
    pub(crate) repeats: Vec<[Value; 2]>,
}

impl Cell {
    /// A repeat for each of `iops`.
    pub(crate) fn new(mode: &str, page_size: Option<u64>, depth: u32, iops: &[f64]) -> Self {
        let record = json!({
            "settings": {
                "workload": "reads", "mode": mode, "page_size": page_size, "iodepth": depth,
                "sidecore": false, "options": {},
            },
            "jobs": [{
                "name": "reader", "devices": ["0000:01:00.0/1"], "iodepth": depth, "numjobs": 1,
                "bs": "4096", "stonewall": false,
            }],
            "finished": iops.len(),
        });
        let repeat = |&iops: &f64| {
            let points = [1000, 2000, 3000]
                .map(|ms| json!([ms, format!("{iops:.0}").parse::<u64>().unwrap()]));
            let timelines = json!([{"job": 0, "direction": "read", "points": points}]);
            [json!({"engine": [], "timelines": timelines}), json!({"jobs": [fio_job(iops, depth)]})]
        };
        Self { record, repeats: iops.iter().map(repeat).collect() }
    }

    /// Three repeats: `iops`, and 1% to either side.
    pub(crate) fn steady(mode: &str, page_size: Option<u64>, depth: u32, iops: f64) -> Self {
        Self::new(mode, page_size, depth, &[iops * 0.99, iops, iops * 1.01])
    }

    pub(crate) fn with_setting(mut self, name: &str, value: Value) -> Self {
        self.record["settings"][name] = value;
        self
    }

    pub(crate) fn with_job(mut self, name: &str, value: Value) -> Self {
        self.record["jobs"][0][name] = value;
        self
    }

    /// Sets a field of nvfio's file in every repeat.
    pub(crate) fn with_own(mut self, name: &str, value: &Value) -> Self {
        self.repeats.iter_mut().for_each(|[own, _]| own[name] = value.clone());
        self
    }

    /// Runs the job once more, with these fields changed.
    pub(crate) fn with_second_job(mut self, changes: Value) -> Self {
        let mut job = self.record["jobs"][0].clone();
        job.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.record["jobs"].as_array_mut().unwrap().push(job);
        for [_, fio] in &mut self.repeats {
            fio["jobs"] = json!([fio["jobs"][0], fio["jobs"][0]]);
        }
        self
    }

    pub(crate) fn with_problem(mut self, problem: Value) -> Self {
        self.record["problem"] = problem;
        self
    }
}

/// Three seconds at half a CPU. The median latency is by Little's law, and p99 is three times that.
fn fio_job(iops: f64, depth: u32) -> Value {
    let median = f64::from(depth) * 1e9 / iops;
    let ios: u64 = format!("{:.0}", iops * 3.0).parse().unwrap();
    let percentile = json!({
        "50.000000": median, "90.000000": median * 2.0, "99.000000": median * 3.0,
        "99.900000": median * 5.0, "99.990000": median * 20.0,
    });
    let idle = json!({"total_ios": 0, "iops": 0, "bw_bytes": 0, "lat_ns": {"mean": 0, "N": 0}});
    json!({
        "jobname": "reader", "error": 0, "job_runtime": 3000, "usr_cpu": 40, "sys_cpu": 10,
        "read": {
            "total_ios": ios, "iops": iops, "bw_bytes": iops * 4096.0,
            "lat_ns": {"mean": median, "N": ios, "percentile": percentile},
        },
        "write": idle, "trim": idle,
    })
}

/// A result folder that goes away with the test.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// As if from a real drive on a PCIe 3.0 ×4 link.
    pub(crate) fn new(cells: impl IntoIterator<Item = Cell>) -> Self {
        let folder = Self::empty();
        let cells: Vec<_> = cells.into_iter().collect();
        fs::create_dir(folder.file("runs")).unwrap();
        for (number, cell) in (1..).zip(&cells) {
            for (repeat, [own, fio]) in (1..).zip(&cell.repeats) {
                folder.write(&format!("runs/{number:03}-{repeat}.nvfio.json"), own.to_string());
                folder.write(&format!("runs/{number:03}-{repeat}.fio.json"), fio.to_string());
            }
        }
        let run = json!({
            "version": 1, "started": "2026-01-02T03:04:05Z", "command": ["nvfio", "sweep"],
            "platform": {
                "cpu": "Made-up CPU", "cpus": 8, "kernel": "6.12.0", "kernel_command_line": "quiet",
                "fio": "fio-3.33", "nvfio": "0.1.0",
                "drives": [{
                    "device": "0000:01:00.0/1", "origin": "hardware", "model": "Made-up drive",
                    "serial": "S1", "firmware": "F1",
                    "link": {"gigatransfers": 8.0, "width": 4, "max_payload": 256},
                }],
            },
            "repeats": cells.iter().map(|cell| cell.repeats.len()).max().unwrap_or(3),
            "counted": false, "notes": [], "probes": [],
            "workloads": [{"name": "reads", "text": "[reader]\nrw=randread\n", "changes": []}],
            "cells": cells.iter().map(|cell| &cell.record).collect::<Vec<_>>(),
        });
        folder.write("run.json", run.to_string());
        folder
    }

    /// Changes `run.json`.
    pub(crate) fn edited(self, edit: impl FnOnce(&mut Value)) -> Self {
        let mut run = serde_json::from_str(&self.read("run.json")).unwrap();
        edit(&mut run);
        self.write("run.json", run.to_string());
        self
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.file(name), contents).unwrap();
    }

    pub(crate) fn report(&self) -> Finished {
        run(nvfio().arg("report").arg(self.path()))
    }

    pub(crate) fn compare(&self, new: &Self, options: &[&str]) -> Finished {
        run(nvfio().arg("compare").args([self.path(), new.path()]).args(options))
    }

    /// The rows of a CSV file, by column.
    pub(crate) fn rows(&self, name: &str) -> Vec<BTreeMap<String, String>> {
        let mut csv = csv::Reader::from_path(self.file(name)).unwrap();
        csv.deserialize().map(Result::unwrap).collect()
    }
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}
