//! `nvfio sweep`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::axes::Axes;
use super::bench::Ledger;
use super::plan::{Length, Plan};
use super::script::Script;
use super::session::Session;
use super::suite::{self, Suite};
use super::trace::Tally;
use crate::results::{Cell, Counts, Folder, Mode, Problem, Repeat};

#[derive(Args)]
pub(crate) struct Sweep {
    /// A fio job file
    #[arg(value_name = "JOB.fio", conflicts_with = "suite")]
    job: Option<PathBuf>,

    #[arg(long, value_name = "NAME")]
    #[arg(help = format!("A job file with its grid: {}, or a .toml file", suite::names()))]
    suite: Option<String>,

    /// A first look: short runs, two repeats, and a suite's smaller grid
    #[arg(long)]
    quick: bool,

    /// Count instructions, doorbells and IOTLB misses per I/O, in place of time. Needs --vm
    #[arg(long, conflicts_with = "devices")]
    count: bool,

    /// Go on from the runs that --out already holds
    #[arg(long, requires = "out")]
    resume: bool,

    /// Hand fio these options, which can reach targets of their own or are unknown to nvfio
    #[arg(long, value_name = "OPTIONS", value_delimiter = ',')]
    allow: Vec<String>,

    #[command(flatten)]
    session: Session,

    #[command(flatten)]
    axes: Axes,
}

impl Sweep {
    pub(super) fn run(mut self) -> Result<ExitCode> {
        let mut suite = match &self.suite {
            Some(name) => Suite::find(name)?,
            None => {
                let job = self.job.or_else(|| self.session.take_file_after_devices());
                Suite::of_job_file(&job.context("name a job file, or a --suite")?)?
            }
        };
        let guest_drives = &mut self.session.guest.drives;
        if guest_drives.is_empty() {
            *guest_drives = std::mem::take(&mut suite.guest_drives);
        }
        let suite_name = self.suite.is_some().then(|| suite.name.clone());
        let mut axes = self.axes;
        if self.session.is_simulated() {
            // The simulator has one mode, and forgets its data when fio ends.
            let precondition = Some(false);
            axes = axes.over(Axes { modes: vec![Mode::Sim], precondition, ..Axes::default() });
        }
        let length = Length { quick: self.quick, counted: self.count };
        let plan = Plan::new(suite, axes, length, &self.allow)?;

        self.session.conduct(&plan, self.session.rig()?, self.count, |out, mut run, scripts| {
            let cell = |script: &Script| Cell::new(script.cell.clone(), script.records());
            run.cells = scripts.iter().map(cell).collect();
            run.suite = suite_name;
            let notes = run.notes.clone();
            let folder = if self.resume { Folder::resume } else { Folder::create }(out, run)?;
            ensure!(
                folder.run().notes == notes,
                "cannot resume {}: its --precondition, --write-limit or --pages was another",
                out.display()
            );
            let phases = scripts.iter().map(|script| script.phases().count()).collect();
            Ok(Cells { folder, phases })
        })
    }
}

struct Cells {
    folder: Folder,
    /// By cell.
    phases: Vec<usize>,
}

impl Ledger for Cells {
    fn is_due(&self, cell: usize, repeat: usize) -> bool {
        let cell = &self.folder.run().cells[cell];
        cell.problem().is_none() && cell.finished() <= repeat
    }

    fn keep(&mut self, cell: usize, mut repeat: Repeat, tally: Option<Tally>) -> Result<()> {
        let ios = repeat.fio.ios() as f64;
        repeat.counts = tally.map(|tally| Counts {
            // A nanosecond is an instruction, and all phases are equally long.
            instructions: 1e9 * self.phases[cell] as f64 / repeat.fio.iops(),
            doorbells: Some(tally.doorbells as f64 / ios),
            iotlb_misses: Some(tally.iotlb_misses as f64 / ios),
        });
        self.folder.add_repeat(cell, &repeat)
    }

    fn give_up(&mut self, cell: usize, problem: Problem) -> Result<()> {
        self.folder.set_problem(cell, problem)
    }

    fn outcomes(&self) -> Vec<Option<&Problem>> {
        self.folder.run().cells.iter().map(Cell::problem).collect()
    }

    fn how_to_go_on(out: &Path) -> String {
        format!("To go on, repeat the command with --out {} --resume", out.display())
    }
}
