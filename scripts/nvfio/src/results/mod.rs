//! The result folder, and what is made from it.
//!
//! `folder` stores what `record` and `repeat` describe. `rows` gathers the repeats into figures,
//! `baseline` and `step` draw conclusions from them, and the rest puts those into words and charts.

mod answer;
mod baseline;
mod compare;
mod files;
mod fio;
mod folder;
mod labels;
mod link;
mod platform;
mod record;
mod repeat;
mod report;
mod rows;
mod spreadsheet;
mod statistics;
mod step;
mod summary;
mod table;
mod text;
mod verdict;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use self::files::write_whole;
pub(crate) use self::folder::Folder;
use self::folder::Results;
pub(crate) use self::record::{
    Cell, Drive, Job, Link, Mode, Origin, Platform, Probe, ProbePoint, Problem, Run, Settings,
    Workload,
};
pub(crate) use self::repeat::{
    Counts, ENGINE_OUTPUT, EngineStatistics, FIO_OUTPUT, Repeat, reporting_options,
};
use self::summary::Summary;
use self::table::Table;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a result folder's HTML report, Markdown summary and CSV, and print its table
    Report {
        /// The --out of a sweep or an IOTLB probe
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Judge one result folder against another: exit 0 no regression, 1 regression, 2 error
    Compare {
        /// The result folder to hold the other to
        base: PathBuf,
        /// The same sweep after a change
        new: PathBuf,
        /// How much worse a figure may get [default: 5, or 2 for sweeps with --count]
        #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
        threshold: Option<f64>,
        /// Print Markdown, for a CI page
        #[arg(long)]
        markdown: bool,
    },
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        match self {
            Self::Report { folder } => publish(&folder).map(|()| ExitCode::SUCCESS),
            Self::Compare { base, new, threshold, markdown } => {
                let judgement =
                    compare::judge(&Results::open(&base)?, &Results::open(&new)?, threshold)?;
                print(&judgement.warnings, &judgement.table, &[judgement.conclusion], markdown)?;
                Ok(ExitCode::from(u8::from(judgement.regressed)))
            }
        }
    }
}

/// As a fraction.
fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    let percent = percent.filter(|percent| (0.0..100.0).contains(percent));
    percent
        .map(|percent| percent / 100.0)
        .ok_or("give a percentage from 0 to below 100, such as 2.5")
}

/// Writes the folder's summaries and its report, and prints the table and the report's path.
pub(crate) fn publish(path: &Path) -> Result<()> {
    let results = Results::open(path)?;
    let run = &results.run;
    let rows = results.totals();
    let summary = Summary::new(run, &rows);

    let report = path.join("report.html");
    write_whole(&report, report::html(&summary)?.as_bytes())?;
    write_whole(&path.join("summary.md"), report::markdown(&summary)?.as_bytes())?;
    if !run.cells.is_empty() {
        write_whole(
            &path.join("summary.csv"),
            &spreadsheet::summary(run, &results.rows_by_drive())?,
        )?;
    }
    if !run.probes.is_empty() {
        write_whole(&path.join("iotlb.csv"), &spreadsheet::probes(run)?)?;
    }

    let title = [&run.platform.drives_in_words(), &summary.namer.common];
    let title = title.map(String::as_str).join(": ").trim_end_matches(": ").to_owned();
    let above: Vec<_> =
        [title].into_iter().chain(run.platform.origin().warning().map(String::from)).collect();
    let below = [
        Vec::from_iter((!rows.is_empty()).then(|| summary.key())),
        summary.probe_findings(),
        summary.caveats(),
        summary.problems(),
        vec![format!("Report: {}", report.display())],
    ];
    print(&above, &summary.short_table(), &below.concat(), false)
}

/// Prints a table between lines of text.
fn print(above: &[String], table: &Table, below: &[String], markdown: bool) -> Result<()> {
    let block = |lines: &[String]| {
        let escaped = lines
            .iter()
            .map(|line| if markdown { text::markdown(line) } else { text::printable(line) });
        escaped.collect::<Vec<_>>().join(if markdown { "\n\n" } else { "\n" })
    };
    let table =
        (!table.is_empty()).then(|| if markdown { table.markdown() } else { table.terminal() });
    let mut blocks = vec![block(above), table.unwrap_or_default(), block(below)];
    blocks.retain(|block| !block.is_empty());
    crate::output::print(blocks.join("\n\n"))
}
