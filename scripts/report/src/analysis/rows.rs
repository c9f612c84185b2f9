//! A job's figures in one direction and cell, gathered over the repeats.

use std::collections::BTreeMap;

use nvfio_interface::EngineStatistics;

use super::labels::{BlockSize, Condition, Variant};
use crate::format::fio::{Direction, Figures, JobFigures, PERCENTILES};
use crate::format::folder::Results;
use crate::format::repeat::{self, Counts, Repeat};
use crate::format::run::{Cell, Origin, Platform, Settings};
use crate::statistics::Sample;

pub(crate) struct Row {
    pub(crate) settings: Settings,
    pub(crate) condition: Condition,
    pub(crate) variant: Variant,
    pub(crate) devices: Vec<String>,
    pub(crate) iops: Sample,
    pub(crate) bytes_per_second: f64,
    pub(crate) mean_latency_ns: Option<f64>,
    /// At each of [`PERCENTILES`]. Of the slowest drive, where drives reported apart.
    latency_ns: [Option<Sample>; PERCENTILES.len()],
    /// Over all of the job's directions.
    pub(crate) cpu_ns_per_io: f64,
    /// I/O errors that the job file let pass, in all repeats.
    pub(crate) errors: u64,
    /// The share of its ceiling that the busiest link carried, with the jobs beside this one.
    pub(crate) link_load: Option<f64>,
    pub(crate) counts: Option<Counts>,
    pub(crate) mapping: Option<MappingFigures>,
    /// Milliseconds and IOPS, of the repeat with the median IOPS.
    pub(crate) timeline: Vec<(u64, u64)>,
}

impl Row {
    pub(crate) fn latency_ns(&self, percent: f64) -> Option<&Sample> {
        self.latency_ns[PERCENTILES.iter().position(|p| *p == percent)?].as_ref()
    }
}

/// What the engine says of a job's memory. Means over the repeats, but for the maximum.
pub(crate) struct MappingFigures {
    /// Of one thread.
    pub(crate) span: u64,
    pub(crate) calls_per_io: f64,
    pub(crate) reuse_rate: Option<f64>,
    /// `None` where buffers stay open for the whole run.
    pub(crate) exposure_max_ns: Option<f64>,
    pub(crate) exposure_mean_ns: Option<f64>,
    /// Summed over threads.
    pub(crate) peak_pinned_bytes: f64,
    pub(crate) startup_ns: f64,
    /// Milliseconds and bytes, of one thread.
    pub(crate) pinned_timeline: Vec<(f64, f64)>,
}

impl Results {
    /// A row for each job as fio reported it.
    pub(crate) fn rows_by_drive(&self) -> Vec<Row> {
        self.rows(|cell| (0..cell.jobs.len()).map(|job| vec![job]).collect())
    }

    /// A row for each job, its copies on several drives added up.
    pub(crate) fn totals(&self) -> Vec<Row> {
        self.rows(|cell| {
            let mut by_name = BTreeMap::<_, Vec<_>>::new();
            for (index, job) in cell.jobs.iter().enumerate() {
                by_name
                    .entry((&job.name, job.iodepth, job.numjobs, &job.bs))
                    .or_default()
                    .push(index);
            }
            by_name.into_values().collect()
        })
    }

    fn rows(&self, groups: fn(&Cell) -> Vec<Vec<usize>>) -> Vec<Row> {
        let mut rows = Vec::new();
        for (cell, repeats) in self.run.cells.iter().zip(&self.repeats) {
            for jobs in groups(cell).iter().filter(|_| cell.problem.is_none()) {
                let source = CellJobs { platform: &self.run.platform, cell, repeats, jobs };
                rows.extend(Direction::ALL.into_iter().filter_map(|way| source.row(way)));
            }
        }
        rows.sort_by(|a, b| (&a.condition, &a.variant).cmp(&(&b.condition, &b.variant)));
        rows
    }
}

/// Some jobs of one cell.
struct CellJobs<'a> {
    platform: &'a Platform,
    cell: &'a Cell,
    repeats: &'a [Repeat],
    jobs: &'a [usize],
}

