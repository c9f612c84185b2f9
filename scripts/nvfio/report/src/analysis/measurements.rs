//! Each metric of some jobs, round by round: what comparisons within one run are made from.

use super::witness::{Doubt, JobRun, Rate};
use crate::format::cell::{Cell, Mode};
use crate::format::fio::{Direction, JobFigures};
use crate::format::latency::{BUCKET_WIDTH, Latency};
use crate::format::metric::{Metric, Percentile};
use crate::format::run::RunRecord;
use crate::paired::Measurements;

/// Some jobs of one cell.
pub(super) struct CellJobs<'a> {
    pub(super) run: &'a RunRecord,
    pub(super) cell: &'a Cell,
    /// For each repeat, the runs of those jobs.
    pub(super) repeats: Vec<Vec<JobRun<'a>>>,
}

impl<'a> CellJobs<'a> {
    pub(super) fn runs(&self) -> impl Iterator<Item = JobRun<'a>> {
        self.repeats.iter().flatten().copied()
    }

    /// What they are judged by, the main metric first.
    pub(super) fn judged(&self) -> Vec<Metric> {
        if !self.run.metrics.is_empty() {
            return self.run.metrics.clone();
        }
        let is_paced =
            self.runs().next().is_some() && self.runs().all(|it| it.figures().is_paced());
        let has_mixed_sizes = self.runs().any(|run| run.job.bs.parse::<u64>().is_err());
        let rates = [Some(Metric::Iops), has_mixed_sizes.then_some(Metric::Bandwidth)];
        let mut tails = self.own_percentiles();
        if tails.is_empty() {
            tails = vec![Percentile::P99, Percentile::P999];
        }
        let tails = tails.into_iter().filter(|&it| it != Percentile::P50).map(Metric::Latency);
        let rates = rates.into_iter().flatten().filter(|_| !is_paced);
        rates.chain([Metric::MEDIAN]).chain(tails).chain([Metric::Cpu]).collect()
    }

    /// Those of the jobs' `percentile_list`.
    fn own_percentiles(&self) -> Vec<Percentile> {
        let workload = self.run.workloads.iter().find(|it| it.name == self.cell.settings.workload);
        let jobs = self.repeats.iter().take(1).flatten();
        let lists = jobs.filter_map(|run| workload?.value_of(&run.job.name, "percentile_list"));
        let mut all: Vec<_> =
            lists.flat_map(|it| it.split(':')).filter_map(Percentile::parse).collect();
        all.sort();
        all.dedup();
        all
    }

    /// A run that lacks the figure, or in which it has no second witness, is left out.
    pub(super) fn measure(&self, metric: Metric, directions: &[Direction]) -> Measurements {
        let mut all = Measurements::default();
        for (place, runs) in self.repeats.iter().enumerate() {
            let Some((value, resolution)) = self.measure_once(runs, metric, directions) else {
                continue;
            };
            all.by_round.insert(runs[0].repeat.round.unwrap_or(place), value);
            all.resolution = all.resolution.max(resolution);
        }
        all
    }

    /// The value, and the share of it that rounding may account for. Rates add up, and a latency is
    /// that of the slowest job and direction.
    pub(super) fn measure_once(
        &self,
        runs: &[JobRun],
        metric: Metric,
        directions: &[Direction],
    ) -> Option<(f64, f64)> {
        let parts = || runs.iter().flat_map(|run| directions.iter().map(move |&way| (run, way)));
        let rates = parts().map(|(run, way)| run.rate(way)).collect::<Result<Vec<_>, _>>();
        let total = |figure: fn(&Rate) -> f64| {
            let rates = rates.as_ref().ok()?;
            Some((
                rates.iter().map(figure).sum(),
                rates.iter().map(|it| it.resolution).reduce(f64::max)?,
            ))
        };
        let slowest = |figure: &dyn Fn(&Latency) -> Option<f64>| {
            // A short run's latencies are sound. Any other doubt falls on them too.
            rates.as_ref().err().is_none_or(|doubt| *doubt == Doubt::TooShort).then_some(())?;
            let busy =
                parts().map(|(run, way)| run.figures().of(way)).filter(|it| it.total_ios > 0);
            let each: Option<Vec<_>> = busy.map(|figures| figure(&figures.lat_ns)).collect();
            each?.into_iter().reduce(f64::max)
        };
        let per_io = |time: &dyn Fn(&JobRun) -> Option<f64>| {
            let ios: f64 = runs.iter().map(|run| run.figures().ios() as f64).sum();
            let time: f64 = runs.iter().map(time).sum::<Option<_>>()?;
            (rates.is_ok() && ios > 0.0 && time > 0.0).then_some((time / ios, 0.0))
        };
        match metric {
            Metric::Iops => total(|rate| rate.iops),
            Metric::Bandwidth => total(|rate| rate.bytes_per_second),
            Metric::MeanLatency => Some((slowest(&Latency::mean_ns)?, 0.0)),
            Metric::Latency(at) => Some((slowest(&|it| it.percentile_ns(at))?, BUCKET_WIDTH / 2.0)),
            Metric::Cpu => per_io(&|run| run.useful_cpu_ns(self.cell.settings.mode)),
            Metric::TotalCpu => per_io(&|run| Some(run.figures().cpu_ns())),
            _ => None,
        }
    }
}

impl JobRun<'_> {
    /// The job's CPU time without its polling. `None` where it polled for a time that is not known.
    fn useful_cpu_ns(&self, mode: Mode) -> Option<f64> {
        let (figures, threads) = (self.figures(), self.repeat.threads(self.index));
        let polls_in_fio = |job: &JobFigures| {
            job.is_on("hipri") || job.option("iodepth_batch_complete_min") == Some("0")
        };
        if mode == Mode::IoUringPoll || polls_in_fio(figures) {
            return None;
        }
        if mode.is_kernel() || threads.iter().any(|line| line.interrupts.is_some()) {
            return Some(figures.cpu_ns());
        }
        let (mut polling, mut period, mut ios) = (0.0, 0.0, 0.0);
        for line in &threads {
            let (own, traffic) = line.polling.zip(line.traffic)?;
            let ways = [traffic.read, traffic.write, traffic.trim];
            let spans = ways.iter().map(|it| it.last_ns.saturating_sub(it.first_ns));
            polling += own.total_ns as f64;
            period += spans.fold(own.period_ns, u64::max) as f64;
            ios += ways.iter().map(|it| it.ios as f64).sum::<f64>();
        }
        // The engine's figures take in a ramp, and its clock goes on while the thread has no CPU.
        // A share is free of both, but holds only for a job that never sleeps.
        let useful = match figures.pauses() {
            true => figures.cpu_ns() - polling * figures.ios() as f64 / ios,
            false => figures.cpu_ns() * (1.0 - polling / period),
        };
        Some(useful).filter(|time| *time > 0.0)
    }
}
