//! What an executor is asked, and the steps that all of them take before they change anything.

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender};

use anyhow::{Result, anyhow, ensure};
use nvfio_host::programs::{self, Fio};
use nvfio_report::{Problem, unverified_cells};
use nvfio_util::tell;

use crate::dry_run::dry_run;
use crate::experiment::{Experiment, KnownDrives};
use crate::fio::invocation::Invocation;
use crate::job::Section;
use crate::protocol::{AtStake, Caller, Ending, Frame, Message, Readiness};

/// Makes the experiment for the drives that it is to run on.
pub type Design<'a> = Box<dyn FnOnce(&dyn KnownDrives) -> Result<Box<dyn Experiment>> + 'a>;

/// A place where a command runs.
pub trait Executor {
    /// Fills the caller's result folder, and puts back all that it has changed.
    fn execute(self: Box<Self>, order: Order<'_>, design: Design<'_>) -> Result<Ending>;
}

/// What the flags say of a run, beside its experiment and its place.
pub struct Order<'a> {
    pub caller: &'a mut Caller,
    /// In an agent.
    pub call: Option<&'a Call>,
    pub label: Option<String>,
    pub engine: Option<&'a Path>,
    /// The user has allowed writes: unless it is empty, only to the drives with these serials.
    pub destroy_data: Option<&'a [String]>,
    pub is_dry_run: bool,
    pub requires_all: bool,
    /// Of this command, with its commit.
    pub version: &'a str,
}

/// What ties an agent's command to its caller.
pub struct Call {
    pub caller: Caller,
    /// In place of `--device`, unless empty.
    pub devices: Vec<String>,
    /// This machine is the guest of `--vm`, whose caller has made its drives and checked the run.
    pub is_in_guest: bool,
    pub(super) to_caller: Sender<Frame>,
    /// It ends without a word if the run is called off.
    pub(super) start: Receiver<()>,
}

/// An experiment as it is laid out on its drives, and what runs it.
pub(super) struct Execution {
    pub(super) experiment: Box<dyn Experiment>,
    pub(super) invocations: Vec<Invocation>,
    pub(super) fio: Fio,
    /// Empty if only the kernel's engines run.
    pub(super) engine: PathBuf,
    /// With `--dry-run`.
    planned: Option<String>,
}

impl Order<'_> {
    pub(super) fn is_in_guest(&self) -> bool {
        self.call.is_some_and(|call| call.is_in_guest)
    }

    /// A dry run ends here, unless a caller is still to hear of it.
    pub(super) fn lay_out(
        &self,
        design: Design<'_>,
        drives: &dyn KnownDrives,
    ) -> Result<ControlFlow<Ending, Execution>> {
        let experiment = design(drives)?;
        let plan = experiment.plan();
        let targets = drives.targets(plan)?;
        let invocations = Invocation::all(plan, &targets)?;
        for change in plan.workload.changes.iter().filter(|_| !self.is_in_guest()) {
            tell(format_args!("Replaced or dropped {change}"));
        }
        let needs_plugin = plan.cells.iter().any(|cell| !cell.mode.is_kernel());
        let engine = if needs_plugin { programs::engine(self.engine)? } else { PathBuf::new() };
        let describe = || {
            let commands = || dry_run(plan, &invocations, &targets, &engine);
            experiment.own_description().map_or_else(commands, Ok)
        };
        let planned = match self.is_dry_run.then(describe).transpose()? {
            Some(planned) if self.call.is_none() => return Ok(Break(Ending::Planned(planned))),
            planned => planned,
        };
        let fio = Fio::find()?;
        if needs_plugin && !self.is_in_guest() {
            fio.try_engine(&engine)?;
        }
        Ok(Continue(Execution { experiment, invocations, fio, engine, planned }))
    }

    /// Fails unless the run may start. On a host that takes the caller's word, and cells that can
    /// run: `obstacles` has, for each, why it cannot.
    pub(super) fn authorise(
        &self,
        execution: &Execution,
        at_stake: &[AtStake],
        obstacles: impl FnOnce() -> Result<Vec<Option<Problem>>>,
    ) -> Result<()> {
        if self.is_in_guest() {
            return Ok(());
        }
        if let Some(call) = self.call {
            let obstacles = obstacles()?;
            self.judge(&obstacles).map_err(|error| match obstacles.iter().flatten().next() {
                Some(Problem::Skipped { reason, remedy }) => {
                    anyhow!("{error}: {reason}. Remedy: {remedy}")
                }
                _ => error,
            })?;
            let readiness =
                Readiness { at_stake: at_stake.into(), plan: execution.planned.clone() };
            let _ = call.to_caller.send((Message::Ready(readiness), Vec::new()));
            ensure!(call.start.recv().is_ok() && !self.is_dry_run, "the run was called off");
        }
        confirm_destruction(at_stake, self.destroy_data)
    }

    /// `outcomes` has, for each thing measured, what kept it from being so.
    pub(super) fn finished(&self, runs: &[Invocation], outcomes: &[Option<Problem>]) -> Ending {
        let verdict = self.judge(outcomes).and_then(|()| {
            // Reading a large folder takes an emulated guest many seconds.
            let verifies = runs.iter().any(|run| run.any(Section::verifies));
            let unverified = if verifies { unverified_cells(&self.caller.out)? } else { 0 };
            let all = outcomes.len();
            ensure!(unverified == 0, "{unverified} of {all} cells were not fully verified");
            Ok(())
        });
        Ending::Finished(verdict.err().map(|error| format!("{error:#}")))
    }

    fn judge(&self, outcomes: &[Option<Problem>]) -> Result<()> {
        let problems = || outcomes.iter().flatten();
        let failed = problems().filter(|problem| matches!(problem, Problem::Failed { .. })).count();
        let (skipped, all) = (problems().count() - failed, outcomes.len());
        ensure!(failed == 0, "{failed} of {all} cells failed");
        ensure!(skipped < all, "no cell could run here");
        ensure!(
            skipped == 0 || !self.requires_all,
            "{skipped} of {all} cells were skipped, and --require-all is set"
        );
        Ok(())
    }
}

/// Fails unless the user has allowed these drives to be overwritten. `consent` is what `--destroy-data` names.
pub(super) fn confirm_destruction(drives: &[AtStake], consent: Option<&[String]>) -> Result<()> {
    let is_spared =
        |drive: &&AtStake| consent.is_none_or(|it| !it.is_empty() && !drive.is_among(it));
    let spared: Vec<_> = drives.iter().filter(is_spared).map(|it| &*it.description).collect();
    ensure!(
        spared.is_empty(),
        "this run writes, trims or preconditions, and would destroy the data on\n       {}\n       {}",
        spared.join("\n       "),
        consent
            .map_or("Pass --destroy-data to allow that", |_| "--destroy-data names other serials")
    );
    drives.iter().for_each(|drive| tell(format_args!("Overwriting {}", drive.description)));
    Ok(())
}
