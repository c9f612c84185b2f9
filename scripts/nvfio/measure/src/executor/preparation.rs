//! Brings the drives into a known state: the stages of `--prepare`, and `--precondition`.

use anyhow::{Context, Result, bail};
use nvfio_report::{MOST_ROUNDS, Origin, Prepared, Problem, Repeat, Settings, is_steady};

use super::launcher::{Launcher, RunEnding};
use super::progress::Progress;
use super::written::WrittenRanges;
use crate::fio::invocation::Invocation;
use crate::job::ResolvedJob;
use crate::plan::Contents;
use crate::plan::preparation::PrepareStage;

const FILL: &str = "rw=write bs=128k iodepth=16";
const DEALLOCATE: &str = "rw=trim bs=32m iodepth=1";
/// Slower, but it leaves less than a mebibyte at a namespace's end.
const PURGE: &str = "rw=trim bs=1m iodepth=16";
/// The workload by which SNIA's IOPS test tracks a steady state.
const ROUND: &str = "rw=randwrite bs=4k iodepth=32 norandommap=1 randrepeat=0 time_based=1";

/// Runs jobs on every drive, with the binding of `cell`.
pub(super) struct Preparer<'a> {
    pub(super) launcher: &'a mut Launcher,
    pub(super) cell: &'a Settings,
    pub(super) progress: &'a Progress,
}

impl Preparer<'_> {
    pub(super) fn precondition(&mut self, contents: Contents) -> Result<RunEnding> {
        let (remark, options) = match contents {
            Contents::Filled => ("filling the drives first", FILL),
            Contents::Deallocated => ("deallocating the drives first", DEALLOCATE),
        };
        self.progress.remark(remark);
        Ok(match self.attempt_own("precondition", options)? {
            RunEnding::GivenUp(Problem::Failed { reason }) => {
                RunEnding::GivenUp(Problem::Failed { reason: format!("preconditioning: {reason}") })
            }
            outcome => outcome,
        })
    }

    /// `before` has the stages that are done.
    pub(super) fn stage(&mut self, stage: &PrepareStage, before: &[Prepared]) -> Result<Prepared> {
        let (name, mut rounds) = (stage.name(), Vec::new());
        let drives = self.launcher.drives.targets().len();
        let (none, all) = (WrittenRanges::none(drives), WrittenRanges::all(drives));
        self.progress.show(&format!("Preparing the drives: {name}"));
        let run = || -> Result<(String, WrittenRanges)> {
            Ok(match stage {
                PrepareStage::Purge if self.launcher.erase()? => {
                    ("Format NVM with a user data erase".into(), none)
                }
                PrepareStage::Purge => {
                    self.run_own(name, PURGE)?;
                    ("deallocation, as Format NVM was not to be had for one namespace".into(), none)
                }
                PrepareStage::Fill => {
                    self.run_own(name, FILL)?;
                    ("one pass of sequential 128 KiB writes".into(), all)
                }
                PrepareStage::Steady => (self.find_steady_state(&mut rounds)?, all),
                PrepareStage::JobFile { job, .. } => {
                    let run = self.lay_out(job)?;
                    let repeat = done(self.attempt(&run)?)?;
                    let mebibytes = repeat.fio.written_by_job().sum::<f64>() / f64::from(1 << 20);
                    let written = WrittenRanges::by(before, drives).after(&run, &repeat);
                    (format!("a job file, which wrote {mebibytes:.0} MiB"), written)
                }
            })
        };
        let (method, written) = run().with_context(|| format!("--prepare {name}"))?;
        let is_filled = written.cover(self.launcher.drives.targets());
        Ok(Prepared { stage: name.into(), method, is_filled, written: written.lists(), rounds })
    }

    /// Notes each drive's IOPS in `rounds`, and returns the method in words.
    fn find_steady_state(&mut self, rounds: &mut Vec<Vec<f64>>) -> Result<String> {
        let drives = self.launcher.drives.drives();
        let seconds =
            if drives.iter().any(|drive| drive.origin == Origin::Hardware) { 60 } else { 1 };
        rounds.resize(drives.len(), Vec::new());
        self.run_own("steady", &format!("{FILL} loops=2"))?;
        let options = format!("{ROUND} runtime={seconds}");
        for round in 1..=MOST_ROUNDS {
            self.progress.show(&format!("Preparing the drives: steady, round {round}"));
            let repeat = self.run_own("steady", &options)?;
            rounds.iter_mut().zip(repeat.fio.iops_by_job()).for_each(|(all, iops)| all.push(iops));
            if rounds.iter().all(|rounds| is_steady(rounds)) {
                break;
            }
        }
        Ok(format!(
            "two passes of sequential 128 KiB writes, then rounds of {seconds} s of random 4 KiB \
             writes at depth {}",
            if self.has_zones() { "1, in zones" } else { "32" }
        ))
    }

    fn has_zones(&self) -> bool {
        self.launcher.drives.targets().iter().any(|target| target.format.zone_size.is_some())
    }

    fn lay_out(&self, job: &ResolvedJob) -> Result<Invocation> {
        Invocation::preparing(job, self.cell, self.launcher.drives.targets())
    }

    fn attempt(&mut self, invocation: &Invocation) -> Result<RunEnding> {
        Ok(self.launcher.run(&[invocation])?.swap_remove(0))
    }

    /// A job of the sweep's own. A zone is filled from its start, so it is reset first.
    fn attempt_own(&mut self, name: &str, options: &str) -> Result<RunEnding> {
        if options.starts_with(FILL) && self.has_zones() {
            let outcome = self.attempt_own(name, DEALLOCATE)?;
            if !matches!(outcome, RunEnding::Done(..)) {
                return Ok(outcome);
            }
        }
        self.attempt(&self.lay_out(&ResolvedJob::of_one(name, options))?.fit_to_formats()?)
    }

    fn run_own(&mut self, name: &str, options: &str) -> Result<Repeat> {
        done(self.attempt_own(name, options)?)
    }
}

fn done(outcome: RunEnding) -> Result<Repeat> {
    match outcome {
        RunEnding::Done(repeat, _) => Ok(*repeat),
        RunEnding::GivenUp(Problem::Failed { reason }) => bail!("{reason}"),
        RunEnding::GivenUp(Problem::Skipped { reason, remedy }) => bail!("{reason}. {remedy}"),
        RunEnding::Undone => unreachable!("one run alone is never undone"),
    }
}
