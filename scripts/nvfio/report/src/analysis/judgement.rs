//! Compares one result folder with another, cell by cell.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::labels::{Variant, describe_cell};
use super::metrics::{Reading, Readings, Subject};
use super::verdict::{Change, Rules, Verdict};
use crate::format::cell::{Cell, Problem, Settings};
use crate::format::folder::Results;
use crate::format::metric::Metric;
use crate::format::run::RunRecord;
use crate::statistics::Estimate;
use crate::text;

/// Runs of the same build differ by up to 1%, and 50 instructions are 3% of a bare I/O.
const COUNTED_THRESHOLD: f64 = 0.02;
const TIMED_THRESHOLD: f64 = 0.05;

/// More missing cells than this are only counted.
const MOST_NAMED: usize = 10;

pub(crate) struct ComparedFigure {
    pub(crate) subject: Subject,
    pub(crate) variant: Variant,
    pub(crate) metric: Metric,
    pub(crate) repeats: [usize; 2],
    pub(crate) threshold: f64,
    pub(crate) change: Change,
}

impl ComparedFigure {
    pub(crate) fn has_estimated_loss(&self) -> bool {
        let is_beyond = |ratio: Estimate| (ratio.value - 1.0) * self.metric.sign() > self.threshold;
        self.change.verdict != Verdict::NotWorse && self.change.ratio.is_some_and(is_beyond)
    }
}

/// The shares by which the user lets figures get worse.
#[derive(Clone, Copy)]
pub struct Thresholds {
    pub all: Option<f64>,
    /// For latencies and exposure times, in place of `all`.
    pub latency: Option<f64>,
}

impl Thresholds {
    pub(super) fn of(self, metric: Metric, is_counted: bool, is_chosen: bool) -> f64 {
        let noise = metric.latency_threshold();
        let own = noise.and(self.latency).or(self.all).or(noise.filter(|_| !is_counted));
        match (own, metric.least_threshold()) {
            (Some(own), Some(least)) if !is_chosen => own.max(least),
            (own, least) => own.or(least).unwrap_or(default_threshold(is_counted)),
        }
    }
}

/// All that `nvfio compare` finds.
pub(crate) struct Judgement {
    /// Of the figures that have none of their own.
    pub(crate) threshold: f64,
    pub(crate) figures: Vec<ComparedFigure>,
    /// The cells that ran in the base and now fail, each with the reason.
    pub(crate) failures: Vec<(Settings, String)>,
    /// What only one folder has, in words.
    pub(crate) left_out: Vec<String>,
}

pub(crate) fn default_threshold(is_counted: bool) -> f64 {
    if is_counted { COUNTED_THRESHOLD } else { TIMED_THRESHOLD }
}

impl Judgement {
    /// Fails where the folders cannot be compared in full, unless it is to take what is `common`.
    pub(crate) fn new(
        base: &Results,
        new: &Results,
        thresholds: Thresholds,
        common: bool,
    ) -> Result<Self> {
        ensure!(
            base.run.counted == new.run.counted,
            "only one of the folders was made with --count: make both the same way"
        );
        let threshold = thresholds.all.unwrap_or(default_threshold(new.run.counted));
        let readings = [base, new].map(Results::readings);
        let failures = failures(&base.run, &new.run);
        let left_out = gaps([&base.run, &new.run], &readings, &failures, common);
        if !common {
            refuse(&left_out)?;
        }
        let RunRecord { counted, metrics: chosen, .. } = &new.run;
        let figures =
            judge(&readings, |metric| thresholds.of(metric, *counted, !chosen.is_empty()));
        let judgement = Self { threshold, figures, failures, left_out };
        if judgement.verdict() != Verdict::Worse {
            for &metric in chosen {
                let is_it = |it: &ComparedFigure| {
                    it.metric == metric || (metric, it.metric) == (Metric::Cpu, Metric::TotalCpu)
                };
                ensure!(
                    judgement.figures.iter().any(is_it),
                    "--metric {metric}: no cell has it in both folders. Choose another, or sweep for longer"
                );
            }
            ensure!(
                !judgement.figures.is_empty(),
                "{}",
                if readings.iter().all(BTreeMap::is_empty) {
                    "neither folder has a finished cell to compare"
                } else {
                    "the folders have no finished cell in common: sweep the same job file and grid"
                }
            );
            ensure!(
                common
                    || new.run.counted
                    || judgement.figures.iter().all(|it| !it.repeats.contains(&1)),
                "one repeat cannot be told from noise: sweep with --repeat 5, or with --vm --count"
            );
        }
        Ok(judgement)
    }

    /// The worst of them.
    pub(crate) fn verdict(&self) -> Verdict {
        let failed = if self.failures.is_empty() { Verdict::NotWorse } else { Verdict::Worse };
        self.figures.iter().map(|figure| figure.change.verdict).fold(failed, Verdict::max)
    }
}

