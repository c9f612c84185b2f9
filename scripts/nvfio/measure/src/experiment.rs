//! What is measured, and what is kept of it: a sweep, a study, or the IOTLB probe.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use nvfio_report::{Folder, Problem, Repeat, RunRecord};

use crate::fio::invocation::Invocation;
use crate::fio::placement::TargetDrive;
use crate::plan::Plan;
use crate::probe::ProbeTurn;
use crate::trace::TraceCounts;

/// What can be known of a run's drives before it has them.
pub trait KnownDrives {
    /// One for each drive, where it is known already.
    fn block_sizes(&self) -> Vec<Option<u64>>;
    /// Whether any of them is.
    fn are_emulated(&self) -> bool;
    /// Whether a study may run cells in a KVM guest, without having been asked to.
    fn allows_guests(&self) -> bool {
        false
    }

    /// The drives as the jobs will find them.
    fn targets(&self, plan: &Plan) -> Result<Vec<TargetDrive>>;
}

/// A plan, and the result folder that it makes.
pub trait Experiment {
    fn plan(&self) -> &Plan;
    /// Whether a guest is to log exact counts.
    fn is_traced(&self) -> bool;
    /// For `--dry-run`, in place of fio's commands, if none of them is to run.
    fn own_description(&self) -> Option<String> {
        None
    }

    /// Starts the result folder. There is an invocation for each of the plan's cells.
    fn open(
        &self,
        out: &Path,
        run: RunRecord,
        invocations: &[Invocation],
        targets: &[TargetDrive],
    ) -> Result<Box<dyn Recorder + '_>>;
}

/// A run that is due.
pub struct Turn {
    pub cell: usize,
    pub round: usize,
    pub invocation: Rc<Invocation>,
}

/// Map and unmap calls that are due to be timed.
pub struct MappingTurn {
    /// A cell in their mode.
    pub invocation: Rc<Invocation>,
    /// The most bytes that they may map at once, and about how long they are to take.
    pub memory: usize,
    pub time: Duration,
}

/// Says what is to run, and keeps the results.
pub trait Recorder {
    /// A probe that is due before any further run.
    fn next_probe(&mut self) -> Option<ProbeTurn> {
        None
    }

    /// The same for timing the calls of one mode.
    fn next_mapping(&mut self) -> Option<MappingTurn> {
        None
    }

    /// The runs to make before it is asked again, in order. None are left at the end.
    fn next_turns(&mut self) -> Result<Vec<Turn>> {
        Ok(Vec::new())
    }
    fn keep(&mut self, cell: usize, repeat: Repeat, _: Option<TraceCounts>) -> Result<()> {
        self.folder().add_repeat(cell, repeat)
    }
    fn folder(&mut self) -> &mut Folder;
    /// For each thing measured, what kept it from being so.
    fn outcomes(&self) -> Vec<Option<Problem>>;
}

/// The turns of a schedule, which has a cell's index and a round for each.
pub(crate) fn turns(schedule: Vec<(usize, usize)>, invocations: &[Rc<Invocation>]) -> Vec<Turn> {
    let turn =
        |(cell, round): (usize, _)| Turn { cell, round, invocation: Rc::clone(&invocations[cell]) };
    schedule.into_iter().map(turn).collect()
}

pub(crate) fn shared(invocations: &[Invocation]) -> Vec<Rc<Invocation>> {
    invocations.iter().cloned().map(Rc::new).collect()
}
