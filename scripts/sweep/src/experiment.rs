//! What is measured, and what is kept of it: a sweep, or the IOTLB probe.

use std::path::Path;

use anyhow::Result;
use nvfio_report::{Problem, Repeat, Run};

use crate::fio::invocation::Invocation;
use crate::plan::Plan;
use crate::trace::TraceCounts;

/// A plan, and the result folder that it makes.
pub trait Experiment {
    fn plan(&self) -> &Plan;
    /// Whether a guest is to log exact counts.
    fn is_traced(&self) -> bool;
    /// Starts the result folder. There is an invocation for each of the plan's cells.
    fn open(
        &self,
        out: &Path,
        run: Run,
        invocations: &[Invocation],
    ) -> Result<Box<dyn Recorder + '_>>;
    /// After an interruption.
    fn how_to_go_on(&self, command: &[String], out: &Path) -> String;
}

/// Where a plan's results go.
pub trait Recorder {
    /// False for a run that is done, and for a cell that has been given up.
    fn is_due(&self, cell: usize, repeat: usize) -> bool;
    fn keep(&mut self, cell: usize, repeat: Repeat, counts: Option<TraceCounts>) -> Result<()>;
    fn give_up(&mut self, cell: usize, problem: Problem) -> Result<()>;
    /// For each thing measured, what kept it from being so.
    fn outcomes(&self) -> Vec<Option<&Problem>>;
}