fn judge(
    [base, new]: &[BTreeMap<Subject, Readings>; 2],
    threshold: impl Fn(Metric) -> f64,
) -> Vec<ComparedFigure> {
    let mut pairs = Vec::new();
    for (subject, new) in new {
        let Some(base) = base.get(subject) else { continue };
        let metrics: BTreeSet<_> = base.by_metric.keys().chain(new.by_metric.keys()).collect();
        for &metric in metrics {
            let sides = [base, new].map(|side| side.by_metric.get(&metric));
            if !is_trivial(metric, sides) {
                pairs.push((subject, metric, sides, [base, new]));
            }
        }
    }
    let varies = |side: &Option<&Reading>| matches!(side, Some(Reading::Sampled(it)) if it.least() < it.most());
    let varying = pairs.iter().filter(|(_, _, sides, _)| sides.iter().any(varies));
    // The other metrics move with a job's rate and its p99, and add little to the risk of a false alarm.
    let counts = |metric: Metric| {
        [Metric::Iops, Metric::TAIL].contains(&metric) || metric > Metric::TotalCpu
    };
    let jobs = BTreeSet::from_iter(varying.clone().map(|(subject, ..)| subject)).len();
    let figures = varying.filter(|(_, metric, ..)| counts(*metric)).count().max(jobs);

    let figure = |(subject, metric, [base, new], rows): (&Subject, _, [_; 2], [&Readings; 2])| {
        ComparedFigure {
            subject: subject.clone(),
            variant: rows[1].variant.clone(),
            metric,
            repeats: rows.map(|row| row.repeats),
            threshold: threshold(metric),
            change: Rules { threshold: threshold(metric), figures }.judge(metric, base, new),
        }
    };
    pairs.into_iter().map(figure).collect()
}

/// No errors, no I/O or an endless exposure on both sides is no figure. And where one side has a
/// policy and the other has none, the mean exposure says so.
fn is_trivial(metric: Metric, sides: [Option<&Reading>; 2]) -> bool {
    let both_are = |value| sides.iter().all(|side| side.and_then(Reading::typical) == Some(value));
    match metric {
        Metric::Errors | Metric::Iops | Metric::Bandwidth => both_are(0.0),
        Metric::MeanExposure => both_are(f64::INFINITY),
        // An earlier release did not time polling, and a far tail takes many I/Os.
        Metric::Cpu | Metric::TotalCpu | Metric::LongestExposure => {
            sides.iter().any(Option::is_none)
        }
        Metric::Latency(_) if metric > Metric::TAIL => sides.iter().any(Option::is_none),
        _ => false,
    }
}

fn cells_of(run: &RunRecord) -> BTreeMap<&Settings, &Cell> {
    run.cells.iter().map(|cell| (&cell.settings, cell)).collect()
}

/// A timeout, a reset and a failed verification each end fio with an error, and so fail a cell.
fn failures(base: &RunRecord, new: &RunRecord) -> Vec<(Settings, String)> {
    let before = cells_of(base);
    let ran = |cell: &&Cell| cell.problem.is_none() && cell.finished > 0;
    let failure = |cell: &Cell| match &cell.problem {
        Some(Problem::Failed { reason }) if before.get(&cell.settings).is_some_and(ran) => {
            Some((cell.settings.clone(), reason.clone()))
        }
        _ => None,
    };
    new.cells.iter().filter_map(failure).collect()
}

/// The cells and jobs that either side lacks, other than `failures`.
fn gaps(
    runs: [&RunRecord; 2],
    readings: &[BTreeMap<Subject, Readings>; 2],
    failures: &[(Settings, String)],
    takes_unfinished: bool,
) -> Vec<String> {
    let failed: BTreeSet<_> = failures.iter().map(|(settings, _)| settings).collect();
    let mut told = failed.clone();
    let mut gaps = Vec::new();
    for (side, own, other) in [("NEW", 1, 0), ("BASE", 0, 1)] {
        let (cells, due) = (cells_of(runs[own]), runs[own].repeats_due());
        let due = if takes_unfinished { due.min(1) } else { due };
        for wanted in &runs[other].cells {
            let why = shortfall(cells.get(&wanted.settings).copied(), wanted, due);
            if let Some(why) = why.filter(|_| !failed.contains(&wanted.settings)) {
                told.insert(&wanted.settings);
                gaps.push(format!("{side}: {} {why}", describe_cell(&wanted.settings, true)));
            }
        }
        for subject @ Subject { condition, settings } in readings[other].keys() {
            if !told.contains(settings) && !readings[own].contains_key(subject) {
                let (cell, shape) = (describe_cell(settings, true), condition.shape());
                gaps.push(format!("{side}: {cell}: job {} ({shape}) is absent", condition.job));
            }
        }
    }
    gaps
}

/// Why `cell` cannot stand against `wanted`. One that neither machine can run is not missed.
fn shortfall(cell: Option<&Cell>, wanted: &Cell, repeats_due: usize) -> Option<String> {
    let is_unwanted = matches!(wanted.problem, Some(Problem::Skipped { .. }));
    match cell.map(|cell| (&cell.problem, cell.finished)) {
        None | Some((Some(Problem::Skipped { .. }), _)) if is_unwanted => None,
        None => Some("is absent".into()),
        Some((Some(Problem::Skipped { reason, .. }), _)) => Some(format!("was skipped ({reason})")),
        Some((Some(Problem::Failed { reason }), _)) => Some(format!("failed ({reason})")),
        Some((None, finished)) => {
            (finished < repeats_due).then(|| format!("has {finished} of {repeats_due} repeats"))
        }
    }
}

fn refuse(gaps: &[String]) -> Result<()> {
    let named = gaps.iter().take(MOST_NAMED).map(|gap| format!("\n  {}", text::printable(gap)));
    let more = gaps.len().saturating_sub(MOST_NAMED);
    let list: String = named.chain((more > 0).then(|| format!("\n  and {more} more"))).collect();
    ensure!(
        gaps.is_empty(),
        "cells are missing: run the same sweep to its end on both sides, or pass --common{list}"
    );
    Ok(())
}
