//! A job's figures in one direction and cell, gathered over the repeats.

use std::collections::BTreeMap;

use super::host::HostFigures;
use super::labels::{BlockSize, Condition, Variant};
use super::mapping::{MappingFigures, threads};
use super::measurements::CellJobs;
use super::remarks::{Remarks, succession};
use super::witness::{Doubt, JobRun, Rate};
use crate::format::cell::{Cell, EventCounts, JobRecord, Settings};
use crate::format::fio::{Direction, JobFigures};
use crate::format::folder::Results;
use crate::format::latency::Latency;
use crate::format::metric::{Metric, Percentile};
use crate::format::repeat::Counts;
use crate::format::run::Origin;
use crate::format::timeline;
use crate::paired::Measurements;
use crate::statistics::{Estimate, Sample};

/// A figure is `None` where it was not measured, or where `remarks` say why it is withheld.
pub(crate) struct Row {
    pub(crate) settings: Settings,
    pub(crate) condition: Condition,
    pub(crate) variant: Variant,
    pub(crate) devices: Vec<String>,
    pub(crate) repeats: usize,
    pub(crate) iops: Option<Sample>,
    /// What the job is judged by, the main metric first.
    pub(crate) judged: Vec<(Metric, Measurements)>,
    pub(crate) bytes_per_second: Option<Sample>,
    pub(crate) latency: Latencies,
    /// Of the job's flushes, on the row of its writes.
    pub(crate) flush_latency: Latencies,
    /// Over all of the job's directions: with its polling, and without.
    pub(crate) cpu_ns_per_io: Option<Sample>,
    pub(crate) useful_cpu_ns_per_io: Option<Sample>,
    /// The share of its ceiling that the busiest link carried, with the jobs beside this one.
    pub(crate) link_load: Option<f64>,
    pub(crate) counts: Option<Counts>,
    pub(crate) events: EventCounts,
    pub(crate) mapping: Option<MappingFigures>,
    pub(crate) host: Option<HostFigures>,
    /// Milliseconds and IOPS, of the repeat with the median IOPS.
    pub(crate) timeline: Vec<(u64, u64)>,
    pub(crate) remarks: Remarks,
}

impl Row {
    pub(crate) fn mean_iops(&self) -> Option<f64> {
        self.iops.as_ref().map(Sample::mean)
    }

    /// Map and unmap calls: the engine's by its own count, and the kernel's by its tracepoints.
    pub(crate) fn calls_per_io(&self) -> Option<f64> {
        let traced = || Some(self.events.maps? + self.events.unmaps?);
        self.mapping.as_ref().map(|mapping| mapping.calls_per_io).or_else(traced)
    }

    pub(crate) fn measurements(&self, metric: Metric) -> Option<&Measurements> {
        self.judged.iter().find(|(other, _)| *other == metric).map(|(_, measured)| measured)
    }

    pub(crate) fn main_metric(&self) -> Metric {
        self.judged[0].0
    }

    /// How far the confidence interval of the IOPS reaches, as a share of them.
    pub(crate) fn margin(&self) -> Option<f64> {
        let Estimate { value, interval } = self.iops.as_ref()?.estimate();
        interval.map(|(_, high)| high / value - 1.0)
    }
}

/// Over the repeats, and of the slowest drive where drives reported apart.
#[derive(Default)]
pub(crate) struct Latencies {
    pub(crate) mean: Option<Sample>,
    /// The usual ones and those that are judged, each of all the repeats' I/Os together.
    pub(crate) pooled: BTreeMap<Percentile, f64>,
    /// The same in each repeat, where each had enough I/Os.
    pub(crate) by_repeat: BTreeMap<Percentile, Sample>,
}

impl Latencies {
    pub(crate) fn mean_ns(&self) -> Option<f64> {
        self.mean.as_ref().map(Sample::mean)
    }

    pub(crate) fn at(&self, percentile: Percentile) -> Option<f64> {
        self.pooled.get(&percentile).copied()
    }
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
            for jobs in groups(cell).iter().filter(|jobs| cell.jobs[jobs[0]].load.is_none()) {
                let runs = |repeat| {
                    jobs.iter()
                        .map(|&index| JobRun { job: &cell.jobs[index], index, repeat })
                        .collect()
                };
                let repeats = repeats.iter().map(runs).collect();
                rows.extend(CellJobs { run: &self.run, cell, repeats }.rows());
            }
        }
        rows.sort_by(|a, b| (&a.condition, &a.variant).cmp(&(&b.condition, &b.variant)));
        rows
    }
}

