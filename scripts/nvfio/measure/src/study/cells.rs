//! The cells that a study has so far, and what they have shown.

use std::ops::ControlFlow;
use std::time::Duration;

use nvfio_report::{CellPair, Criteria, Effect, Measurements, Settings};

/// Rounds to run before the next choice.
#[derive(Debug)]
pub(super) struct Rounds {
    pub(super) cells: Vec<usize>,
    pub(super) count: usize,
}

/// A choice, unless rounds must run before it can be made.
pub(super) type Choice<T = ()> = ControlFlow<Rounds, T>;

/// What the job and the machine allow. Sizes are those of one thread, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// Of a run on a fast drive, and of the warm-up before it.
    pub(super) runtime: Duration,
    pub(super) ramp: Duration,
    /// From one buffer to the next.
    pub(super) stride: u64,
    pub(super) largest_span: u64,
    pub(super) threads: u32,
    /// How many threads each of them could become, with a CPU for each.
    pub(super) spare_threads: u32,
    pub(super) own_depth: Option<u32>,
    pub(super) has_own_span: bool,
    /// The job limits its own rate.
    pub(super) is_paced: bool,
}

pub(super) struct Observed {
    pub(super) settings: Settings,
    pub(super) runs: usize,
    pub(super) is_given_up: bool,
    pub(super) rates: Measurements,
    /// In the metric that the work is judged by first.
    pub(super) main: Measurements,
}

pub(super) struct Cells(pub(super) Vec<Observed>);

impl Cells {
    /// The cell with these settings, which is added if it is new.
    pub(super) fn index(&mut self, settings: Settings) -> usize {
        self.0.iter().position(|cell| cell.settings == settings).unwrap_or_else(|| {
            self.0.push(Observed {
                settings,
                runs: 0,
                is_given_up: false,
                rates: Measurements::default(),
                main: Measurements::default(),
            });
            self.0.len() - 1
        })
    }

    pub(super) fn pair(&mut self, subject: Settings, base: Settings) -> CellPair {
        CellPair { cell: self.index(subject), base: self.index(base) }
    }

    pub(super) fn settings(&self, cell: usize) -> &Settings {
        &self.0[cell].settings
    }

    /// False if it cannot run, or most of its figures are withheld.
    pub(super) fn is_usable(&self, cell: usize) -> bool {
        let Observed { runs, is_given_up, main, .. } = &self.0[cell];
        !is_given_up && 2 * (main.by_round.len() + 1) >= *runs
    }

    pub(super) fn are_usable(&self, pair: CellPair) -> bool {
        self.is_usable(pair.cell) && self.is_usable(pair.base)
    }

    /// The median IOPS of each of `cells` that can run, once it has run this often.
    pub(super) fn medians(&self, cells: &[usize], runs: usize) -> Choice<Vec<(usize, f64)>> {
        let usable = || cells.iter().copied().filter(|&cell| self.is_usable(cell));
        let due: Vec<_> = usable().filter(|&cell| self.0[cell].runs < runs).collect();
        match due.iter().map(|&cell| runs - self.0[cell].runs).min() {
            Some(count) => ControlFlow::Break(Rounds { cells: due, count }),
            None => ControlFlow::Continue(
                usable().filter_map(|cell| Some((cell, self.0[cell].rates.median()?))).collect(),
            ),
        }
    }

    pub(super) fn effect(&self, pair: CellPair, criteria: Criteria) -> Option<Effect> {
        Some(self.0[pair.cell].main.over(&self.0[pair.base].main)?.effect(criteria))
    }
}
