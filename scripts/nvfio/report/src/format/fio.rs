//! The part of fio's JSON that we use.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::cell::JobRecord;
use super::latency::Latency;

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Direction {
    Read,
    Write,
    Trim,
}

impl Direction {
    /// In the order of fio's numbers for them.
    pub(crate) const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Trim];
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// fio's output for one run.
#[derive(Debug, Default, Deserialize)]
pub struct FioOutput {
    pub(crate) jobs: Vec<JobFigures>,
    #[serde(skip)]
    pub(crate) text: String,
}

impl FioOutput {
    /// Takes the JSON from among fio's messages. It must cover each of `jobs`.
    pub(crate) fn parse(output: &str, jobs: &[JobRecord]) -> Result<Self> {
        let (report, json) = find_json::<Self>(output)?;
        let entries = |job: &JobRecord| if job.by_thread { job.numjobs.max(1) as usize } else { 1 };
        let (found, due) = (report.jobs.len(), jobs.iter().map(entries).sum::<usize>());
        ensure!(found == due, "fio reported {found} jobs where {due} ran");
        let mut threads = report.jobs.into_iter();
        let of_job = |job| threads.by_ref().take(entries(job)).reduce(JobFigures::with_thread);
        let text = format!("{json}\n");
        Ok(Self { jobs: jobs.iter().filter_map(of_job).collect(), text })
    }

    /// Each job's reads, writes and trims.
    pub fn ios_by_job(&self) -> impl Iterator<Item = u64> {
        self.jobs.iter().map(JobFigures::ios)
    }

    /// Reads, writes and trims of all jobs.
    pub fn ios(&self) -> u64 {
        self.ios_by_job().fold(0, u64::saturating_add)
    }

    /// The same per second, for jobs that ran side by side.
    pub fn iops(&self) -> f64 {
        self.iops_by_job().sum()
    }

    pub fn iops_by_job(&self) -> impl Iterator<Item = f64> {
        self.jobs.iter().map(|job| Direction::ALL.iter().map(|way| job.of(*way).iops).sum())
    }

    /// In bytes.
    pub fn written_by_job(&self) -> impl Iterator<Item = f64> {
        self.jobs.iter().map(|job| job.write.bytes())
    }
}

/// What the JSON among fio's messages holds, and its text.
fn find_json<'a, T: Deserialize<'a>>(output: &'a str) -> Result<(T, &'a str)> {
    let start = if output.starts_with('{') { Some(0) } else { output.find("\n{") };
    let json = output[start.context("there is no JSON from fio")?..].trim_start();
    let mut values = serde_json::Deserializer::from_str(json).into_iter();
    let value = values.next().context("there is no JSON from fio")?;
    Ok((value.context("fio's JSON is damaged")?, &json[..values.byte_offset()]))
}

/// fio's JSON several times over, each time with only the next `counts` of its jobs.
pub(super) fn divide(output: &str, counts: &[usize]) -> Result<Vec<String>> {
    let (whole, _) = find_json::<BTreeMap<&str, &RawValue>>(output)?;
    let jobs = whole.get("jobs").context("fio's JSON has no jobs")?;
    let jobs: Vec<&RawValue> = serde_json::from_str(jobs.get())?;
    let (found, due) = (jobs.len(), counts.iter().sum::<usize>());
    ensure!(found == due, "fio reported {found} jobs where {due} ran");
    let mut jobs = jobs.into_iter();
    let part = |&count: &usize| {
        let own = to_raw_value(&jobs.by_ref().take(count).collect::<Vec<_>>())?;
        let mut part = whole.clone();
        part.insert("jobs", &own);
        Ok(serde_json::to_string_pretty(&part)?)
    };
    counts.iter().map(part).collect()
}

/// A job with all its threads.
#[derive(Debug, Deserialize)]
pub(crate) struct JobFigures {
    pub(crate) jobname: String,
    pub(crate) error: i32,
    /// Errors that `continue_on_error` let pass.
    #[serde(default)]
    pub(crate) total_err: u64,
    #[serde(default, rename = "job options")]
    options: BTreeMap<String, String>,
    read: DirectionFigures,
    write: DirectionFigures,
    trim: DirectionFigures,
    #[serde(default)]
    sync: Flushes,
    /// Milliseconds, summed over threads.
    job_runtime: f64,
    /// Percent of `job_runtime`.
    usr_cpu: f64,
    sys_cpu: f64,
    latency_depth: Option<u32>,
    steadystate: Option<SteadyState>,
}

impl JobFigures {
    pub(crate) fn of(&self, direction: Direction) -> &DirectionFigures {
        match direction {
            Direction::Read => &self.read,
            Direction::Write => &self.write,
            Direction::Trim => &self.trim,
        }
    }

    pub(crate) fn ios(&self) -> u64 {
        Direction::ALL.iter().map(|way| self.of(*way).total_ios).fold(0, u64::saturating_add)
    }

    /// The CPU time of the job's threads, in the kernel too.
    pub(crate) fn cpu_ns(&self) -> f64 {
        (self.usr_cpu + self.sys_cpu) / 100.0 * self.job_runtime * 1e6
    }

