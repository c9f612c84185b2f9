//! A row's remarks in words, and what the reader can do about them.

use std::collections::BTreeSet;

use crate::analysis::remarks::Steady;
use crate::analysis::rows::Row;
use crate::analysis::witness::{Doubt, SHORTEST_MS};
use crate::format::run::RunRecord;
use crate::text;

/// A job that keeps less than this share of its depth in flight is not measuring that depth.
const SHALLOW: f64 = 1.0 / 3.0;

/// Empty for a plain row.
pub(super) fn in_words(row: &Row, run: &RunRecord) -> String {
    let (remarks, due) = (&row.remarks, run.repeats_due());
    let when = |holds: bool, words: &str| holds.then(|| words.to_owned());
    let counted = |count: u64, noun: &str| {
        (count > 0).then(|| text::plural(count.try_into().unwrap_or(usize::MAX), noun))
    };
    let depth = f64::from(row.condition.iodepth.unwrap_or(1));
    let is_shallow =
        |mean: &f64| depth > 1.0 && *mean < depth * SHALLOW && !row.condition.depth_is_limit;
    let parts = [
        (row.repeats < due).then(|| format!("{} of {due} repeats", row.repeats)),
        when(remarks.is_idle, "did no I/O"),
        remarks.doubt.map(|doubt| reason(doubt).to_owned()),
        when(remarks.is_corrected && remarks.doubt.is_none(), "rate over the whole job"),
        when(remarks.is_unverified, "not fully verified"),
        counted(remarks.errors, "I/O error"),
        counted(remarks.retries, "retried command"),
        when(!remarks.drive_warnings.is_empty(), "the drive warned"),
        when(did_not_fit(row), "the buffers did not fit"),
        when(remarks.shares_cpu, "shared a CPU"),
        match remarks.final_depths[..] {
            [] => None,
            [least, .., most] if least < most => {
                Some(format!("settled on depth {least} to {most}"))
            }
            [depth, ..] => Some(format!("settled on depth {depth}")),
        },
        remarks
            .mean_depth
            .filter(is_shallow)
            .map(|mean| format!("mean depth {}", text::digits(mean))),
        remarks.steady.map(|steady| steady_state(steady, row.repeats)),
        remarks.longest_stall.map(|stall| {
            let [length, from] = [stall.ms, stall.from_ms].map(|ms| text::time(ms as f64 * 1e6));
            format!("longest stall {length}, near {from}")
        }),
        when(remarks.has_unsound_timeline, "timeline withheld"),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn did_not_fit(row: &Row) -> bool {
    row.mapping.as_ref().is_some_and(|mapping| mapping.has_evicted)
}

fn reason(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::TooShort => "too short to time",
        Doubt::Count => "withheld: fio counted other I/O than was done",
        Doubt::Clock => "withheld: fio's time disagrees with another clock",
        Doubt::Depth => "withheld: rate × latency exceeds the depth",
    }
}

fn steady_state(Steady { reached, iops }: Steady, repeats: usize) -> String {
    match iops.map(text::count) {
        None => "steady state not reached".into(),
        Some(iops) if reached == repeats => format!("steady state reached at {iops} IOPS"),
        Some(iops) => {
            format!("steady state reached in {reached} of {repeats} repeats, at {iops} IOPS")
        }
    }
}

/// A sentence for each kind of remark that needs explaining, and for sections without a row.
pub(super) fn explanations(rows: &[Row], run: &RunRecord) -> Vec<String> {
    let explain = |holds: fn(&Row) -> bool, words: &str| {
        let count = rows.iter().filter(|row| holds(row)).count();
        (count > 0).then(|| format!("In {}, {words}", text::plural(count, "row")))
    };
    let too_short = format!(
        "the run was too short to time: it took under {SHORTEST_MS} ms, and fio counts whole \
         milliseconds. Raise size or loops, or add time_based and a runtime."
    );
    let explanations = [
        explain(|row| row.remarks.doubt == Some(Doubt::TooShort), &too_short),
        explain(
            |row| row.remarks.is_corrected && row.remarks.doubt.is_none(),
            "fio's own rate cannot be true, and the row has its I/Os over the time that the job ran.",
        ),
        explain(
            |row| row.remarks.is_unverified,
            "the job ended before it had verified all its data, so the rest was not verified. \
             Give it a longer --runtime and no time_based, or set verify_backlog.",
        ),
        explain(
            did_not_fit,
            "the buffers in use did not fit what the policy may keep mapped, so it reused only a \
             part of them. Raise dma_quota or dma_policy_count to see it at its best.",
        ),
        explain(
            |row| row.remarks.is_idle,
            "the section did no I/O: another ended it first, or its options leave it nothing to do.",
        ),
        explain(
            |row| row.remarks.has_unsound_timeline,
            "fio's log of IOPS does not add up to the I/Os that were done, and is not drawn.",
        ),
    ];
    let jobs = run.cells.iter().flat_map(|cell| &cell.jobs);
    let loads: BTreeSet<_> = jobs.filter_map(|job| Some((&job.name, job.load.as_ref()?))).collect();
    let loads = loads.into_iter().map(|(name, engine)| {
        format!(
            "Section {name} keeps ioengine={engine}. It does no I/O to the drive, and has no row."
        )
    });
    let warnings: BTreeSet<_> = rows.iter().flat_map(|row| &row.remarks.drive_warnings).collect();
    let warnings = warnings.into_iter().map(|warning| format!("A warning from drive {warning}."));
    explanations.into_iter().flatten().chain(warnings).chain(loads).collect()
}
