//! Makes runs on this machine: sets it up, starts fio, and checks what comes back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use nvfio_host::InUse;
use nvfio_host::process::Interrupt;
use nvfio_host::programs::Fio;
use nvfio_report::{Problem, Repeat};
use tempfile::TempDir;

use super::assigned::{Guests, Machine};
use super::drives::LocalDrives;
use super::labels;
use crate::fio::invocation::Invocation;
use crate::fio::process::Ended;
use crate::fio::scratch::NoScratchSpace;
use crate::fio::{batch, process};
use crate::plan::grid::{impossible, skipped};
use crate::trace::{QemuTrace, TraceCounts};

pub(super) enum RunEnding {
    Done(Box<Repeat>, Option<TraceCounts>),
    GivenUp(Problem),
    /// Another run of its batch went wrong, so it is to be made again, alone.
    Undone,
}

impl RunEnding {
    /// A drive that is in use and a full scratch folder stay errors, since no other cell could run either.
    pub(super) fn problem_of(error: anyhow::Error) -> Result<Problem> {
        if error.is::<InUse>() || error.is::<NoScratchSpace>() {
            return Err(error);
        }
        Ok(Problem::Failed { reason: format!("{error:#}") })
    }

    pub(super) fn of_error(error: anyhow::Error) -> Result<Self> {
        Self::problem_of(error).map(Self::GivenUp)
    }
}

pub(super) struct Launcher {
    /// Before the drives, so that a guest ends before they are put back.
    pub(super) guests: Guests,
    pub(super) drives: LocalDrives,
    pub(super) fio: Fio,
    pub(super) engine: PathBuf,
    pub(super) trace: Option<PathBuf>,
    pub(super) interrupt: Interrupt,
    /// What fio said in runs that were kept.
    pub(super) warnings: BTreeSet<String>,
}

/// Why `invocation` cannot run, as far as that shows without any change to the machine.
pub(super) fn obstacle(
    invocation: &Invocation,
    drives: &LocalDrives,
    fio: &Fio,
) -> Result<Option<Problem>> {
    if let Some(problem) = impossible(&invocation.cell)
        .or(invocation.problem.clone())
        .or(process::obstacle(fio, invocation))
    {
        Ok(Some(problem))
    } else if invocation.cell.sidecore && invocation.crowded {
        let remedy = "lower --numjobs, or give more CPUs with --pin or the guest's --cpus";
        Ok(Some(skipped("no CPU is left for the sidecore", remedy)))
    } else {
        drives.obstacle(invocation, fio)
    }
}

impl Launcher {
    /// What can be told before any binding changes. Reserves the run's hugepages now, while memory
    /// is least fragmented.
    pub(super) fn obstacle(&mut self, invocation: &Invocation) -> Result<Option<Problem>> {
        match obstacle(invocation, &self.drives, &self.fio)? {
            None if invocation.cell.assign.is_guest() => self.guests.obstacle(invocation),
            None => self.drives.reserve(invocation.cell.mode, invocation.pages()),
            problem => Ok(problem),
        }
    }

    /// See [`LocalDrives::erase`].
    pub(super) fn erase(&mut self) -> Result<bool> {
        self.guests.end();
        self.drives.erase()
    }

    /// Sets up the machine that `run` is for. Gives what fio is to call each target there.
    pub(super) fn set_up(&mut self, run: &Invocation) -> Result<Result<Vec<String>, Problem>> {
        if run.cell.assign.is_guest() {
            return match self.guests.machine_for(run, &mut self.drives, &self.interrupt)? {
                Ok(machine) => machine.set_up(run, &self.interrupt),
                Err(problem) => Ok(Err(problem)),
            };
        }
        self.guests.end();
        match self.drives.set_up(&run.cell, run.pages())? {
            Some(problem) => Ok(Err(problem)),
            None => self.drives.filenames(run.cell.mode).map(Ok),
        }
    }

    /// Makes `runs` in one fio, and gives an outcome for each. One run alone is never undone.
    pub(super) fn run(&mut self, runs: &[&Invocation]) -> Result<Vec<RunEnding>> {
        let only = |index: usize, outcome| {
            let mut outcomes: Vec<_> = runs.iter().map(|_| RunEnding::Undone).collect();
            outcomes[index] = outcome;
            outcomes
        };
        let mut filenames = Vec::new();
        for (index, run) in runs.iter().enumerate() {
            match self.set_up(run) {
                Ok(Ok(names)) => filenames.push(names),
                Ok(Err(problem)) => return Ok(only(index, RunEnding::GivenUp(problem))),
                Err(error) => return Ok(only(index, RunEnding::of_error(error)?)),
            }
        }
        match self.launch(runs, &filenames) {
            Err(error) if runs.len() > 1 && !self.interrupt.happened() => {
                self.warnings.insert(format!("{error:#}"));
                Ok(only(0, RunEnding::Undone))
            }
            Err(error) => Ok(only(0, RunEnding::of_error(error)?)),
            outcomes => outcomes,
        }
    }

