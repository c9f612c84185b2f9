//! What sets a row apart from a plain one, and would mislead if it were not said beside it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use nvfio_driver::units::parse_duration;
use nvfio_interface::{Start, Succession};

use super::blank::BlankReads;
use super::witness::{Doubt, JobRun};
use crate::format::cell::Cell;
use crate::format::fio::Direction;
use crate::format::folder::Results;
use crate::format::repeat::Repeat;
use crate::format::timeline::Stall;
use crate::statistics::Sample;

/// Each holds for at least one of the row's runs, unless it says otherwise.
#[derive(Default)]
pub(crate) struct Remarks {
    /// The job did no I/O in any run.
    pub(crate) is_idle: bool,
    pub(crate) doubt: Option<Doubt>,
    pub(crate) is_corrected: bool,
    pub(crate) has_unsound_timeline: bool,
    /// I/O errors that the job file let pass, in all runs.
    pub(crate) errors: u64,
    /// Commands that the engine sent again, in all runs.
    pub(crate) retries: u64,
    pub(crate) drive_warnings: BTreeSet<String>,
    pub(crate) shares_cpu: bool,
    /// It reads blocks that were not known to hold data.
    pub(crate) reads_unwritten: bool,
    pub(crate) blank_reads: BlankReads,
    /// The fewest I/O queues that a kernel engine had.
    pub(crate) kernel_queues: Option<usize>,
    /// These are reads that verify data.
    pub(crate) verifies: bool,
    /// The job ended before it had verified all that it was to.
    pub(crate) is_unverified: bool,
    /// The depth that `latency_target` came to in each run, sorted.
    pub(crate) final_depths: Vec<u32>,
    /// The I/Os that a thread had in flight, as a mean over all runs.
    pub(crate) mean_depth: Option<f64>,
    pub(crate) steady: Option<Steady>,
    pub(crate) longest_stall: Option<Stall>,
}

/// What came of looking for a steady state.
#[derive(Clone, Copy)]
pub(crate) struct Steady {
    /// In how many repeats it was reached.
    pub(crate) reached: usize,
    /// The job's IOPS in it, in all directions, as a mean over those repeats.
    pub(crate) iops: Option<f64>,
}

impl Remarks {
    /// `repeats` has, for each repeat, the runs of the row's jobs.
    pub(super) fn on(cell: &Cell, repeats: &[Vec<JobRun>], direction: Direction) -> Self {
        let runs = || repeats.iter().flatten().copied();
        let has_unsound_timeline = !runs().all(|run| run.has_sound_timeline(direction));

        let mut final_depths: Vec<_> =
            runs().filter_map(|run| run.figures().final_depth()).collect();
        final_depths.sort_unstable();
        Self {
            is_idle: runs().all(|run| run.figures().ios() == 0),
            doubt: runs().filter_map(|run| run.rate(direction).err()).min(),
            is_corrected: runs().any(|run| run.rate(direction).is_ok_and(|rate| rate.is_corrected)),
            has_unsound_timeline,
            errors: runs().map(|run| run.figures().total_err).fold(0, u64::saturating_add),
            retries: runs().map(retries).fold(0, u64::saturating_add),
            drive_warnings: runs().flat_map(|run| run.repeat.drive_warnings.clone()).collect(),
            shares_cpu: repeats.iter().take(1).flatten().any(|run| shares_cpu(cell, *run)),
            reads_unwritten: direction == Direction::Read
                && runs().any(|run| {
                    run.repeat.unwritten_readers.iter().flatten().any(|&job| job == run.index)
                }),
            blank_reads: BlankReads::of(
                runs()
                    .filter(|_| direction == Direction::Read)
                    .flat_map(|run| run.repeat.threads(run.index)),
            ),
            kernel_queues: runs().filter_map(|run| run.repeat.kernel_queues).min(),
            verifies: direction == Direction::Read
                && runs().all(|run| {
                    let job = run.figures();
                    job.verifies()
                        && job.of(direction).total_ios > 0
                        && job.option("do_verify") != Some("0")
                        && job.option("verify") != Some("null")
                }),
            is_unverified: runs().any(is_unverified),
            final_depths,
            mean_depth: runs()
                .map(JobRun::mean_depth)
                .collect::<Option<Sample>>()
                .map(|s| s.mean()),
            steady: steady(repeats),
            longest_stall: runs()
                .filter_map(stall)
                .max_by_key(|s| s.ms)
                .filter(|_| !has_unsound_timeline),
        }
    }
}

