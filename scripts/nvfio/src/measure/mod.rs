//! Running fio over a grid of cells.
//!
//! A job file and axes make a [`plan::Plan`]; a cell of it on given drives is a [`script::Script`];
//! the [`bench::Bench`] has the [`rig::Rig`] prepare the machine for each script, and runs it.

mod axes;
mod bench;
mod cpus;
mod dry_run;
mod fio;
mod grid;
mod guest;
mod iotlb;
mod job;
mod labels;
mod part;
mod plan;
mod platform;
mod progress;
mod rig;
mod script;
mod session;
mod suite;
mod sweep;
mod trace;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run one job file over a grid of modes, page sizes, depths and more
    ///
    /// Every section is aimed at the chosen drives, whatever it names itself. The drives' bindings
    /// and the hugepages are put back at the end.
    Sweep(Box<sweep::Sweep>),
    /// Estimate the IOTLB's size from the latency of I/O to more and more pages
    Iotlb(Box<iotlb::Iotlb>),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Sweep(sweep) => sweep.run(),
            Self::Iotlb(probe) => probe.run(),
        }
    }
}
