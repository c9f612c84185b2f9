//! Takes a plan through its runs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nvfio_host::InUse;
use nvfio_host::process::Interrupt;
use nvfio_host::programs::Fio;
use nvfio_report::{Problem, Repeat};
use nvfio_util::tell;

use super::drives::LocalDrives;
use super::labels;
use super::progress::Progress;
use crate::experiment::Recorder;
use crate::fio::invocation::Invocation;
use crate::fio::process;
use crate::job::Section;
use crate::plan::grid::{impossible, label, skipped};
use crate::plan::{Contents, Plan};
use crate::trace::{Trace, TraceCounts};

/// A run's figures, or why this machine cannot make it.
type Outcome = Result<(Repeat, Option<TraceCounts>), Problem>;

pub(super) struct Runner {
    drives: LocalDrives,
    fio: Fio,
    engine: PathBuf,
    trace: Option<PathBuf>,
    interrupt: Interrupt,
    /// The drives are known to be filled.
    filled: bool,
    warnings: BTreeSet<String>,
}

impl Runner {
    pub(super) fn new(
        drives: LocalDrives,
        fio: Fio,
        engine: PathBuf,
        trace: Option<PathBuf>,
    ) -> Result<Self> {
        let interrupt = Interrupt::catch()?;
        Ok(Self { drives, fio, engine, trace, interrupt, filled: false, warnings: BTreeSet::new() })
    }

    /// Puts the machine back however it ends. Returns false if it was interrupted.
    pub(super) fn run(
        mut self,
        plan: &Plan,
        invocations: &[Invocation],
        recorder: &mut dyn Recorder,
        on_terminal: bool,
    ) -> Result<bool> {
        let ran = self.run_schedule(plan, invocations, recorder, on_terminal);
        self.warnings.iter().for_each(|warning| tell(format_args!("fio said: {warning}")));
        let restored =
            self.drives.restore().context("cannot put the machine back; run: sudo nvfio release");
        if let (Err(_), Err(error)) = (&ran, &restored) {
            tell(format_args!("nvfio: {error:#}"));
        }
        ran.and(restored).map(|()| !self.interrupt.happened())
    }

    fn run_schedule(
        &mut self,
        plan: &Plan,
        invocations: &[Invocation],
        recorder: &mut dyn Recorder,
        on_terminal: bool,
    ) -> Result<()> {
        for (cell, invocation) in invocations.iter().enumerate() {
            if recorder.is_due(cell, plan.repeats - 1)
                && let Some(problem) = self.obstacle(invocation)?
            {
                recorder.give_up(cell, problem)?;
            }
        }
        let schedule = plan.schedule();
        let mut progress = Progress::start(on_terminal);
        for (position, &(cell, repeat)) in schedule.iter().enumerate() {
            if !recorder.is_due(cell, repeat) {
                continue;
            }
            let invocation = &invocations[cell];
            let due = schedule[position..].iter().filter(|run| recorder.is_due(run.0, run.1));
            progress.next(&label(&invocation.cell), due.map(|run| &invocations[run.0]));
            let outcome = self.measure(invocation, plan.contents_for(&invocation.cell), &progress);
            if self.interrupt.happened() {
                break;
            }
            match outcome {
                Ok(Ok((figures, counts))) => recorder.keep(cell, figures, counts)?,
                Ok(Err(problem)) => recorder.give_up(cell, problem)?,
                // No other cell could run either.
                Err(error) if error.is::<InUse>() => return Err(error),
                Err(error) => {
                    recorder.give_up(cell, Problem::Failed { reason: format!("{error:#}") })?
                }
            }
        }
        Ok(())
    }

    /// What can be told before any binding changes.
    fn obstacle(&mut self, invocation: &Invocation) -> Result<Option<Problem>> {
        if let Some(problem) = impossible(&invocation.cell)
            .or(invocation.problem.clone())
            .or(process::obstacle(&self.fio, invocation))
        {
            Ok(Some(problem))
        } else if invocation.cell.sidecore && invocation.crowded {
            let remedy = "lower --numjobs, or give more CPUs with --pin or the guest's --cpus";
            Ok(Some(skipped("no CPU is left for the sidecore", remedy)))
        } else {
            self.drives.obstacle(invocation, &self.fio)
        }
    }

    fn measure(
        &mut self,
        invocation: &Invocation,
        contents: Option<Contents>,
        progress: &Progress,
    ) -> Result<Outcome> {
        if let Some(contents) =
            contents.filter(|&wanted| wanted != Contents::Filled || !self.filled)
        {
            progress.remark(match contents {
                Contents::Filled => "filling the drives first",
                Contents::Deallocated => "deallocating the drives first",
            });
            self.filled = false;
            let preparation =
                Invocation::precondition(contents, &invocation.cell, self.drives.targets())?;
            if let Err(problem) = self.run_invocation(&preparation).context("preconditioning")? {
                return Ok(Err(problem));
            }
            self.filled = contents == Contents::Filled;
        }
        self.filled &= !invocation.any(Section::may_trim);
        self.run_invocation(invocation)
    }

    fn run_invocation(&mut self, invocation: &Invocation) -> Result<Outcome> {
        let filenames = match self.drives.prepare(invocation)? {
            Ok(filenames) => filenames,
            Err(problem) => return Ok(Err(problem)),
        };
        let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
        let text = invocation.text(&filenames, &self.engine, scratch.path())?;
        let health = self.drives.health();
        let trace = self.trace.as_deref().map(Trace::from_now).transpose()?;
        let (warnings, elapsed) =
            process::run(&self.fio.path, (invocation, &text), scratch.path(), &self.interrupt)?;
        let counts = trace.map(Trace::counts).transpose()?;
        let mut repeat = Repeat::collect(scratch.path(), &invocation.jobs(), elapsed)
            .map_err(|error| anyhow::anyhow!("{error:#}. {}", warnings.join(" ")))?;
        labels::check(invocation, self.drives.drives(), &repeat)?;
        repeat.drive_warnings.extend(self.drives.warnings_since(&health));
        repeat.logs = invocation.keeps_logs.then_some(scratch);
        self.warnings.extend(warnings);
        Ok(Ok((repeat, counts)))
    }
}
