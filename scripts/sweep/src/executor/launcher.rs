//! Makes runs on this machine: sets it up, starts fio, and checks what comes back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nvfio_host::InUse;
use nvfio_host::process::Interrupt;
use nvfio_host::programs::Fio;
use nvfio_report::{Problem, Repeat};
use tempfile::TempDir;

use super::drives::LocalDrives;
use super::labels;
use crate::fio::invocation::Invocation;
use crate::fio::process::Ended;
use crate::fio::{batch, process};
use crate::plan::grid::{impossible, skipped};
use crate::trace::{Trace, TraceCounts};

pub(super) enum Outcome {
    Done(Box<Repeat>, Option<TraceCounts>),
    GivenUp(Problem),
    /// Another run of its batch went wrong, so it is to be made again, alone.
    Undone,
}

impl Outcome {
    /// A drive that is in use stays an error, since no other cell could run either.
    pub(super) fn of_error(error: anyhow::Error) -> Result<Self> {
        if error.is::<InUse>() {
            return Err(error);
        }
        Ok(Self::GivenUp(Problem::Failed { reason: format!("{error:#}") }))
    }
}

pub(super) struct Launcher {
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
            None => self.drives.reserve(invocation),
            problem => Ok(problem),
        }
    }

    /// Makes `runs` in one fio, and gives an outcome for each. One run alone is never undone.
    pub(super) fn run(&mut self, runs: &[&Invocation]) -> Result<Vec<Outcome>> {
        let only = |index: usize, outcome| {
            let mut outcomes: Vec<_> = runs.iter().map(|_| Outcome::Undone).collect();
            outcomes[index] = outcome;
            outcomes
        };
        for (index, run) in runs.iter().enumerate() {
            match self.drives.set_up(run) {
                Ok(None) => {}
                Ok(Some(problem)) => return Ok(only(index, Outcome::GivenUp(problem))),
                Err(error) => return Ok(only(index, Outcome::of_error(error)?)),
            }
        }
        match self.launch(runs) {
            Err(error) if runs.len() > 1 && !self.interrupt.happened() => {
                self.warnings.insert(format!("{error:#}"));
                Ok(only(0, Outcome::Undone))
            }
            Err(error) => Ok(only(0, Outcome::of_error(error)?)),
            outcomes => outcomes,
        }
    }

    /// The error is one that no run in particular is to blame for.
    fn launch(&mut self, runs: &[&Invocation]) -> Result<Vec<Outcome>> {
        self.drives.allow_mappings(runs)?;
        let runs = batch::chain(runs);
        let new_folder = || tempfile::tempdir().context("cannot make a scratch folder");
        let folders = runs.iter().map(|_| new_folder()).collect::<Result<Vec<_>>>()?;
        let mut text = String::new();
        for (run, folder) in runs.iter().zip(&folders) {
            text +=
                &run.text(&self.drives.filenames(run.cell.mode)?, &self.engine, folder.path())?;
        }
        let (scratch, health) = (folders[0].path(), self.drives.health());
        let trace = self.trace.as_deref().map(Trace::from_now).transpose()?;
        let ended = process::run(&self.fio.path, (&runs[0], &text), scratch, &self.interrupt)?;
        let mut counts = trace.map(Trace::counts).transpose()?;
        let mut repeats = self.collect(&runs, &folders, &ended)?;

        // The engine reads a drive's health only as the last job leaves it.
        let mut warnings = BTreeSet::from_iter(self.drives.warnings_since(&health));
        repeats.iter_mut().flatten().for_each(|repeat| warnings.append(&mut repeat.drive_warnings));
        if repeats.iter().all(Result::is_ok) {
            self.warnings.extend(ended.messages);
        }
        let mut is_blamed = false;
        let outcome =
            |((repeat, run), folder): ((Result<Repeat>, &Invocation), TempDir)| match repeat {
                Ok(mut repeat) => {
                    repeat.drive_warnings = warnings.clone();
                    repeat.logs = run.keeps_logs.then_some(folder);
                    Ok(Outcome::Done(Box::new(repeat), counts.take()))
                }
                // Those after the first to fail may only have found the drive stopped.
                Err(_) if std::mem::replace(&mut is_blamed, true) => Ok(Outcome::Undone),
                Err(error) => Outcome::of_error(error),
            };
        repeats.into_iter().zip(&runs).zip(folders).map(outcome).collect()
    }

    fn collect(
        &self,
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
        let collect = |run: &Invocation, folder: &Path| {
            // The others may have ended early if fio failed.
            let others = planned - run.duration().unwrap_or_default();
            let others = if ended.failure.is_none() { others } else { Duration::ZERO };
            let repeat = Repeat::collect(folder, &run.jobs(), ended.elapsed.saturating_sub(others));
            let repeat = repeat.map_err(explain)?;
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
