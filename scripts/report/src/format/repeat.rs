//! One run of fio: the options that make it report what we need, and reading what it wrote.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nvfio_interface::EngineStatistics;
use serde::{Deserialize, Serialize};

use super::files::read_text;
use super::fio::{self, Direction};
use super::run::Job;

/// For fio's `--output`, with `--output-format=json`, in the scratch folder.
pub const FIO_OUTPUT: &str = "fio.json";
/// For `nvfio_stats`, in the scratch folder.
pub const ENGINE_OUTPUT: &str = "engine.jsonl";

/// IOPS over time is thinned to this many points, to keep folders small.
const TIMELINE_POINTS: usize = 120;

/// The options that the section for `jobs[index]` needs, in place of the job file's own. Without
/// an `interval` there is no IOPS log.
pub fn reporting_options(
    scratch: &Path,
    index: usize,
    interval: Option<Duration>,
) -> Vec<(&'static str, String)> {
    let percentiles = fio::PERCENTILES.map(|percent| percent.to_string()).join(":");
    let mut options = vec![
        ("new_group", "1".into()),
        ("group_reporting", "1".into()),
        ("unified_rw_reporting", "0".into()),
        ("stats", "1".into()),
        // Submission counts too: that is where a policy maps.
        ("lat_percentiles", "1".into()),
        ("clat_percentiles", "0".into()),
        ("percentile_list", percentiles),
    ];
    if let Some(interval) = interval {
        options.extend([
            ("write_iops_log", scratch.join(format!("job{index}")).display().to_string()),
            ("log_avg_msec", interval.as_millis().max(1).to_string()),
            ("per_job_logs", "1".into()),
        ]);
    }
    options
}

/// One run of fio in one cell.
#[derive(Debug, Deserialize, Serialize)]
pub struct Repeat {
    /// The engine's statistics; none under a kernel engine.
    pub engine: Vec<EngineStatistics>,
    pub counts: Option<Counts>,
    pub(crate) timelines: Vec<Timeline>,
    /// fio's own JSON, which has a file to itself.
    #[serde(skip)]
    pub fio: fio::Report,
}

impl Repeat {
    /// Reads what fio left in `scratch`. A job that failed or is missing is an error.
    pub fn collect(scratch: &Path, jobs: &[Job]) -> Result<Self> {
        let fio = fio::Report::parse(&read_text(&scratch.join(FIO_OUTPUT))?, jobs.len())?;
        for (job, figures) in jobs.iter().zip(&fio.jobs) {
            if figures.error != 0 && figures.total_err == 0 {
                let error = std::io::Error::from_raw_os_error(figures.error);
                bail!("job {:?} failed: {error}", job.name);
            }
        }
        ensure!(fio.ios() > 0, "fio did no I/O: check the job file's size, runtime and offsets");

        let statistics = scratch.join(ENGINE_OUTPUT);
        let lines = if statistics.exists() { read_text(&statistics)? } else { String::new() };
        let engine = lines.lines().map(serde_json::from_str).collect::<Result<_, _>>();
        let engine = engine.context("the engine's statistics are damaged")?;

        let mut timelines = Vec::new();
        for job in 0..jobs.len() {
            timelines.extend(read_timelines(scratch, job)?);
        }
        Ok(Self { engine, counts: None, timelines, fio })
    }
}

/// The exact figures of a counted run, each per I/O of the whole cell.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Counts {
    pub instructions: f64,
    pub doorbells: Option<f64>,
    pub iotlb_misses: Option<f64>,
}

/// IOPS over time of one job and direction, over all of its threads.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Timeline {
    /// An index into the cell's jobs.
    pub(crate) job: usize,
    pub(crate) direction: Direction,
    /// Milliseconds at the end of an interval, and the IOPS within it.
    pub(crate) points: Vec<(u64, u64)>,
}

fn read_timelines(scratch: &Path, job: usize) -> Result<Vec<Timeline>> {
    let prefix = format!("job{job}_iops.");
    let mut threads: BTreeMap<Direction, Vec<Vec<(u64, u64)>>> = BTreeMap::new();
    for entry in scratch.read_dir()? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            for (direction, points) in parse_log(&read_text(&entry.path())?) {
                threads.entry(direction).or_default().push(points);
            }
        }
    }
    let timeline = |(direction, logs): (_, Vec<_>)| Timeline { job, direction, points: sum(&logs) };
    Ok(threads.into_iter().map(timeline).collect())
}

/// A line of fio's log starts with the time, the value and the direction.
fn parse_log(text: &str) -> BTreeMap<Direction, Vec<(u64, u64)>> {
    let mut log: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for line in text.lines() {
        let mut fields = line.split(',').map_while(|field| field.trim().parse::<u64>().ok());
        if let (Some(time), Some(iops), Some(number)) =
            (fields.next(), fields.next(), fields.next())
            && let Some((_, direction)) = (0..).zip(Direction::ALL).find(|(n, _)| *n == number)
        {
            log.entry(direction).or_default().push((time, iops));
        }
    }
    log
}

/// Adds up logs of IOPS. Their clocks drift apart, and a stalled thread logs one long interval, so
/// the I/Os of each sample are spread over the time that it covers.
pub(crate) fn sum(logs: &[Vec<(u64, u64)>]) -> Vec<(u64, u64)> {
    let samples = logs.iter().map(Vec::len).max().unwrap_or(0).min(TIMELINE_POINTS) as u64;
    let end = logs.iter().filter_map(|log| log.last()).map(|(time, _)| *time).max().unwrap_or(0);
    let edge = |sample: u64| end.saturating_mul(sample) / samples;
    (0..samples)
        .map(|sample| (edge(sample), edge(sample + 1)))
        .filter(|(from, to)| from < to)
        .map(|(from, to)| {
            let work = logs.iter().map(|log| work_between(log, from, to));
            (to, work.fold(0, u64::saturating_add) / (to - from))
        })
        .collect()
}

/// IOPS times milliseconds.
fn work_between(log: &[(u64, u64)], from: u64, to: u64) -> u64 {
    let starts = std::iter::once(0).chain(log.iter().map(|(time, _)| *time));
    let overlap = |start: u64, end: u64| end.min(to).saturating_sub(start.max(from));
    let work =
        starts.zip(log).map(|(start, &(end, iops))| overlap(start, end).saturating_mul(iops));
    work.fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_thread_is_spread_over_its_long_interval() {
        let steady = vec![(100, 1000), (200, 1000), (300, 1000), (400, 1000)];
        let stalled = vec![(100, 600), (400, 30)];
        assert_eq!(sum(&[steady, stalled]), [(100, 1600), (200, 1030), (300, 1030), (400, 1030)]);
    }

    #[test]
    fn a_long_log_is_thinned() {
        let log = (1..=1200).map(|n| (n * 10, if n % 2 == 0 { 100 } else { 300 })).collect();
        let points = sum(&[log]);
        assert_eq!(points.len(), TIMELINE_POINTS);
        assert!(points.iter().all(|(_, iops)| *iops == 200));
    }

    #[test]
    fn a_log_is_split_by_direction() {
        let log = parse_log("251, 904, 0, 0, 0\n251, 33, 1, 0, 0\n502, 905, 0, 0, 0\n75");
        assert_eq!(log[&Direction::Read], [(251, 904), (502, 905)]);
        assert_eq!(log[&Direction::Write], [(251, 33)]);
    }
}
