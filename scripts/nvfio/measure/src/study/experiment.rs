//! A study as an experiment: between its planner and its result folder.

use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use nvfio_report::{Cell, Folder, Problem, Repeat, Run};

use super::cells::{Cells, Observed};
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
        self.folder.set_study(choices, added)?;

        let Some(rounds) = rounds else { return Ok(Vec::new()) };
        let (first, count) =
            (self.folder.next_round(), self.folder.room_for(&rounds.cells).min(rounds.count));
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
