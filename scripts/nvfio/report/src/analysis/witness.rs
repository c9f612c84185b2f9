//! Compares fio's figures with the engine's counts and clock, the sweep's clock, and each other.

use nvfio_interface::{Traffic, Transfers};

use crate::format::cell::JobRecord;
use crate::format::fio::{Direction, JobFigures};
use crate::format::repeat::Repeat;
use crate::format::timeline::ios_in;

/// fio rounds times up to a millisecond, which is a twentieth of this.
pub(crate) const SHORTEST_MS: f64 = 20.0;
/// How far two witnesses may differ.
const TOLERANCE: f64 = 1.1;
const SLACK_MS: f64 = 2.0;

/// Why a rate is withheld.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Doubt {
    /// fio counted other I/O than the engine was given.
    Count,
    /// fio's time does not agree with the engine's clock or the sweep's.
    Clock,
    /// More I/Os would have been in flight than the depth allows.
    Depth,
    TooShort,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Rate {
    pub(crate) iops: f64,
    pub(crate) bytes_per_second: f64,
    /// The share of it that rounding may account for.
    pub(crate) resolution: f64,
    /// It is not the figure that fio gave.
    pub(crate) is_corrected: bool,
}

/// One job in one run.
#[derive(Clone, Copy)]
pub(crate) struct JobRun<'a> {
    pub(crate) job: &'a JobRecord,
    /// Its place among the cell's jobs.
    pub(crate) index: usize,
    pub(crate) repeat: &'a Repeat,
}