/// How many cells of a result folder have a job that ended before it had verified all its data.
pub fn unverified_cells(folder: &Path) -> Result<usize> {
    let rows = Results::open(folder)?.totals();
    let unverified = rows.iter().filter(|row| row.remarks.is_unverified);
    Ok(unverified.map(|row| &row.settings).collect::<BTreeSet<_>>().len())
}

/// In a job that pauses by itself, only one for which an I/O waited.
fn stall(run: JobRun) -> Option<Stall> {
    let (job, stall) = (run.figures(), run.repeat.stalls.iter().find(|it| it.job == run.index)?);
    (!job.pauses() || job.longest_latency_ns() >= stall.ms as f64 * 1e6 / 2.0).then_some(*stall)
}

fn retries(run: JobRun) -> u64 {
    let lines = run.repeat.engine.iter().filter(|line| line.job == run.figures().jobname);
    lines.map(|line| line.retries).fold(0, u64::saturating_add)
}

fn steady(repeats: &[Vec<JobRun>]) -> Option<Steady> {
    let of_repeat = |runs: &Vec<JobRun>| -> Option<Option<f64>> {
        let jobs: Option<Vec<_>> = runs.iter().map(|run| run.figures().steady_iops()).collect();
        Some(jobs?.into_iter().sum())
    };
    let outcomes: Vec<_> = repeats.iter().map(of_repeat).collect::<Option<_>>()?;
    let reached: Sample = outcomes.into_iter().flatten().collect();
    Some(Steady { reached: reached.len(), iops: (reached.len() > 0).then(|| reached.mean()) })
}

/// The order in which the cell's jobs ran.
pub(super) fn succession(cell: &Cell, repeat: &Repeat) -> Succession {
    let mut phase = 0;
    Succession::new(cell.jobs.iter().zip(&repeat.fio.jobs).map(|(job, figures)| {
        phase += u32::from(job.stonewall);
        Start { name: &figures.jobname, phase, waits_for: figures.option("wait_for") }
    }))
}

/// Whether a thread of the job was pinned to the same CPU as another that could run with it.
fn shares_cpu(cell: &Cell, run: JobRun) -> bool {
    let figures = &run.repeat.fio.jobs;
    let cpus = |job: usize| -> BTreeSet<&str> {
        figures[job].option("cpus_allowed").into_iter().flat_map(|list| list.split(',')).collect()
    };
    let order = succession(cell, run.repeat);
    let own = cpus(run.index);
    let meets = |other| {
        other != run.index && order.overlap(run.index, other) && !own.is_disjoint(&cpus(other))
    };
    (1..run.job.numjobs as usize).contains(&own.len()) || (0..figures.len()).any(meets)
}

fn is_unverified(run: JobRun) -> bool {
    let job = run.figures();
    let [reads, writes] = [Direction::Read, Direction::Write].map(|way| job.of(way).total_ios);
    let limit = job.option("runtime").and_then(|time| parse_duration(time).ok());
    let limit = limit.filter(|limit| !limit.is_zero()).map(|limit| limit.as_secs_f64() * 1e3);
    let timed_out = limit.is_some_and(|limit| run.milliseconds() + 1.0 >= limit);
    // A block that was written twice is verified once.
    let overwrites =
        ["norandommap", "random_distribution", "ba"].iter().any(|name| job.is_on(name));
    if !job.verifies() {
        false
    } else if writes == 0 {
        timed_out && !job.is_on("time_based")
    } else if job.option("do_verify") == Some("0") {
        false
    } else if job.is_on("verify_backlog") {
        // It verifies as it goes, and only the last backlog is left.
        timed_out && reads == 0
    } else if job.asks_for(Direction::Read) {
        timed_out
    } else {
        reads < writes && (timed_out || reads == 0 || !overwrites)
    }
}
