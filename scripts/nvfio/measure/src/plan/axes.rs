//! The flags that say what to measure. A suite is a set of them.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Parser, ValueEnum, value_parser};
use nvfio_driver::units::{parse_duration, parse_size};
use nvfio_driver::{PageSize, Policy};
use nvfio_report::{Assign, Metric, Mode};

use crate::job::JobOption;

pub(crate) const STATIC: &str = "static";

pub(crate) const PAGE_2M: u64 = PageSize::HUGE.bytes() as u64;

/// An empty list or a `None` leaves the choice to the suite, the job file or the default.
#[derive(Clone, Debug, Default, Parser)]
#[command(no_binary_name = true, next_help_heading = "Grid (lists take commas)")]
pub struct Axes {
    /// Ways to the drive. The simulator has only sim [default: phys,vfio,iommufd,io_uring,io_uring-poll]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub modes: Vec<Mode>,

    /// Run the cells in a KVM guest that gets the drives in these ways. With none they run on the
    /// machine itself [default: none]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub assign: Vec<Assign>,

    /// Sizes of the pages behind the engine's buffers, such as 4k, 2m and 1g. phys has no 4k cells
    /// unless its drive is lent, and only the policy static has 1g cells [default: all that the
    /// machine has]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_page_size)]
    pub page_sizes: Vec<u64>,

    /// When vfio and iommufd map a buffer. phys stays static unless its drive is lent [default: static]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = policies())]
    pub policies: Vec<String>,

    /// Whether a thread on a spare CPU makes the map calls of each policy but static and copy [default: off]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(["off", "on"]).map(|word| word == "on"))]
    pub sidecore: Vec<bool>,

    /// The IOMMU domain under the kernel's engines [default: identity; under viommu, strict,lazy]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = ["identity", "strict", "lazy"])]
    pub domains: Vec<String>,

    /// Queue depths [default: the job file's]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    pub iodepths: Vec<u32>,

    /// Threads for each section and drive [default: the job file's]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    pub numjobs: Vec<u32>,

    /// Pairs of depth and threads, such as 1x1,32x4
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(conflicts_with_all = ["iodepths", "numjobs"])]
    pub loads: Vec<DepthAndJobs>,

    /// Block sizes, in place of the job file's bs, bsrange and bssplit
    #[arg(long, visible_alias = "bs", value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = parse_positive_size)]
    pub block_sizes: Vec<u64>,

    /// How much buffer each thread of the engine walks over (dma_span). The kernel's engines have none
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_positive_size)]
    pub spans: Vec<u64>,

    /// The engine's spans counted in pages, with one buffer on each page
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "spans")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub pages: Vec<u32>,

    /// Any other option of fio, the engine or io_uring, for every section in the modes that have
    /// it, or with SECTION: in front for that section alone. Repeatable
    #[arg(long, value_name = "[SECTION:]NAME=LIST")]
    pub set: Vec<Override>,

    /// What to judge by, the main one first: iops, bandwidth, cpu, mean, or a percentile such as p50
    /// [default: iops,p50,p99,p99.9,cpu, and for a job that limits its rate no iops]
    #[arg(long = "metric", value_name = "LIST", value_delimiter = ',')]
    pub metrics: Vec<Metric>,

    /// How often each cell runs, or with --precision or --time, the least number of runs [default: 5]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    pub repeat: Option<u16>,

    /// Go on repeating until each comparison is known to within this percentage
    #[arg(long, value_name = "PERCENT", value_parser = parse_precision)]
    pub precision: Option<f64>,

    /// Go on repeating for this long, or end --precision then
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub time: Option<Duration>,

    /// In place of each section's runtime, except where a later section relies on it. Delays
    /// change in proportion, and a section that is not time_based may end sooner
    #[arg(long, value_name = "TIME", value_parser = parse_runtime)]
    pub runtime: Option<Duration>,

    /// Write at most this much to each drive in a run, to stay within its write cache
    #[arg(long, value_name = "SIZE", value_parser = parse_positive_size)]
    pub write_limit: Option<u64>,

    /// Fill each whole namespace once before cells that read, and deallocate it before each run
    /// that only writes. --precondition=no overrides a suite
    #[arg(long, value_name = "yes|no", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "yes", value_parser = BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    pub precondition: Option<bool>,

    /// Run these stages once before the grid, in order: purge (erase the namespace), fill (write it
    /// once), steady (write at random until the rate is steady), or a job file
    #[arg(long, value_name = "STAGES", value_delimiter = ',')]
    pub prepare: Vec<String>,

    /// How the jobs use several drives [default: each]
    #[arg(long)]
    pub layout: Option<DriveLayout>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum DriveLayout {
    /// The jobs run on every drive at once
    #[default]
    Each,
    /// Each job spans all drives
    Stripe,
    /// The first section gets the first drive, the second the second, and so on
    PerSection,
}

