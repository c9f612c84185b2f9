//! Takes a plan through its runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::fio;
use super::grid::{impossible, label, skipped};
use super::job::Section;
use super::labels;
use super::plan::{Contents, Plan};
use super::progress::Progress;
use super::rig::Rig;
use super::script::Script;
use super::trace::{Tally, Trace};
use crate::host::process::Interrupt;
use crate::host::programs::Fio;
use crate::results::{Problem, Repeat};

/// Where a plan's results go.
pub(super) trait Ledger {
    /// False for a run that is done, and for a cell that has been given up.
    fn is_due(&self, cell: usize, repeat: usize) -> bool;
    fn keep(&mut self, cell: usize, repeat: Repeat, tally: Option<Tally>) -> Result<()>;
    fn give_up(&mut self, cell: usize, problem: Problem) -> Result<()>;
    /// For each thing measured, what kept it from being so.
    fn outcomes(&self) -> Vec<Option<&Problem>>;
    /// After an interruption.
    fn how_to_go_on(out: &Path) -> String;
}

/// A run's figures, or why this machine cannot make it.
type Outcome = Result<(Repeat, Option<Tally>), Problem>;

pub(super) struct Bench {
    rig: Rig,
    fio: Fio,
    engine: PathBuf,
    trace: Option<PathBuf>,
    interrupt: Interrupt,
    /// The drives are known to be filled.
    filled: bool,
    warnings: BTreeSet<String>,
}

impl Bench {
    pub(super) fn new(rig: Rig, fio: Fio, engine: PathBuf, trace: Option<PathBuf>) -> Result<Self> {
        let interrupt = Interrupt::catch()?;
        Ok(Self { rig, fio, engine, trace, interrupt, filled: false, warnings: BTreeSet::new() })
    }

    /// Puts the machine back however it ends. Returns false if it was interrupted.
    pub(super) fn run(
        mut self,
        plan: &Plan,
        scripts: &[Script],
        ledger: &mut impl Ledger,
        on_terminal: bool,
    ) -> Result<bool> {
        let ran = self.run_schedule(plan, scripts, ledger, on_terminal);
        self.warnings.iter().for_each(|warning| eprintln!("fio said: {warning}"));
        self.rig.restore().context("cannot put the machine back; run: sudo nvfio release")?;
        ran.map(|()| !self.interrupt.happened())
    }

    fn run_schedule(
        &mut self,
        plan: &Plan,
        scripts: &[Script],
        ledger: &mut impl Ledger,
        on_terminal: bool,
    ) -> Result<()> {
        for (cell, script) in scripts.iter().enumerate() {
            if let Some(problem) = self.obstacle(script)? {
                ledger.give_up(cell, problem)?;
            }
        }
        let schedule = plan.schedule();
        let mut progress = Progress::start(on_terminal);
        for (position, &(cell, repeat)) in schedule.iter().enumerate() {
            if !ledger.is_due(cell, repeat) {
                continue;
            }
            let script = &scripts[cell];
            let due = schedule[position..].iter().filter(|run| ledger.is_due(run.0, run.1));
            progress.next(&label(&script.cell), due.map(|run| &scripts[run.0]));
            let outcome = self.measure(script, plan.contents_for(&script.cell), &progress);
            if self.interrupt.happened() {
                break;
            }
            match outcome
                .unwrap_or_else(|error| Err(Problem::Failed { reason: format!("{error:#}") }))
            {
                Ok((figures, tally)) => ledger.keep(cell, figures, tally)?,
                Err(problem) => ledger.give_up(cell, problem)?,
            }
        }
        Ok(())
    }

    /// What can be told before any binding changes.
    fn obstacle(&mut self, script: &Script) -> Result<Option<Problem>> {
        if let Some(problem) = impossible(&script.cell).or(fio::obstacle(&self.fio, script)) {
            Ok(Some(problem))
        } else if script.cell.sidecore && script.crowded {
            let remedy = "lower --numjobs, or give more CPUs with --pin or the guest's --cpus";
            Ok(Some(skipped("no CPU is left for the sidecore", remedy)))
        } else {
            self.rig.obstacle(script, &self.fio)
        }
    }

    fn measure(
        &mut self,
        script: &Script,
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
            let preparation = Script::precondition(contents, &script.cell, self.rig.targets())?;
            if let Err(problem) = self.run_script(&preparation).context("preconditioning")? {
                return Ok(Err(problem));
            }
            self.filled = contents == Contents::Filled;
        }
        self.filled &= !script.any(Section::may_trim);
        self.run_script(script)
    }

    fn run_script(&mut self, script: &Script) -> Result<Outcome> {
        let filenames = match self.rig.prepare(script)? {
            Ok(filenames) => filenames,
            Err(problem) => return Ok(Err(problem)),
        };
        let scratch = tempfile::tempdir().context("cannot make a scratch folder")?;
        let text = script.text(&filenames, &self.engine, scratch.path())?;
        let trace = self.trace.as_deref().map(Trace::from_now).transpose()?;
        let warnings = fio::run(&self.fio.path, (script, &text), scratch.path(), &self.interrupt)?;
        let tally = trace.map(Trace::tally).transpose()?;
        let repeat = Repeat::collect(scratch.path(), &script.records())
            .map_err(|error| anyhow::anyhow!("{error:#}. {}", warnings.join(" ")))?;
        labels::check(script, self.rig.drives(), &repeat.engine)?;
        self.warnings.extend(warnings);
        Ok(Ok((repeat, tally)))
    }
}
