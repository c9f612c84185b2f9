//! Judging one result folder against another.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::table::Table;
use crate::analysis::labels::{Namer, describe_cell};
use crate::analysis::rows::Row;
use crate::analysis::verdict::{Change, Rules, Verdict};
use crate::format::folder::Results;
use crate::format::repeat::Repeat;
use crate::format::run::{Cell, Problem, Run, Settings};
use crate::text;

/// Runs of the same build differ by up to 1%, and 50 instructions are 3% of a bare I/O.
const COUNTED_THRESHOLD: f64 = 0.02;
const TIMED_THRESHOLD: f64 = 0.05;

/// More missing cells than this are only counted.
const MOST_NAMED: usize = 10;

/// The outcome of `nvfio compare`.
pub(super) struct Judgement {
    pub(super) regressed: bool,
    pub(super) warnings: Vec<String>,
    pub(super) table: Table,
    pub(super) conclusion: String,
}

struct Figure<'a> {
    row: &'a Row,
    change: Change,
}

/// Fails where the folders cannot be compared in full. `threshold` is a fraction.
pub(super) fn judge(base: &Results, new: &Results, threshold: Option<f64>) -> Result<Judgement> {
    ensure!(
        base.run.counted == new.run.counted,
        "only one of the folders was made with --count: make both the same way"
    );
    let counted = new.run.counted;
    let (base_rows, new_rows) = (rows_to_judge(base), rows_to_judge(new));
    let namer = Namer::new(base_rows.iter().chain(&new_rows).map(|row| &row.condition));
    let (base_rows, new_rows) = (by_key(&base_rows), by_key(&new_rows));

    let mut gaps = Vec::new();
    for (side, run, other) in [("NEW", &new.run, &base.run), ("BASE", &base.run, &new.run)] {
        gaps.extend(missing_cells(run, other).map(|cell| format!("{side}: {cell}")));
    }
    if gaps.is_empty() {
        for (side, rows, other) in [("NEW", &new_rows, &base_rows), ("BASE", &base_rows, &new_rows)]
        {
            gaps.extend(other.keys().filter(|key| !rows.contains_key(key)).map(
                |(settings, job)| {
                    format!("{side}: {}: {job} is absent", describe_cell(settings, true))
                },
            ));
        }
    }
    refuse_gaps(&gaps)?;
    ensure!(!new_rows.is_empty(), "neither folder has a finished cell to compare");

    let mut figures = Vec::new();
    for (&base, &row) in base_rows.values().zip(new_rows.values()) {
        let changes = if counted { Change::counted(base, row) } else { Change::timed(base, row) };
        figures.extend(changes?.into_iter().map(|change| Figure { row, change }));
    }
    let threshold = threshold.unwrap_or(if counted { COUNTED_THRESHOLD } else { TIMED_THRESHOLD });
    let rules = Rules { threshold, figures: figures.len() };
    let verdict = |figure: &Figure| rules.verdict(&figure.change);
    let count = |kind| figures.iter().filter(|figure| verdict(figure) == kind).count();

    let mut table = Table::of(&figures);
    for (part, heading) in namer.headings().enumerate() {
        table = table.label(heading, |figure| namer.value(part, &figure.row.condition));
    }
    let table = table
        .label("mode", |figure| figure.row.variant.to_string())
        .label("figure", |figure| figure.change.metric.name().into())
        .figure("base", |Figure { change, .. }| Some(change.metric.format(change.base)))
        .figure("new", |Figure { change, .. }| Some(change.metric.format(change.new)))
        .figure("change", |figure| figure.change.ratio().map(text::change))
        .figure("95% interval", |figure| {
            text::interval(figure.change.test?.estimate(), text::change)
        })
        .label("verdict", |figure| verdict(figure).name().into())
        .build();

    let (worse, unclear) = (count(Verdict::Regression), count(Verdict::Unclear));
    let (all, limit) = (text::plural(figures.len(), "figure"), text::percent(threshold));
    let mut conclusion = match worse {
        0 => format!("No regression: none of {all} is clearly worse by more than {limit}."),
        _ => format!("Regression: {worse} of {all} clearly worse by more than {limit}."),
    };
    if unclear > 0 {
        conclusion +=
            &format!(" {unclear} more look worse, but inside the noise: more repeats would tell.");
    }
    Ok(Judgement {
        regressed: worse > 0,
        warnings: [warnings(&base.run, &new.run), busy_hosts(base, new, threshold)].concat(),
        table,
        conclusion,
    })
}

