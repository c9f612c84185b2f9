//! The result folder, and what is made from it.

mod files;
mod fio;
mod folder;
mod platform;
mod record;
mod repeat;

use std::path::Path;
use std::process::ExitCode;

pub(crate) use folder::{Folder, holds_run};
pub(crate) use record::{
    Cell, Drive, Job, Link, Mode, Origin, Platform, Probe, ProbePoint, Problem, Run, Settings,
    Workload,
};
pub(crate) use repeat::{
    Counts, ENGINE_OUTPUT, EngineStatistics, FIO_OUTPUT, Repeat, reporting_options,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}

/// Writes the folder's summaries and its report, and prints the table and the report's path.
pub(crate) fn publish(path: &Path) -> anyhow::Result<()> {
    folder::Results::open(path).map(drop)
}
