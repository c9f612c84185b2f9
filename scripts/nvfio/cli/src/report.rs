//! `nvfio report` and `nvfio trend`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use nvfio_report::{Printout, report, side_by_side, trend};

use crate::compare::parse_percent;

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
}

impl TrendFlags {
    pub(crate) fn run(self) -> Result<String> {
        let printout = trend(&self.folders, &self.out, self.threshold)?;
        Ok(if self.markdown { printout.markdown() } else { printout.terminal() })
    }
}