impl<'a> CellJobs<'a> {
    /// `None` unless every repeat has the figure.
    fn sample(&self, figure: impl Fn(&[JobRun<'a>]) -> Option<f64>) -> Option<Sample> {
        self.repeats.iter().map(|runs| figure(runs)).collect()
    }

    /// A row for each direction with I/O. Jobs that did none get one too, so that they are seen.
    fn rows(&self) -> Vec<Row> {
        let Some(first) = self.runs().next() else { return Vec::new() };
        let has_io = |way: &Direction| self.runs().any(|run| run.figures().of(*way).total_ios > 0);
        let mut directions: Vec<_> = Direction::ALL.into_iter().filter(has_io).collect();
        if directions.is_empty() {
            directions
                .extend(Direction::ALL.into_iter().find(|way| first.figures().asks_for(*way)));
        }
        directions.into_iter().map(|direction| self.row(first.job, direction)).collect()
    }

    fn row(&self, job: &JobRecord, direction: Direction) -> Row {
        let remarks = Remarks::on(self.cell, &self.repeats, direction);
        let has_rates = remarks.doubt.is_none() && !remarks.is_idle;
        let total = |runs: &[JobRun], figure: fn(Rate) -> f64| -> Option<f64> {
            runs.iter().map(|run| run.rate(direction).ok().filter(|_| has_rates).map(figure)).sum()
        };
        let rates = self.runs().filter_map(|run| run.rate(direction).ok());
        let resolution = rates.map(|rate| rate.resolution).fold(0.0, f64::max);
        let iops = self.sample(|runs| total(runs, |rate| rate.iops));
        let is_sound = |metric| {
            has_rates || remarks.doubt == Some(Doubt::TooShort) && metric > Metric::Bandwidth
        };
        let judge = |metric| {
            (
                metric,
                if is_sound(metric) {
                    self.measure(metric, &[direction])
                } else {
                    Measurements::default()
                },
            )
        };
        let judged = self.judged().into_iter().map(judge).collect();
        let bandwidth = self.sample(|runs| total(runs, |rate| rate.bytes_per_second));
        let cpu = |metric| {
            self.sample(|runs| Some(self.measure_once(runs, metric, &[direction])?.0))
                .filter(|_| has_rates)
        };
        let mut by_iops: Vec<_> = self.repeats.iter().collect();
        let rank = |runs: &[JobRun]| total(runs, |rate| rate.iops).unwrap_or(0.0);
        by_iops.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        let typical = by_iops[by_iops.len() / 2];
        let has_timeline = has_rates && !remarks.has_unsound_timeline;
        // A short run's latencies are sound. Any other doubt falls on them too.
        let has_latency = matches!(remarks.doubt, None | Some(Doubt::TooShort));
        let has_flushes = has_latency && direction == Direction::Write && self.asks_for_flushes();
        let settings = self.cell.settings.clone();
        Row {
            condition: Condition {
                workload: settings.workload.clone(),
                job: job.name.clone(),
                direction,
                bs: Some(self.block_size(job, direction)),
                numjobs: Some(job.numjobs),
                iodepth: Some(job.iodepth),
                depth_is_limit: self.runs().any(|run| run.figures().is_on("latency_target")),
                span: settings.span,
                options: settings.options.clone(),
            },
            variant: self.variant(typical),
            settings,
            devices: typical.iter().flat_map(|run| &run.job.devices).cloned().collect(),
            repeats: self.repeats.len(),
            iops: iops.map(|iops| iops.in_steps_of(resolution)),
            judged,
            bytes_per_second: bandwidth.map(|it| it.in_steps_of(resolution)),
            latency: self.latencies(|job| has_latency.then_some(&job.of(direction).lat_ns)),
            flush_latency: self.latencies(|job| has_flushes.then_some(job.flush_latency())),
            cpu_ns_per_io: cpu(Metric::TotalCpu),
            useful_cpu_ns_per_io: cpu(Metric::Cpu),
            link_load: self.link_load(typical, direction).filter(|_| has_rates),
            counts: self.counts(),
            events: self.cell.events.unwrap_or_default(),
            mapping: MappingFigures::of(&self.repeats, typical),
            host: HostFigures::of(&self.repeats, typical),
            timeline: if has_timeline { timeline_of(typical, direction) } else { Vec::new() },
            remarks,
        }
    }

    /// fio also flushes once before it verifies, which is no part of the workload.
    fn asks_for_flushes(&self) -> bool {
        let options = ["fsync", "fdatasync", "end_fsync", "fsync_on_close", "read_iolog"];
        self.runs().any(|run| options.iter().any(|name| run.figures().is_on(name)))
    }

    fn latencies(&self, of: impl Fn(&JobFigures) -> Option<&Latency>) -> Latencies {
        let highest = |figure: &dyn Fn(&Latency) -> Option<f64>| {
            self.sample(|runs| {
                runs.iter().try_fold(0.0, |most, run| Some(figure(of(run.figures())?)?.max(most)))
            })
        };
        // Each job's I/Os over all repeats. Runs before version 3 have no histograms to add up.
        let pooled = |job: usize| {
            self.repeats.iter().try_fold(Latency::default(), |mut all, runs| {
                all.take_in(of(runs[job].figures()).filter(|it| it.has_histogram())?);
                Some(all)
            })
        };
        let pooled: Option<Vec<_>> = (0..self.repeats[0].len()).map(pooled).collect();
        let mut latencies = Latencies { mean: highest(&Latency::mean_ns), ..Latencies::default() };
        let judged = self.judged().into_iter();
        let judged =
            judged.filter_map(|it| if let Metric::Latency(at) = it { Some(at) } else { None });
        for at in judged.chain(Percentile::USUAL) {
            let sample = highest(&|latency| latency.percentile_ns(at));
            let value = match &pooled {
                Some(jobs) => {
                    jobs.iter().try_fold(0.0, |most, it| Some(it.percentile_ns(at)?.max(most)))
                }
                None => sample.as_ref().map(Sample::mean),
            };
            latencies.pooled.extend(value.map(|value| (at, value)));
            latencies.by_repeat.extend(sample.map(|sample| (at, sample)));
        }
        latencies
    }

    /// The job's label, unless the bytes that were moved belie it.
    fn block_size(&self, job: &JobRecord, direction: Direction) -> BlockSize {
        let labels = job.bs_by_direction.as_ref();
        let label = BlockSize::of(labels.map_or(&job.bs, |labels| &labels[direction as usize]));
        let BlockSize::Bytes(size) = label else { return label };
        let (mut ios, mut bytes, mut unfinished) = (0.0, 0.0, 0.0);
        for run in self.runs().filter(|run| run.figures().of(direction).io_bytes.is_some()) {
            let figures = run.figures();
            ios += figures.of(direction).total_ios as f64;
            bytes += figures.of(direction).bytes();
            // fio counts an I/O when it starts and its bytes when it succeeds.
            let in_flight =
                if run.was_reset() { f64::from(job.iodepth) * f64::from(job.numjobs) } else { 0.0 };
            unfinished += in_flight + figures.total_err as f64;
        }
        if (bytes / size as f64 - ios).abs() > unfinished && ios > 0.0 {
            return BlockSize::Mixed(format!("{:.0} on average", bytes / ios));
        }
        label
    }

    /// What the sweep left to the job file or to `auto` is named as the engine reported it.
    fn variant(&self, runs: &[JobRun]) -> Variant {
        let mut settings = self.cell.settings.clone();
        if let Some(line) = threads(runs).first() {
            settings.page_size.get_or_insert(line.page_size);
            settings.policy.get_or_insert_with(|| line.policy.clone());
        }
        Variant::of(&settings)
    }

    /// The fewest instructions, since a busy host only ever adds waiting, and the median events.
    fn counts(&self) -> Option<Counts> {
        let sample =
            |figure: fn(Counts) -> Option<f64>| self.sample(|runs| figure(runs[0].repeat.counts?));
        Some(Counts {
            instructions: sample(|counts| Some(counts.instructions))?.least(),
            doorbells: sample(|counts| counts.doorbells).map(|sample| sample.median()),
            iotlb_misses: sample(|counts| counts.iotlb_misses).map(|sample| sample.median()),
        })
    }

    /// An emulated link has a speed on paper only, so it has no load.
    fn link_load(&self, ours: &[JobRun], direction: Direction) -> Option<f64> {
        let order = succession(self.cell, ours[0].repeat);
        let together = (0..self.cell.jobs.len()).filter(|&job| order.overlap(job, ours[0].index));
        let load = |device: &String| {
            let drive = self.run.platform.drives.iter().find(|drive| drive.device == *device)?;
            let link = drive.link.filter(|_| drive.origin == Origin::Hardware)?;
            let of_job = |run: JobRun| {
                let devices = &run.job.devices;
                let here = devices.iter().filter(|other| controller(other) == controller(device));
                let share = here.count() as f64 / devices.len().max(1) as f64;
                let rate = if share > 0.0 { run.rate(direction).ok()? } else { Rate::default() };
                let bytes = (rate.bytes_per_second / rate.iops.max(1.0)).round();
                Some(rate.iops * share / link.ceiling(direction, bytes)?)
            };
            let of_repeat = |runs: &[JobRun]| {
                let run =
                    |index| JobRun { job: &self.cell.jobs[index], index, repeat: runs[0].repeat };
                together.clone().map(run).map(of_job).sum()
            };
            Some(self.sample(of_repeat)?.mean())
        };
        ours.iter().flat_map(|run| &run.job.devices).filter_map(load).reduce(f64::max)
    }
}

fn timeline_of(runs: &[JobRun], direction: Direction) -> Vec<(u64, u64)> {
    let timelines = runs[0].repeat.timelines.iter().filter(|line| line.direction == direction);
    let ours = timelines.filter(|line| runs.iter().any(|run| run.index == line.job));
    timeline::sum(&ours.map(|line| line.points.clone()).collect::<Vec<_>>())
}

/// A device's name without its namespace.
fn controller(device: &str) -> &str {
    device.split_once('/').map_or(device, |(address, _)| address)
}
