//! A study as an experiment: between its planner and its result folder.

use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use nvfio_report::{Cell, Folder, Problem, Repeat, Run, Settings};

use super::cells::{Cells, Observed, Rounds};
use super::planner::Planner;
use crate::experiment::{Experiment, Recorder, Turn, turns};
use crate::fio::invocation::Invocation;
use crate::fio::placement::TargetDrive;
use crate::plan::Plan;
use crate::sweep::{how_to_resume, open_folder};
use crate::trace::TraceCounts;

/// The experiment of `nvfio study`.
pub struct Study {
    /// Its cells are the planner's trials.
    pub(super) plan: Plan,
    pub(super) planner: Planner,
    /// Of all runs together. The plan has that of one run, if the job writes.
    pub(super) write_limit: u64,
    pub(super) resumes: bool,
}

impl Experiment for Study {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn is_traced(&self) -> bool {
        false
    }

    fn open(
        &self,
        out: &Path,
        mut run: Run,
        invocations: &[Invocation],
        targets: &[TargetDrive],
    ) -> Result<Box<dyn Recorder + '_>> {
        // A study that has reached its limit goes on under a higher one.
        run.inputs.remove("--write-limit");
        run.study = Some(nvfio_report::Study::default());
        let folder = open_folder(out, run, invocations, self.resumes)?;
        let targets = targets.to_vec();
        Ok(Box::new(StudyRecorder { study: self, targets, invocations: Vec::new(), folder }))
    }

    fn how_to_go_on(&self, command: &[String], out: &Path) -> String {
        how_to_resume(command, out)
    }
}

struct StudyRecorder<'a> {
    study: &'a Study,
    targets: Vec<TargetDrive>,
    /// By cell.
    invocations: Vec<Rc<Invocation>>,
    folder: Folder,
}

impl StudyRecorder<'_> {
    /// How many of `rounds` stay within the limit, even if each run writes all that it may.
    fn rounds_within_write_limit(&self, rounds: &Rounds, cells: &Cells) -> usize {
        let Some(of_run) = self.study.plan.write_limit else { return rounds.count };
        // fio counts a run's bytes anew after a ramp.
        let most = |cell: &Settings| {
            of_run as f64 * if cell.options.contains_key("ramp_time") { 2.0 } else { 1.0 }
        };
        let of_round: f64 = rounds.cells.iter().map(|&cell| most(cells.settings(cell))).sum();
        // A run that failed has left no record.
        let has_failed = |cell: &&Cell| matches!(cell.problem(), Some(Problem::Failed { .. }));
        let failed = self.folder.run().cells.iter().filter(has_failed);
        let written =
            self.folder.written_bytes() + failed.map(|it| most(&it.settings)).sum::<f64>();
        let fits =
            |count: &usize| written + *count as f64 * of_round <= self.study.write_limit as f64;
        (1..=rounds.count).take_while(fits).count()
    }
}

impl Recorder for StudyRecorder<'_> {
    fn next_turns(&mut self) -> Result<Vec<Turn>> {
        let (Study { plan, planner, .. }, run) = (self.study, self.folder.run());
        let observed = |(cell, rates): (&Cell, _)| Observed {
            settings: cell.settings.clone(),
            runs: cell.finished(),
            is_given_up: cell.problem().is_some(),
            rates,
        };
        let mut cells = Cells(run.cells.iter().zip(self.folder.rates()).map(observed).collect());
        let mut choices = run.study.clone().unwrap_or_default();
        let rounds = planner.next(&mut choices, &mut cells);

        for cell in &cells.0[self.invocations.len()..] {
            self.invocations.push(Rc::new(Invocation::new(plan, &cell.settings, &self.targets)?));
        }
        let added = self.invocations[run.cells.len()..].iter().map(|it| it.record()).collect();
        let allowed = rounds.as_ref().map(|it| self.rounds_within_write_limit(it, &cells));
        choices.reached_write_limit = (allowed == Some(0)).then_some(self.study.write_limit);
        self.folder.set_study(choices, added)?;

        let Some((rounds, allowed)) = rounds.zip(allowed) else { return Ok(Vec::new()) };
        let (first, count) =
            (self.folder.next_round(), self.folder.room_for(&rounds.cells).min(allowed));
        let due = rounds.cells.iter().map(|&cell| (cell, cells.settings(cell)));
        Ok(turns(plan.rounds(due, first..first.saturating_add(count)), &self.invocations))
    }

    fn keep(&mut self, cell: usize, repeat: Repeat, _: Option<TraceCounts>) -> Result<()> {
        self.folder.add_repeat(cell, repeat)
    }

    fn give_up(&mut self, cell: usize, problem: Problem) -> Result<()> {
        self.folder.set_problem(cell, problem)
    }

    fn folder(&mut self) -> &mut Folder {
        &mut self.folder
    }

    /// A depth that is more than the drive's queues hold only ends the search for one.
    fn outcomes(&self) -> Vec<Option<&Problem>> {
        let run = self.folder.run();
        let deepest = run.study.as_ref().and_then(|study| study.saturation).map(|it| it.deepest);
        let was_needed = |cell: &&Cell| deepest.is_none() || cell.settings.iodepth <= deepest;
        run.cells.iter().filter(was_needed).map(Cell::problem).collect()
    }
}