/// A cell that was given up is either missed, or cannot run on both sides.
fn rows_to_judge(results: &Results) -> Vec<Row> {
    let given_up = results.run.cells.iter().filter(|cell| cell.problem.is_some());
    let given_up: BTreeSet<_> = given_up.map(|cell| &cell.settings).collect();
    results.totals().into_iter().filter(|row| !given_up.contains(&row.settings)).collect()
}

/// Drives are not part of the key, so that a runner's drive may move to another slot.
fn by_key(rows: &[Row]) -> BTreeMap<(&Settings, String), &Row> {
    let job = |row: &Row| {
        let condition = &row.condition;
        format!("job {} ({})", condition.job, condition.shape())
    };
    rows.iter().map(|row| ((&row.settings, job(row)), row)).collect()
}

/// The cells that `run` lacks. One that neither machine can run is not missed.
fn missing_cells<'a>(run: &'a Run, other: &'a Run) -> impl Iterator<Item = String> {
    let cells: BTreeMap<_, _> = run.cells.iter().map(|cell| (&cell.settings, cell)).collect();
    let skipped = |cell: &Cell| matches!(cell.problem, Some(Problem::Skipped { .. }));
    other.cells.iter().filter_map(move |wanted| {
        let why = match cells.get(&wanted.settings) {
            None if skipped(wanted) => return None,
            None => "is absent".into(),
            Some(cell) if skipped(cell) && skipped(wanted) => return None,
            Some(Cell { problem: Some(Problem::Skipped { reason, .. }), .. }) => {
                format!("was skipped ({reason})")
            }
            Some(Cell { problem: Some(Problem::Failed { reason }), .. }) => {
                format!("failed ({reason})")
            }
            Some(cell) if cell.finished < run.repeats_due() => {
                format!("has {} of {} repeats", cell.finished, run.repeats_due())
            }
            Some(_) => return None,
        };
        Some(format!("{} {why}", describe_cell(&wanted.settings, true)))
    })
}

fn refuse_gaps(gaps: &[String]) -> Result<()> {
    let named = gaps.iter().take(MOST_NAMED).map(|gap| format!("\n  {}", text::printable(gap)));
    let more = gaps.len().saturating_sub(MOST_NAMED);
    let list: String = named.chain((more > 0).then(|| format!("\n  and {more} more"))).collect();
    ensure!(
        gaps.is_empty(),
        "cells are missing: run the same sweep to its end on both sides{list}"
    );
    Ok(())
}

/// Counts take in the guest's waiting, so repeats that disagree give a busy host away.
fn busy_hosts(base: &Results, new: &Results, threshold: f64) -> Vec<String> {
    let spread = |repeats: &Vec<Repeat>| {
        let counts = repeats.iter().filter_map(|repeat| Some(repeat.counts?.instructions));
        Some(counts.clone().reduce(f64::max)? / counts.reduce(f64::min)? - 1.0)
    };
    let warning = |(side, results): (_, &Results)| {
        let widest = results.repeats.iter().filter_map(spread).reduce(f64::max)?;
        (widest > threshold).then(|| {
            format!(
                "Counted repeats in {side} differ by up to {}: its host was busy, and the verdict \
                may be wrong. Sweep on a quieter machine, or with more repeats.",
                text::share(widest)
            )
        })
    };
    [("BASE", base), ("NEW", new)].into_iter().filter_map(warning).collect()
}

fn warnings(base: &Run, new: &Run) -> Vec<String> {
    let platform = base.platform.differences(&new.platform).into_iter();
    let platform = platform.map(|difference| format!("The platforms differ. {difference}"));
    let edited = new.workloads.iter().filter(|file| {
        base.workloads.iter().any(|old| old.name == file.name && old.text != file.text)
    });
    let edited = edited.map(|file| format!("The job file {} has changed.", file.name));
    let origins = BTreeSet::from([base.platform.origin(), new.platform.origin()]);
    let origins = origins.into_iter().filter_map(|origin| origin.warning().map(String::from));
    origins.chain(platform).chain(edited).collect()
}