    /// How long the job ran, in all its directions.
    pub(crate) fn milliseconds(&self, threads: u32) -> f64 {
        let directions = Direction::ALL.map(|way| self.of(way).milliseconds());
        directions.into_iter().fold(self.job_runtime / f64::from(threads.max(1)), f64::max)
    }

    /// An option as fio got it.
    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.option(name).is_some_and(|value| !matches!(value, "0" | "none"))
    }

    pub(crate) fn verifies(&self) -> bool {
        self.is_on("verify") || self.option("verify_pattern").is_some()
    }

    /// Whether `rw` has the direction.
    pub(crate) fn asks_for(&self, direction: Direction) -> bool {
        let pattern = self.option("rw").unwrap_or("read");
        pattern.contains(&direction.to_string())
            || pattern.contains("rw") && direction != Direction::Trim
    }

    pub(crate) fn flush_latency(&self) -> &Latency {
        &self.sync.lat_ns
    }

    /// Whether it limits its own rate, which then says nothing of the set-up.
    pub(crate) fn is_paced(&self) -> bool {
        self.is_on("rate") || self.is_on("rate_iops")
    }

    /// Whether it waits between I/Os of its own accord.
    pub(crate) fn pauses(&self) -> bool {
        ["rate", "rate_iops", "thinktime", "flow", "read_iolog"].iter().any(|name| self.is_on(name))
    }

    /// The longest that an I/O or a flush took.
    pub(crate) fn longest_latency_ns(&self) -> f64 {
        Direction::ALL
            .map(|way| self.of(way).lat_ns.max)
            .into_iter()
            .fold(self.sync.lat_ns.max, f64::max)
    }

    /// The depth that `latency_target` had come to at the end.
    pub(crate) fn final_depth(&self) -> Option<u32> {
        self.latency_depth.filter(|_| self.is_on("latency_target"))
    }

    /// For a job that looks for a steady state, its IOPS there if it found one.
    pub(crate) fn steady_iops(&self) -> Option<Option<f64>> {
        let state = self.steadystate.as_ref().filter(|_| self.option("steadystate").is_some())?;
        Some((state.attained != 0).then_some(state.data.iops_mean))
    }

    /// Takes in another thread, as fio's `group_reporting` would.
    fn with_thread(mut self, other: Self) -> Self {
        let runtime = self.job_runtime + other.job_runtime;
        let share = other.job_runtime / runtime.max(1.0);
        self.usr_cpu += (other.usr_cpu - self.usr_cpu) * share;
        self.sys_cpu += (other.sys_cpu - self.sys_cpu) * share;
        self.job_runtime = runtime;
        self.error = if self.error == 0 { other.error } else { self.error };
        self.total_err = self.total_err.saturating_add(other.total_err);
        self.read.take_in(other.read);
        self.write.take_in(other.write);
        self.trim.take_in(other.trim);
        self.sync.lat_ns.take_in(&other.sync.lat_ns);
        self.latency_depth = self.latency_depth.max(other.latency_depth);
        if let (Some(ours), Some(theirs)) = (&mut self.steadystate, other.steadystate) {
            ours.attained = ours.attained.min(theirs.attained);
            ours.data.iops_mean += theirs.data.iops_mean;
        }
        self
    }

    /// Adds the options that have no value, which fio's JSON leaves out.
    pub(super) fn with_flags<'a>(mut self, flags: impl Iterator<Item = &'a str>) -> Self {
        for flag in flags {
            self.options.entry(flag.into()).or_insert("1".into());
        }
        // fio counts the writes and trims that it only works out.
        if self.is_on("verify_only") && self.asks_for(Direction::Write) {
            (self.write, self.trim) = Default::default();
        }
        self
    }
}

/// One direction of a job.
#[derive(Debug, Default, Deserialize)]
pub(crate) struct DirectionFigures {
    pub(crate) total_ios: u64,
    pub(crate) io_bytes: Option<u64>,
    pub(crate) iops: f64,
    pub(crate) bw_bytes: f64,
    /// Whole milliseconds, rounded up.
    pub(crate) runtime: Option<f64>,
    pub(crate) lat_ns: Latency,
}

impl DirectionFigures {
    pub(crate) fn milliseconds(&self) -> f64 {
        self.runtime.unwrap_or(if self.iops > 0.0 {
            self.total_ios as f64 / self.iops * 1e3
        } else {
            0.0
        })
    }

    pub(crate) fn bytes(&self) -> f64 {
        self.io_bytes.map_or(self.bw_bytes * self.milliseconds() / 1e3, |bytes| bytes as f64)
    }

    fn take_in(&mut self, other: Self) {
        let seconds = self.milliseconds().max(other.milliseconds()) / 1e3;
        self.total_ios = self.total_ios.saturating_add(other.total_ios);
        self.io_bytes = self.io_bytes.zip(other.io_bytes).map(|(a, b)| a.saturating_add(b));
        self.runtime = Some(seconds * 1e3);
        if seconds > 0.0 {
            (self.iops, self.bw_bytes) = (self.total_ios as f64 / seconds, self.bytes() / seconds);
        }
        self.lat_ns.take_in(&other.lat_ns);
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Flushes {
    lat_ns: Latency,
}

#[derive(Debug, Deserialize)]
struct SteadyState {
    attained: u8,
    data: SteadyData,
}

#[derive(Debug, Deserialize)]
struct SteadyData {
    iops_mean: f64,
}
