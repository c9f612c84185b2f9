//! `nvfio compare`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use nvfio_report::{Comparison, Verdict};

use crate::output::print;

#[derive(Args)]
pub(crate) struct Compare {
    /// The result folder to hold the other to
    base: PathBuf,

    /// The same sweep after a change
    new: PathBuf,

    /// How much worse a figure may get [default: 5, or 2 for sweeps with --count]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    threshold: Option<f64>,

    /// Exit with 3 if a figure is undecided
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
        let comparison = Comparison::of(&self.base, &self.new, self.threshold, self.common)?;
        print(match (self.json, self.markdown) {
            (true, _) => comparison.json()?,
            (_, true) => comparison.printout().markdown(),
            _ => comparison.printout().terminal(),
        })?;
        Ok(ExitCode::from(match comparison.verdict() {
            Verdict::Worse => 1,
            Verdict::Undecided if self.require_verdict => 3,
            Verdict::Undecided | Verdict::NotWorse => 0,
        }))
    }
}

/// As a fraction.
pub(crate) fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    let percent = percent.filter(|percent| (0.0..100.0).contains(percent));
    percent
        .map(|percent| percent / 100.0)
        .ok_or("give a percentage from 0 to below 100, such as 2.5")
}
