//! The part of fio's JSON that we use.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// The latency percentiles that every run records.
pub(crate) const PERCENTILES: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 99.99];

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
pub struct Report {
    pub(crate) jobs: Vec<JobFigures>,
    #[serde(skip)]
    pub(crate) text: String,
}

impl Report {
    /// Takes the JSON from among fio's messages. It must have an entry for each of `jobs`.
    pub(crate) fn parse(output: &str, jobs: usize) -> Result<Self> {
        let start = if output.starts_with('{') { Some(0) } else { output.find("\n{") };
        let json = output[start.context("there is no JSON from fio")?..].trim_start();
        let mut values = serde_json::Deserializer::from_str(json).into_iter::<Self>();
        let report = values.next().context("there is no JSON from fio")?;
        let report = report.context("fio's JSON is damaged")?;
        let found = report.jobs.len();
        ensure!(found == jobs, "fio reported {found} jobs where {jobs} ran");
        Ok(Self { text: format!("{}\n", &json[..values.byte_offset()]), ..report })
    }

    /// Reads, writes and trims of all jobs.
    pub fn ios(&self) -> u64 {
        self.jobs.iter().map(JobFigures::ios).fold(0, u64::saturating_add)
    }

    /// The same per second, for jobs that ran side by side.
    pub fn iops(&self) -> f64 {
        self.jobs.iter().flat_map(|job| Direction::ALL.map(|way| job.of(way).iops)).sum()
    }

    /// Each job's median latency, in the direction that did most I/O. It takes the histograms of
    /// `--output-format=json+`.
    pub fn medians_ns(&self) -> Vec<Option<f64>> {
        let median = |job: &JobFigures| {
            let directions = Direction::ALL.map(|way| job.of(way));
            directions.into_iter().max_by_key(|figures| figures.total_ios)?.lat_ns.median()
        };
        self.jobs.iter().map(median).collect()
    }
}

/// One reporting group.
#[derive(Debug, Deserialize)]
pub(crate) struct JobFigures {
    pub(crate) jobname: String,
    pub(crate) error: i32,
    /// Errors that `continue_on_error` let pass.
    #[serde(default)]
    pub(crate) total_err: u64,
    read: Figures,
    write: Figures,
    trim: Figures,
    /// Milliseconds, summed over threads.
    job_runtime: f64,
    /// Percent of `job_runtime`.
    usr_cpu: f64,
    sys_cpu: f64,
}

impl JobFigures {
    pub(crate) fn of(&self, direction: Direction) -> &Figures {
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
}

/// One direction of a job.
#[derive(Debug, Deserialize)]
pub(crate) struct Figures {
    pub(crate) total_ios: u64,
    pub(crate) iops: f64,
    pub(crate) bw_bytes: f64,
    lat_ns: Latency,
}

#[derive(Debug, Deserialize)]
struct Latency {
    mean: f64,
    #[serde(rename = "N")]
    samples: u64,
    #[serde(default)]
    percentile: BTreeMap<String, f64>,
    /// The middle of each bucket, and its I/Os.
    #[serde(default)]
    bins: BTreeMap<u64, u64>,
}

impl Latency {
    /// fio's own median is the middle of a bucket, and those are up to 1.6% wide: more than an
    /// IOTLB miss adds on a real drive. This one is interpolated within the bucket.
    fn median(&self) -> Option<f64> {
        const BUCKETS_PER_DOUBLING: u64 = 64;
        let mut rank = self.bins.values().map(|count| *count as f64).sum::<f64>() / 2.0;
        for (&middle, &count) in &self.bins {
            if rank < count as f64 {
                let width = (1 << middle.checked_ilog2().unwrap_or(0)) / BUCKETS_PER_DOUBLING;
                return Some(middle as f64 + width as f64 * (rank / count as f64 - 0.5));
            }
            rank -= count as f64;
        }
        None
    }
}

impl Figures {
    /// `None` where the job turned timing off.
    pub(crate) fn mean_latency_ns(&self) -> Option<f64> {
        (self.lat_ns.samples > 0).then_some(self.lat_ns.mean)
    }

    /// `None` also where there were too few I/Os for one to lie beyond `percent`: fio would give
    /// the slowest, and pass it off as the tail.
    pub(crate) fn latency_ns(&self, percent: f64) -> Option<f64> {
        let needed = (100.0 / (100.0 - percent)).round();
        let value = self.lat_ns.percentile.get(&format!("{percent:.6}"))?;
        (self.lat_ns.samples as f64 >= needed).then_some(*value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_moves_by_less_than_a_bucket() {
        let median = |counts: [u64; 3]| {
            let bins = [9920, 10048, 10176].into_iter().zip(counts).collect();
            Latency { mean: 0.0, samples: 100, percentile: BTreeMap::new(), bins }.median()
        };
        assert_eq!(median([30, 40, 30]), Some(10048.0));
        assert_eq!(median([20, 40, 40]), Some(10080.0));
        assert_eq!(median([0, 0, 0]), None);
    }
}
