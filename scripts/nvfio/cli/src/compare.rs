//! `nvfio compare`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use nvfio_report::{FolderComparison, Metric, Thresholds, Verdict};

use crate::output::print;

#[derive(Args)]
pub(crate) struct Compare {
    /// The result folder from before a change
    base: PathBuf,

    /// The same sweep after a change
    new: PathBuf,

    /// How much worse a figure may get. CPU time and percentiles beyond p99 keep their defaults as a
    /// minimum, unless --metric names them [default: 5, 50 for CPU time, and more for latencies; 2
    /// under --count]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    threshold: Option<f64>,

    /// How much worse a latency or an exposure time may get [default: --threshold if it is given;
    /// else 25 for means and up to p90, 50 up to p99, 400 beyond it, and 900 for the longest exposure]
    #[arg(long, value_name = "PERCENT", value_parser = parse_rise)]
    latency_threshold: Option<f64>,

    /// Judge only these, and errors: iops, bandwidth, cpu, mean, or a percentile such as p50
    /// [default: what NEW was swept with]
    #[arg(long = "metric", value_name = "LIST", value_delimiter = ',')]
    metrics: Vec<Metric>,

    /// Also write each figure as a test case to this JUnit file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Exit with 3 if any figure is undecided, even one whose estimate is within its threshold
    #[arg(long)]
    require_verdict: bool,

    /// Judge the cells that both folders have, and name the rest
    #[arg(long)]
    common: bool,

    /// Print Markdown, for a CI page
    #[arg(long)]
    markdown: bool,

    /// Print JSON, for a program
    #[arg(long, conflicts_with = "markdown")]
    json: bool,
}

impl Compare {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let thresholds = Thresholds { all: self.threshold, latency: self.latency_threshold };
        let comparison =
            FolderComparison::of(&self.base, &self.new, &self.metrics, thresholds, self.common)?;
        self.junit
            .iter()
            .try_for_each(|file| comparison.write_junit(file, self.require_verdict))?;
        print(match (self.json, self.markdown) {
            (true, _) => comparison.json()?,
            (_, true) => comparison.printout().markdown(),
            _ => comparison.printout().terminal(),
        })?;
        Ok(ExitCode::from(match comparison.verdict() {
            Verdict::Worse => 1,
            Verdict::Undecided if self.require_verdict || comparison.has_estimated_loss() => 3,
            Verdict::Undecided | Verdict::NotWorse => 0,
        }))
    }
}

/// As a fraction.
fn parse_rise(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    let percent = percent.filter(|percent| (0.0..f64::INFINITY).contains(percent));
    percent.map(|percent| percent / 100.0).ok_or("give a percentage, such as 2.5")
}

/// The same for a figure that may fall, which it cannot do by all of its value.
pub(crate) fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let share = parse_rise(text).ok().filter(|&share| share < 1.0);
    share.ok_or("give a percentage from 0 to below 100, such as 2.5")
}