impl Axes {
    /// Takes from `base` what is not chosen here.
    pub fn over(mut self, mut base: Self) -> Self {
        fn list<T>(own: Vec<T>, base: Vec<T>) -> Vec<T> {
            if own.is_empty() { base } else { own }
        }
        if !self.loads.is_empty() {
            (base.iodepths, base.numjobs) = (Vec::new(), Vec::new());
        } else if !self.iodepths.is_empty() || !self.numjobs.is_empty() {
            base.loads.clear();
        }
        if !self.spans.is_empty() || !self.pages.is_empty() {
            (base.spans, base.pages) = (Vec::new(), Vec::new());
        }
        if !self.prepare.is_empty() {
            base.precondition = None;
        } else if self.precondition == Some(true) {
            base.prepare.clear();
        }
        base.set.retain(|old| self.set.iter().all(|new| new.key() != old.key()));
        base.set.append(&mut self.set);
        Self {
            modes: list(self.modes, base.modes),
            assign: list(self.assign, base.assign),
            page_sizes: list(self.page_sizes, base.page_sizes),
            policies: list(self.policies, base.policies),
            sidecore: list(self.sidecore, base.sidecore),
            domains: list(self.domains, base.domains),
            iodepths: list(self.iodepths, base.iodepths),
            numjobs: list(self.numjobs, base.numjobs),
            loads: list(self.loads, base.loads),
            block_sizes: list(self.block_sizes, base.block_sizes),
            spans: list(self.spans, base.spans),
            pages: list(self.pages, base.pages),
            set: base.set,
            metrics: list(self.metrics, base.metrics),
            repeat: self.repeat.or(base.repeat),
            precision: self.precision.or(base.precision),
            time: self.time.or(base.time),
            prepare: list(self.prepare, base.prepare),
            runtime: self.runtime.or(base.runtime),
            write_limit: self.write_limit.or(base.write_limit),
            precondition: self.precondition.or(base.precondition),
            layout: self.layout.or(base.layout),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct DepthAndJobs {
    pub iodepth: u32,
    pub numjobs: u32,
}

impl FromStr for DepthAndJobs {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = |text: &str| text.parse().ok().filter(|&count| count > 0);
        let load = |(depth, jobs)| Some(Self { iodepth: count(depth)?, numjobs: count(jobs)? });
        text.split_once('x').and_then(load).context("write DEPTHxTHREADS, such as 32x4")
    }
}

/// One `--set`.
#[derive(Clone, Debug)]
pub struct Override {
    pub section: Option<String>,
    /// At least one.
    pub values: Vec<JobOption>,
}

impl Override {
    pub fn name(&self) -> &str {
        &self.values[0].name
    }

    /// What a cell's `options` call it.
    pub fn key(&self) -> String {
        self.section
            .as_ref()
            .map_or(self.name().into(), |section| format!("{section}:{}", self.name()))
    }
}

impl FromStr for Override {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, values) = text.split_once('=').context("write NAME=VALUE or NAME=A,B")?;
        let (section, name) = name
            .rsplit_once(':')
            .map_or((None, name), |(section, name)| (Some(section.into()), name));
        let setting = |value: &str| JobOption::new(name.trim(), Some(value.trim()));
        Ok(Self { section, values: values.split(',').map(setting).collect::<Result<_>>()? })
    }
}

fn policies() -> PossibleValuesParser {
    Policy::ALL.iter().map(Policy::to_string).collect::<Vec<_>>().into()
}

pub(crate) fn parse_page_size(text: &str) -> Result<u64> {
    Ok(text.parse::<PageSize>()?.bytes() as u64)
}

pub(crate) fn page_size(bytes: u64) -> Option<PageSize> {
    PageSize::from_bytes(bytes)
}

pub(crate) fn parse_positive_size(text: &str) -> Result<u64> {
    let size = parse_size(text)?;
    ensure!((1..=1 << 50).contains(&size), "give a size from 1 byte to 1 PiB");
    Ok(size)
}

fn parse_runtime(text: &str) -> Result<Duration> {
    let time = parse_duration(text)?;
    ensure!(time.as_millis() > 0, "fio takes no runtime below 1ms, and 0 would mean no limit");
    Ok(time)
}

/// As a fraction.
pub(crate) fn parse_precision(text: &str) -> Result<f64> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    let percent = percent.filter(|percent| *percent > 0.0 && *percent < 100.0);
    Ok(percent.context("give a percentage above 0 and below 100, such as 2.5")? / 100.0)
}

pub(crate) fn parse_time(text: &str) -> Result<Duration> {
    let time = parse_duration(text)?;
    ensure!(
        (1..=365 * 86400).contains(&time.as_secs()),
        "give a time from 1s to a year, such as 10m"
    );
    Ok(time)
}