    /// The error is one that no run in particular is to blame for.
    fn launch(
        &mut self,
        runs: &[&Invocation],
        filenames: &[Vec<String>],
    ) -> Result<Vec<RunEnding>> {
        let (mut runs, mut machine) = (batch::chain(runs), self.guests.machine());
        match &machine {
            Some(machine) => runs.iter_mut().for_each(|run| *run = machine.as_in_guest(run)),
            None => self.drives.allow_mappings(runs.iter().map(|run| (&run.cell, run.pages())))?,
        }
        let new_folder =
            |_| machine.as_deref().map_or_else(tempfile::tempdir, Machine::scratch_folder);
        let folders: Result<Vec<_>, _> = runs.iter().map(new_folder).collect();
        let folders = folders.map_err(NoScratchSpace::from)?;
        let mut text = String::new();
        for ((run, names), folder) in runs.iter().zip(filenames).zip(&folders) {
            text += &run.text(names, &self.engine, folder.path())?;
        }
        let (fio, health) = (&self.fio.path, self.drives.health());
        let trace = self.trace.as_deref().map(QemuTrace::from_now).transpose()?;
        let (mut host, mut warnings) = (None, BTreeSet::new());
        let ended = process::run(&runs[0], &text, folders[0].path(), |arguments, log| {
            let Some(machine) = &mut machine else {
                return process::execute(fio, arguments, log, &self.interrupt);
            };
            let (ending, view, warned) =
                machine.execute(&runs[0], fio, arguments, log, &self.interrupt)?;
            (host, warnings) = (Some(view), BTreeSet::from_iter(warned));
            Ok(ending)
        })?;
        let mut counts = trace.map(QemuTrace::counts).transpose()?;
        let mut repeats = self.collect(&runs, &folders, &ended)?;

        // The engine reads a drive's health only as the last job leaves it.
        warnings.extend(self.drives.warnings_since(&health));
        repeats.iter_mut().flatten().for_each(|repeat| warnings.append(&mut repeat.drive_warnings));
        if repeats.iter().all(Result::is_ok) {
            self.warnings.extend(ended.messages);
        }
        let mut is_blamed = false;
        let outcome =
            |((repeat, run), folder): ((Result<Repeat>, &Invocation), TempDir)| match repeat {
                Ok(mut repeat) => {
                    repeat.drive_warnings = warnings.clone();
                    repeat.host = host.take();
                    repeat.kernel_queues = self.drives.kernel_queues(run.cell.mode);
                    repeat.logs = run.keeps_logs.then_some(folder);
                    Ok(RunEnding::Done(Box::new(repeat), counts.take()))
                }
                // Those after the first to fail may only have found the drive stopped.
                Err(_) if std::mem::replace(&mut is_blamed, true) => Ok(RunEnding::Undone),
                Err(error) => RunEnding::of_error(error),
            };
        repeats.into_iter().zip(&runs).zip(folders).map(outcome).collect()
    }

    fn collect(
        &mut self,
        runs: &[Invocation],
        folders: &[TempDir],
        ended: &Ended,
    ) -> Result<Vec<Result<Repeat>>> {
        let explain = |error: anyhow::Error| match &ended.failure {
            Some(failure) => anyhow!("{failure}"),
            None => anyhow!("{error:#}. {}", ended.messages.join(" ")),
        };
        let parts =
            runs.iter().zip(folders).map(|(run, folder)| (folder.path(), run.sections.len()));
        if runs.len() > 1 {
            Repeat::divide_output(folders[0].path(), &parts.collect::<Vec<_>>())
                .map_err(explain)?;
        }
        let planned: Duration = runs.iter().filter_map(Invocation::duration).sum();
        let machine = self.guests.machine();
        let collect = |run: &Invocation, folder: &Path| {
            // The others may have ended early if fio failed.
            let others = planned - run.duration().unwrap_or_default();
            let others = if ended.failure.is_none() { others } else { Duration::ZERO };
            let repeat = Repeat::collect(folder, &run.jobs(), ended.elapsed.saturating_sub(others));
            let mut repeat = repeat.map_err(explain)?;
            machine.iter().for_each(|machine| machine.rename_drives(&mut repeat));
            labels::check(run, self.drives.drives(), &repeat).map(|()| repeat)
        };
        let repeats: Vec<_> =
            runs.iter().zip(folders).map(|(run, folder)| collect(run, folder.path())).collect();
        // The engine refuses all jobs for one, and fio may fail without naming any.
        let are_alike = repeats.iter().all(|repeat| repeat.is_ok() == repeats[0].is_ok());
        match &ended.failure {
            Some(failure) if are_alike => bail!("{failure}"),
            _ => Ok(repeats),
        }
    }
}
