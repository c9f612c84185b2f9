//! `nvfio report` and `nvfio trend`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use nvfio_report::{Metric, Printout, report, side_by_side, trend};

use crate::compare::parse_percent;
use crate::output::print;

#[derive(Args)]
pub(crate) struct ReportFlags {
    /// The --out of a study, a sweep or an IOTLB probe. Several are set side by side
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,

    /// Where the report of several folders goes [default: nvfio-report]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl ReportFlags {
    pub(crate) fn run(self) -> Result<Printout> {
        match (&self.folders[..], self.out) {
            ([folder], None) => report(folder),
            (folders, out) => side_by_side(folders, &out.unwrap_or("nvfio-report".into())),
        }
    }
}

#[derive(Args)]
pub(crate) struct TrendFlags {
    /// The result folders of one sweep, made again and again, in any order
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,

    /// Where the page and its CSV go
    #[arg(long, value_name = "DIR", default_value = "nvfio-trend")]
    out: PathBuf,

    /// The least change to point out [default: 2]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    threshold: Option<f64>,

    /// Print Markdown, for a CI page
    #[arg(long)]
    markdown: bool,

    /// Print JSON, for a program
    #[arg(long, conflicts_with = "markdown")]
    json: bool,

    /// Follow only these: iops, bandwidth, cpu, mean, or a percentile such as p50 [default: what
    /// each folder was swept with]
    #[arg(long = "metric", value_name = "LIST", value_delimiter = ',')]
    metrics: Vec<Metric>,

    /// Exit with 1 if the latest lasting change of any figure was for the worse
    #[arg(long)]
    fail_if_worse: bool,
}

impl TrendFlags {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let history = trend(&self.folders, &self.out, &self.metrics, self.threshold)?;
        print(match (self.json, self.markdown) {
            (true, _) => history.json,
            (_, true) => history.printout.markdown(),
            _ => history.printout.terminal(),
        })?;
        Ok(ExitCode::from(u8::from(self.fail_if_worse && history.is_worse)))
    }
}
