//! A sweep: fio's figures for every cell of a grid.

use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use nvfio_report::{Counts, Folder, Problem, Repeat, RunRecord, Stopping, next_look};
use nvfio_util::tell;

use crate::experiment::{Experiment, Recorder, Turn, shared, turns};
use crate::fio::invocation::Invocation;
use crate::fio::placement::TargetDrive;
use crate::plan::Plan;
use crate::trace::TraceCounts;

/// The experiment of `nvfio sweep`.
pub struct Sweep {
    pub plan: Plan,
    /// The name of the suite that the plan comes from.
    pub suite: Option<String>,
    /// It goes on from the runs that its folder holds.
    pub resumes: bool,
}

impl Experiment for Sweep {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn is_traced(&self) -> bool {
        self.plan.counted
    }

    fn open(
        &self,
        out: &Path,
        mut run: RunRecord,
        invocations: &[Invocation],
        _: &[TargetDrive],
    ) -> Result<Box<dyn Recorder + '_>> {
        run.suite = self.suite.clone();
        self.plan.uncut_in_words().iter().for_each(tell);
        let folder = open_folder(out, run, invocations, self.resumes)?;
        let (plan, invocations) = (&self.plan, shared(invocations));
        Ok(Box::new(CellRecorder { plan, invocations, folder, has_begun: false }))
    }
}

/// Starts a folder with a cell for each of `invocations`, or goes on with one.
pub(crate) fn open_folder(
    out: &Path,
    mut run: RunRecord,
    invocations: &[Invocation],
    resumes: bool,
) -> Result<Folder> {
    run.cells = invocations.iter().map(Invocation::record).collect();
    let layout = Invocation::notes(invocations);
    layout.iter().for_each(tell);
    run.notes.extend(layout);
    if resumes { Folder::resume(out, run) } else { Folder::create(out, run) }
}

struct CellRecorder<'a> {
    plan: &'a Plan,
    invocations: Vec<Rc<Invocation>>,
    folder: Folder,
    has_begun: bool,
}

impl CellRecorder<'_> {
    /// What is left of the plan's own repeats.
    fn planned(&self) -> Vec<(usize, usize)> {
        let mut schedule = self.plan.schedule();
        schedule.retain(|&(cell, round)| self.folder.run().cells[cell].finished() <= round);
        schedule
    }

    /// The rounds up to the next look, of the cells that `--precision` or `--time` asks more of.
    fn further(&self, stopping: Stopping) -> Vec<(usize, usize)> {
        let cells = &self.folder.run().cells;
        let due = match stopping.precision {
            Some(precision) => self.folder.imprecise_cells(precision),
            None => (0..cells.len()).filter(|&cell| cells[cell].problem().is_none()).collect(),
        };
        let done = due.iter().map(|&cell| cells[cell].finished()).min().unwrap_or(0);
        let rounds = (next_look(done) - done).min(self.folder.room_for(&due));
        let first = self.folder.next_round();
        let due = due.into_iter().map(|cell| (cell, &self.plan.cells[cell]));
        self.plan.rounds(due, first..first.saturating_add(rounds))
    }
}

impl Recorder for CellRecorder<'_> {
    fn next_turns(&mut self) -> Result<Vec<Turn>> {
        let has_begun = std::mem::replace(&mut self.has_begun, true);
        let mut schedule = if has_begun { Vec::new() } else { self.planned() };
        if let Some(stopping) = self.plan.stopping.filter(|_| schedule.is_empty()) {
            schedule = self.further(stopping);
        }
        Ok(turns(schedule, &self.invocations))
    }

    fn folder(&mut self) -> &mut Folder {
        &mut self.folder
    }

    fn keep(&mut self, cell: usize, mut repeat: Repeat, counts: Option<TraceCounts>) -> Result<()> {
        let ios = repeat.fio.ios() as f64;
        repeat.counts = counts.map(|counts| Counts {
            // A nanosecond is an instruction, and all phases are equally long.
            instructions: 1e9 * self.invocations[cell].phases().count() as f64 / repeat.fio.iops(),
            doorbells: Some(counts.doorbells as f64 / ios),
            iotlb_misses: Some(counts.iotlb_misses as f64 / ios),
        });
        self.folder.add_repeat(cell, repeat)
    }

    fn outcomes(&self) -> Vec<Option<Problem>> {
        self.folder.run().cells.iter().map(|cell| cell.problem().cloned()).collect()
    }
}
