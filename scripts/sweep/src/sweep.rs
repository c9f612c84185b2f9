//! A sweep: fio's figures for every cell of a grid.

use std::path::Path;

use anyhow::{Result, ensure};
use nvfio_report::{Cell, Counts, Folder, Problem, Repeat, Run};

use crate::experiment::{Experiment, Recorder};
use crate::fio::invocation::Invocation;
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
        mut run: Run,
        invocations: &[Invocation],
    ) -> Result<Box<dyn Recorder + '_>> {
        let cell = |invocation: &Invocation| Cell::new(invocation.cell.clone(), invocation.jobs());
        run.cells = invocations.iter().map(cell).collect();
        run.suite = self.suite.clone();
        let layout = Invocation::notes(invocations);
        self.plan.uncut_in_words().iter().chain(&layout).for_each(|note| eprintln!("{note}"));
        run.notes.extend(layout);
        let notes = run.notes.clone();
        let folder = if self.resumes { Folder::resume } else { Folder::create }(out, run)?;
        ensure!(
            folder.run().notes == notes,
            "cannot resume {}: its --precondition, --write-limit, --pages, --keep-logs or layout \
             of files was another",
            out.display()
        );
        let phases = invocations.iter().map(|invocation| invocation.phases().count()).collect();
        Ok(Box::new(CellRecorder { folder, phases }))
    }

    fn how_to_go_on(&self, command: &[String], out: &Path) -> String {
        let out = out.to_string_lossy();
        let is_replaced =
            |word: &str| word == "--resume" || word.split('=').next() == Some("--out");
        let pairs =
            command.iter().zip(std::iter::once("").chain(command.iter().map(String::as_str)));
        let kept = pairs.filter(|&(word, previous)| !is_replaced(word) && previous != "--out");
        let words = kept.map(|(word, _)| word.as_str()).chain(["--out", &out, "--resume"]);
        format!("To go on: {}", shlex::try_join(words).unwrap_or_default())
    }
}

struct CellRecorder {
    folder: Folder,
    /// By cell.
    phases: Vec<usize>,
}

impl Recorder for CellRecorder {
    fn is_due(&self, cell: usize, repeat: usize) -> bool {
        let cell = &self.folder.run().cells[cell];
        cell.problem().is_none() && cell.finished() <= repeat
    }

    fn keep(&mut self, cell: usize, mut repeat: Repeat, counts: Option<TraceCounts>) -> Result<()> {
        let ios = repeat.fio.ios() as f64;
        repeat.counts = counts.map(|counts| Counts {
            // A nanosecond is an instruction, and all phases are equally long.
            instructions: 1e9 * self.phases[cell] as f64 / repeat.fio.iops(),
            doorbells: Some(counts.doorbells as f64 / ios),
            iotlb_misses: Some(counts.iotlb_misses as f64 / ios),
        });
        self.folder.add_repeat(cell, &repeat)
    }

    fn give_up(&mut self, cell: usize, problem: Problem) -> Result<()> {
        self.folder.set_problem(cell, problem)
    }

    fn outcomes(&self) -> Vec<Option<&Problem>> {
        self.folder.run().cells.iter().map(Cell::problem).collect()
    }
}