impl<'a> JobRun<'a> {
    pub(crate) fn figures(self) -> &'a JobFigures {
        &self.repeat.fio.jobs[self.index]
    }

    pub(crate) fn milliseconds(self) -> f64 {
        self.figures().milliseconds(self.job.numjobs)
    }

    /// The rate in one direction. Where fio's time for that cannot be true, the whole job's may be.
    pub(crate) fn rate(self, direction: Direction) -> Result<Rate, Doubt> {
        let figures = self.figures().of(direction);
        self.check_counts(direction)?;
        if figures.total_ios == 0 {
            return Ok(Rate::default());
        }
        let own = figures.milliseconds();
        let is_own_sound =
            own > 0.0 && !self.is_untimed(direction) && self.check_time(direction, own).is_ok();
        let time = if is_own_sound { own } else { self.milliseconds() };
        self.check_time(direction, time)?;
        if time < SHORTEST_MS {
            return Err(Doubt::TooShort);
        }
        let [iops, bytes_per_second] =
            [figures.total_ios as f64, figures.bytes()].map(|n| n * 1e3 / time);
        let agrees = |ours: f64, fios: f64| (ours - fios).abs() <= 1.0 + ours / 1e3;
        let resolution = figures.runtime.map_or(0.0, |_| time.recip());
        Ok(if agrees(iops, figures.iops) && agrees(bytes_per_second, figures.bw_bytes) {
            let (iops, bytes_per_second) = (figures.iops, figures.bw_bytes);
            Rate { iops, bytes_per_second, resolution, is_corrected: false }
        } else {
            Rate { iops, bytes_per_second, resolution, is_corrected: true }
        })
    }

    /// The mean number of I/Os that one thread had in flight, where fio timed them.
    pub(crate) fn mean_depth(self) -> Option<f64> {
        let latencies = Direction::ALL.map(|direction| &self.figures().of(direction).lat_ns);
        let busy_ns: f64 = latencies.iter().map(|latency| latency.total_ns()).sum();
        let thread_ns = self.milliseconds() * 1e6 * f64::from(self.job.numjobs);
        (busy_ns > 0.0 && self.milliseconds() >= SHORTEST_MS).then(|| busy_ns / thread_ns)
    }

    /// Whether the timeline in this direction, if there is one, adds up to the I/Os that were done.
    pub(crate) fn has_sound_timeline(self, direction: Direction) -> bool {
        let mut timelines = self.repeat.timelines.iter();
        let timeline = timelines.find(|line| (line.job, line.direction) == (self.index, direction));
        let Some((points, (end, _))) = timeline.and_then(|t| Some((&t.points, t.points.last()?)))
        else {
            return true;
        };
        let (logged, done) = (ios_in(points), self.figures().of(direction).total_ios as f64);
        // A log lacks a job's last moments, and the reads that verify.
        let covered =
            if self.figures().verifies() { 0.0 } else { *end as f64 / self.milliseconds() };
        (done * covered.min(1.0) / 2.0..=done * 1.25 + 1.0).contains(&logged)
    }

    /// With those of a ramp, which only the engine counts.
    pub(crate) fn written_bytes(self) -> f64 {
        let engines = self.transfers(Direction::Write).into_iter().map(|it| it.bytes as f64);
        self.figures().of(Direction::Write).bytes().max(engines.sum())
    }

    /// fio starts its counts anew after a ramp, and once it has found a depth. The engine does not.
    pub(super) fn was_reset(self) -> bool {
        self.figures().is_on("ramp_time") || self.figures().is_on("latency_target")
    }

    /// What each of the job's threads handed to the engine.
    fn transfers(self, direction: Direction) -> Vec<Transfers> {
        let of = |traffic: Traffic| [traffic.read, traffic.write, traffic.trim][direction as usize];
        self.repeat.threads(self.index).iter().filter_map(|line| line.traffic.map(of)).collect()
    }

    fn check_counts(self, direction: Direction) -> Result<(), Doubt> {
        let (job, transfers) = (self.figures(), self.transfers(direction));
        let sum = |count: fn(&Transfers) -> u64| transfers.iter().map(|t| count(t) as f64).sum();
        let agrees = |fios: f64, engines: f64, is_exact: bool| {
            fios == engines || !is_exact && fios < engines
        };
        let holds = if transfers.is_empty() {
            // An older engine counted only all of a job's I/Os, flushes included.
            let lines = self.repeat.engine.iter().filter(|line| line.job == job.jobname);
            let ios = lines.filter(|line| line.commands > 0).map(|line| line.ios as f64);
            // A mix under `verify_only` counts the reads that it only works out, too.
            let pretends = job.is_on("verify_only")
                && job.asks_for(Direction::Read)
                && job.asks_for(Direction::Write);
            !pretends && ios.reduce(|a, b| a + b).is_none_or(|ios| job.ios() as f64 <= ios)
        } else {
            let (figures, is_whole) = (job.of(direction), !self.was_reset());
            agrees(figures.total_ios as f64, sum(|t| t.ios), is_whole)
                && agrees(figures.bytes(), sum(|t| t.bytes), is_whole && job.total_err == 0)
        };
        holds.then_some(()).ok_or(Doubt::Count)
    }

    /// Whether fio did this direction's I/O among the writes, and ran no clock for it.
    fn is_untimed(self, direction: Direction) -> bool {
        let job = self.figures();
        let option = if direction == Direction::Read { "verify_backlog" } else { "trim_backlog" };
        let writes = job.of(Direction::Write);
        let is_reached =
            |backlog: u64| backlog.saturating_mul(self.job.numjobs.into()) <= writes.total_ios;
        !job.asks_for(direction)
            && job.is_on(option)
            && job.option(option).and_then(|backlog| backlog.parse().ok()).is_none_or(is_reached)
            && job.of(direction).milliseconds() < writes.milliseconds()
    }

    /// Whether the I/O in this direction can have taken `time` milliseconds.
    fn check_time(self, direction: Direction, time: f64) -> Result<(), Doubt> {
        let (job, at_most) = (self.figures(), time * TOLERANCE + SLACK_MS);
        // Writing and verifying may take turns, each with a clock that stops for the other.
        let in_turns: f64 = Direction::ALL.iter().map(|&way| job.of(way).milliseconds()).sum();
        let whole = self.milliseconds().max(in_turns) * TOLERANCE + SLACK_MS;
        let spanned = if job.verifies() { whole } else { at_most };
        let transfers = self.transfers(direction);
        let spans = transfers.iter().map(|t| t.last_ns.saturating_sub(t.first_ns) as f64 / 1e6);
        let is_too_short = !self.was_reset() && spans.fold(0.0, f64::max) > spanned;
        let is_too_long =
            self.repeat.elapsed_ns.is_some_and(|ns| time > ns as f64 / 1e6 * TOLERANCE);
        if is_too_short || is_too_long {
            return Err(Doubt::Clock);
        }
        // Little's law. An I/O that was in flight when fio reset its clock began before that.
        let slots = f64::from(self.job.iodepth) * f64::from(self.job.numjobs);
        let latency = &job.of(direction).lat_ns;
        let carried_over = if self.was_reset() { latency.mean_ns().unwrap_or(0.0) } else { 0.0 };
        (latency.total_ns() <= slots * (at_most * 1e6 + carried_over))
            .then_some(())
            .ok_or(Doubt::Depth)
    }
}