impl CellJobs<'_> {
    fn figures<'r>(&self, repeat: &'r Repeat) -> impl Iterator<Item = &'r JobFigures> {
        self.jobs.iter().map(|job| &repeat.fio.jobs[*job])
    }

    fn sample(&self, figure: impl Fn(&Repeat) -> f64) -> Sample {
        self.repeats.iter().map(figure).collect()
    }

    /// `None` unless every repeat has the figure.
    fn full_sample(&self, figure: impl Fn(&Repeat) -> Option<f64>) -> Option<Sample> {
        self.repeats.iter().map(figure).collect()
    }

    fn sum(&self, repeat: &Repeat, figure: impl Fn(&JobFigures) -> f64) -> f64 {
        self.figures(repeat).map(figure).sum()
    }

    fn highest(&self, way: Direction, figure: impl Fn(&Figures) -> Option<f64>) -> Option<Sample> {
        self.full_sample(|repeat| {
            self.figures(repeat).try_fold(0.0, |most, job| Some(figure(job.of(way))?.max(most)))
        })
    }

    /// `None` for a direction without I/O.
    fn row(&self, direction: Direction) -> Option<Row> {
        let all_figures = || self.repeats.iter().flat_map(|repeat| self.figures(repeat));
        all_figures().find(|job| job.of(direction).total_ios > 0)?;

        let iops = |repeat: &Repeat| self.sum(repeat, |job| job.of(direction).iops);
        let mut by_iops = self.repeats.iter().collect::<Vec<_>>();
        by_iops.sort_by(|a, b| iops(a).total_cmp(&iops(b)));
        let typical = by_iops[by_iops.len() / 2];
        let logs = typical.timelines.iter();
        let logs = logs.filter(|log| log.direction == direction && self.jobs.contains(&log.job));

        let settings = self.cell.settings.clone();
        let job = &self.cell.jobs[self.jobs[0]];
        let bandwidth = self.sample(|repeat| self.sum(repeat, |job| job.of(direction).bw_bytes));
        let cpu = self.sample(|repeat| self.sum(repeat, JobFigures::cpu_ns) / self.ios(repeat));
        Some(Row {
            condition: Condition {
                workload: settings.workload.clone(),
                job: job.name.clone(),
                direction,
                bs: Some(BlockSize::of(&job.bs)),
                numjobs: Some(job.numjobs),
                iodepth: Some(job.iodepth),
                span: settings.span,
                options: settings.options.clone(),
            },
            variant: self.variant(typical),
            settings,
            devices: self.devices().cloned().collect(),
            iops: self.sample(iops),
            bytes_per_second: bandwidth.mean(),
            mean_latency_ns: self.highest(direction, Figures::mean_latency_ns).map(|s| s.mean()),
            latency_ns: PERCENTILES.map(|p| self.highest(direction, |job| job.latency_ns(p))),
            cpu_ns_per_io: cpu.mean(),
            errors: all_figures().map(|job| job.total_err).fold(0, u64::saturating_add),
            link_load: self.link_load(direction),
            counts: self.counts(),
            mapping: self.mapping(typical),
            timeline: repeat::sum(&logs.map(|log| log.points.clone()).collect::<Vec<_>>()),
        })
    }

    fn devices(&self) -> impl Iterator<Item = &String> {
        self.jobs.iter().flat_map(|job| &self.cell.jobs[*job].devices)
    }

    fn ios(&self, repeat: &Repeat) -> f64 {
        self.sum(repeat, |job| job.ios() as f64).max(1.0)
    }

    /// What the sweep left to the job file or to `auto` is named as the engine reported it.
    fn variant(&self, repeat: &Repeat) -> Variant {
        let mut settings = self.cell.settings.clone();
        if let Some(line) = self.threads(repeat).first() {
            settings.page_size.get_or_insert(line.page_size);
            settings.policy.get_or_insert_with(|| line.policy.clone());
        }
        Variant::of(&settings)
    }

    /// One line of the engine's statistics for each of the jobs' threads.
    fn threads<'r>(&self, repeat: &'r Repeat) -> Vec<&'r EngineStatistics> {
        let ours = repeat.engine.iter().filter(|line| {
            self.figures(repeat).any(|job| job.jobname == line.job)
                && self.devices().any(|device| controller(device) == line.device)
        });
        ours.map(|line| (line.job_number, line)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    fn mapping(&self, typical: &Repeat) -> Option<MappingFigures> {
        type Figure = fn(&EngineStatistics) -> Option<f64>;
        let values = |repeat: &Repeat, figure: Figure| -> Option<Vec<f64>> {
            self.threads(repeat).into_iter().map(figure).collect()
        };
        let total = |repeat: &Repeat, figure| Some(values(repeat, figure)?.iter().sum::<f64>());
        let mean = |figure| {
            let of_threads =
                |repeat: &Repeat| Some(Sample::from_iter(values(repeat, figure)?).mean());
            Some(self.full_sample(of_threads)?.mean())
        };
        let calls_per_io = |repeat: &Repeat| {
            // The engine's own count of I/Os, since its calls take in fio's ramp_time too.
            let threads = self.threads(repeat);
            let ours =
                |line: &&EngineStatistics| threads.iter().any(|t| t.job_number == line.job_number);
            let ios = repeat.engine.iter().filter(ours).map(|line| line.ios as f64).sum::<f64>();
            Some(total(repeat, |line| Some(line.maps as f64 + line.unmaps as f64))? / ios.max(1.0))
        };
        let pinned = |repeat: &Repeat| total(repeat, |line| Some(line.peak_pinned_bytes as f64));
        let all_threads = self.repeats.iter().flat_map(|repeat| self.threads(repeat));
        let first = *self.threads(typical).first()?;
        Some(MappingFigures {
            span: first.span,
            calls_per_io: self.full_sample(calls_per_io)?.mean(),
            reuse_rate: mean(|line| Some(line.reuse_rate?.0)),
            exposure_max_ns: all_threads
                .filter_map(|line| Some(line.exposure_max_ns?.0))
                .reduce(f64::max),
            exposure_mean_ns: mean(|line| Some(line.exposure_mean_ns?.0)),
            peak_pinned_bytes: self.full_sample(pinned)?.mean(),
            startup_ns: mean(|line| Some(line.startup_ns as f64))?,
            pinned_timeline: first
                .pinned_timeline
                .iter()
                .map(|(ms, bytes)| (ms.0, bytes.0))
                .collect(),
        })
    }

    /// The fewest instructions, since a busy host only ever adds waiting, and the median events.
    fn counts(&self) -> Option<Counts> {
        let median = |figure: fn(Counts) -> Option<f64>| {
            Some(self.full_sample(|repeat| figure(repeat.counts?))?.median())
        };
        Some(Counts {
            instructions: self.full_sample(|repeat| Some(repeat.counts?.instructions))?.least(),
            doorbells: median(|counts| counts.doorbells),
            iotlb_misses: median(|counts| counts.iotlb_misses),
        })
    }

    /// An emulated link has a speed on paper only, so it has no load.
    fn link_load(&self, direction: Direction) -> Option<f64> {
        let jobs = &self.cell.jobs;
        let first = (0..=self.jobs[0]).rev().find(|job| jobs[*job].stonewall).unwrap_or(0);
        let together = (first..jobs.len()).take_while(|job| *job == first || !jobs[*job].stonewall);
        let load = |device: &String| {
            let drive = self.platform.drives.iter().find(|drive| drive.device == *device)?;
            let link = drive.link.filter(|_| drive.origin == Origin::Hardware)?;
            let of_job = |repeat: &Repeat, job: usize| {
                let figures = repeat.fio.jobs[job].of(direction);
                let devices = &jobs[job].devices;
                let here = devices.iter().filter(|other| controller(other) == controller(device));
                let iops = figures.iops * here.count() as f64 / devices.len().max(1) as f64;
                let bytes = (figures.bw_bytes / figures.iops.max(1.0)).round();
                Some(iops / link.ceiling(direction, bytes)?)
            };
            let of_repeat = |repeat: &Repeat| together.clone().map(|job| of_job(repeat, job)).sum();
            Some(self.full_sample(of_repeat)?.mean())
        };
        self.devices().filter_map(load).reduce(f64::max)
    }
}

/// A device's name without its namespace.
fn controller(device: &str) -> &str {
    device.split_once('/').map_or(device, |(address, _)| address)
}
