//! One run of fio: the options that make it report what we need, and reading what it wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nvfio_interface::EngineStatistics;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::assign::HostView;
use super::cell::JobRecord;
use super::files::read_text;
use super::fio;
use super::metric::Percentile;
use super::timeline::{self, Stall, Timeline};

/// For fio's `--output`, with `--output-format=json+`, in the scratch folder.
pub const FIO_OUTPUT: &str = "fio.json";
/// For `nvfio_stats`, in the scratch folder.
pub const ENGINE_OUTPUT: &str = "engine.jsonl";

/// The logs that fio is to write, each with the time that an entry covers.
#[derive(Clone, Copy)]
pub enum Logging {
    None,
    Iops(Duration),
    /// Those of latency, bandwidth and histograms too. Without a time, an entry is one I/O.
    All(Option<Duration>),
}

/// The options that the section for `jobs[index]` needs, in place of the job file's own.
pub fn reporting_options(
    scratch: &Path,
    index: usize,
    logging: Logging,
) -> Vec<(&'static str, String)> {
    let percentiles = Percentile::USUAL.map(|it| it.percent().to_string()).join(":");
    let logs_all = matches!(logging, Logging::All(_));
    let mut options = vec![
        ("unified_rw_reporting", "0".into()),
        ("stats", "1".into()),
        // Submission counts too: that is where a policy maps.
        ("lat_percentiles", "1".into()),
        // fio's log of histograms is made from these.
        ("clat_percentiles", u8::from(logs_all).to_string()),
        ("percentile_list", percentiles),
    ];
    let (logs, interval) = match logging {
        Logging::None => return options,
        Logging::Iops(interval) => (&["write_iops_log"][..], Some(interval)),
        Logging::All(interval) => {
            (&["write_iops_log", "write_bw_log", "write_lat_log", "write_hist_log"][..], interval)
        }
    };
    let stem = scratch.join(timeline::log_stem(index)).display().to_string();
    options.extend(logs.iter().map(|&log| (log, stem.clone())));
    options.push(("per_job_logs", "1".into()));
    let milliseconds = interval.map(|interval| interval.as_millis().max(1).to_string());
    options.extend(milliseconds.clone().map(|time| ("log_avg_msec", time)));
    options.extend(logs_all.then(|| ("log_hist_msec", milliseconds.unwrap_or("100".into()))));
    options
}

/// One run of one cell.
#[derive(Debug, Deserialize, Serialize)]
pub struct Repeat {
    /// The engine's statistics; none under a kernel engine.
    pub engine: Vec<EngineStatistics>,
    pub counts: Option<Counts>,
    /// Repeats of one round ran close together. Without it, a cell's first repeat is of round 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<usize>,
    /// Of a run in a guest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostView>,
    /// The jobs that read blocks which were not known to hold data, as indices into the cell's.
    pub unwritten_readers: Option<Vec<usize>>,
    /// Under a kernel engine, how many I/O queues it had on the drive with the fewest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_queues: Option<usize>,
    pub(crate) timelines: Vec<Timeline>,
    #[serde(default)]
    pub(crate) stalls: Vec<Stall>,
    /// How long fio's process ran, by the sweep's own clock.
    pub(crate) elapsed_ns: Option<u64>,
    /// What the drives said of their health, each after the drive's name.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub drive_warnings: BTreeSet<String>,
    /// The scratch folder, if fio's logs in it are to be kept.
    #[serde(skip)]
    pub logs: Option<TempDir>,
    /// fio's own JSON, which has a file to itself.
    #[serde(skip)]
    pub fio: fio::FioOutput,
}

impl Repeat {
    /// Reads what fio left in `scratch`. A job that failed or is missing is an error.
    pub fn collect(scratch: &Path, jobs: &[JobRecord], elapsed: Duration) -> Result<Self> {
        let fio = fio::FioOutput::parse(&read_text(&scratch.join(FIO_OUTPUT))?, jobs)?;
        for (job, figures) in jobs.iter().zip(&fio.jobs) {
            if figures.error != 0 && figures.total_err == 0 {
                let error = std::io::Error::from_raw_os_error(figures.error);
                bail!("job {:?} failed: {error}", job.name);
            }
        }
        let did_io =
            jobs.iter().zip(fio.ios_by_job()).any(|(job, ios)| job.load.is_none() && ios > 0);
        ensure!(did_io, "fio did no I/O: check the job file's size, runtime and offsets");

        let statistics = scratch.join(ENGINE_OUTPUT);
        let lines = if statistics.exists() { read_text(&statistics)? } else { String::new() };
        let engine = lines.lines().map(serde_json::from_str).collect::<Result<_, _>>();
        let engine: Vec<EngineStatistics> =
            engine.context("the engine's statistics are damaged")?;
        let warnings = engine.iter().flat_map(|line| {
            line.drive_warnings.iter().map(|warning| format!("{}: {warning}", line.device))
        });

        let mut repeat = Self {
            drive_warnings: warnings.collect(),
            engine,
            counts: None,
            round: None,
            host: None,
            unwritten_readers: None,
            kernel_queues: None,
            timelines: Vec::new(),
            stalls: Vec::new(),
            elapsed_ns: elapsed.as_nanos().try_into().ok(),
            logs: None,
            fio,
        };
        for (index, job) in jobs.iter().enumerate() {
            let threads = repeat.threads(index).into_iter();
            let gaps = threads.filter_map(|line| Some(line.traffic?.longest_gap_ns));
            let (timelines, stall) =
                timeline::read(scratch, index, job, &repeat.fio.jobs[index], gaps.min())?;
            repeat.timelines.extend(timelines);
            repeat.stalls.extend(stall);
        }
        Ok(repeat)
    }

    /// Gives each of several runs in one fio the JSON that it would have had alone. Each comes with
    /// its own scratch folder, and the number of its jobs.
    pub fn divide_output(scratch: &Path, runs: &[(&Path, usize)]) -> Result<()> {
        let counts = runs.iter().map(|(_, jobs)| *jobs).collect::<Vec<_>>();
        let parts = fio::divide(&read_text(&scratch.join(FIO_OUTPUT))?, &counts)?;
        let write =
            |((folder, _), part): (&(&Path, _), _)| fs::write(folder.join(FIO_OUTPUT), part);
        Ok(runs.iter().zip(parts).try_for_each(write)?)
    }

    /// One line of the engine's statistics for each thread of a job.
    pub(crate) fn threads(&self, job: usize) -> Vec<&EngineStatistics> {
        let lines = self.engine.iter().filter(|line| line.job == self.fio.jobs[job].jobname);
        lines
            .map(|line| (line.job_number, line))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect()
    }
}

/// The exact figures of a counted run, each per I/O of the whole cell.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Counts {
    pub instructions: f64,
    pub doorbells: Option<f64>,
    pub iotlb_misses: Option<f64>,
}
