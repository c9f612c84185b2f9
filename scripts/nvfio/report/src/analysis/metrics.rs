//! The figures that are followed from one result folder to another.

use std::collections::{BTreeMap, BTreeSet};

use super::labels::{Condition, Variant};
use super::rows::{Latencies, Row};
use super::witness::Doubt;
use crate::format::cell::Settings;
use crate::format::folder::Results;
use crate::format::latency::BUCKET_WIDTH;
use crate::format::metric::{Metric, Percentile};
use crate::statistics::Sample;
use crate::text::{self, NumberFormat};

impl Metric {
    pub(crate) fn name(self) -> String {
        match self {
            Self::Latency(percentile) => format!("{percentile} {}", self.description().0),
            _ => self.description().0.into(),
        }
    }

    pub(crate) fn format(self) -> NumberFormat {
        self.description().1
    }

    fn description(self) -> (&'static str, NumberFormat) {
        match self {
            Self::Iops => ("IOPS", text::count),
            Self::Bandwidth => ("bandwidth", text::bandwidth),
            Self::MeanLatency => ("mean latency", text::time),
            Self::Latency(_) => ("latency", text::time),
            Self::Cpu => ("useful CPU per I/O", text::time),
            Self::TotalCpu => ("CPU per I/O", text::time),
            Self::FlushLatency => ("mean flush latency", text::time),
            Self::FlushTailLatency => ("p99 flush latency", text::time),
            Self::Instructions => ("instructions per I/O", |count| format!("{count:.0}")),
            Self::Doorbells => ("doorbells per I/O", |count| format!("{count:.3}")),
            Self::IotlbMisses => ("IOTLB misses per I/O", |count| format!("{count:.3}")),
            Self::PinnedMemory => ("pinned memory", text::memory),
            Self::HostPinnedMemory => ("memory pinned by the host", text::memory),
            Self::MeanExposure => ("mean exposure", text::exposure),
            Self::LongestExposure => ("longest exposure", text::exposure),
            Self::Errors => ("I/O errors a repeat", |count| text::trimmed(&text::count(count))),
        }
    }

    /// 1 where a rise is a loss, and -1 where a fall is.
    pub fn sign(self) -> f64 {
        if self <= Self::Bandwidth { -1.0 } else { 1.0 }
    }

    /// A smaller change does not count. Doorbells and misses may be all but zero, and with shadow
    /// doorbells their number moves by a few hundredths with the drive's timing.
    pub(crate) fn least_change(self) -> f64 {
        if matches!(self, Self::Doorbells | Self::IotlbMisses) { 0.05 } else { 0.0 }
    }

    /// How many times worse every repeat must be to lie beyond any noise that such a figure has:
    /// than the base's median, or else than the base's repeat of the same rank.
    pub(crate) fn large_losses(self) -> (f64, f64) {
        match self {
            Self::Iops | Self::Bandwidth => (4.0 / 3.0, 1.5),
            // One late wake-up of a thread sets it.
            Self::LongestExposure => (10.0, 10.0),
            Self::Latency(at) if at > Percentile::P99 => (10.0, 10.0),
            _ => (2.0, 2.5),
        }
    }

    /// The default threshold of a latency or an exposure time. Between unchanged sweeps, a tail
    /// moves several times as far as a rate, and one late wake-up of a thread sets the longest.
    pub(crate) fn latency_threshold(self) -> Option<f64> {
        match self {
            Self::Latency(at) if at > Percentile::P99 => Some(4.0),
            Self::Latency(at) if at > Percentile::P90 => Some(0.5),
            Self::FlushTailLatency => Some(0.5),
            Self::Latency(_) | Self::MeanLatency | Self::FlushLatency | Self::MeanExposure => {
                Some(0.25)
            }
            Self::LongestExposure => Some(9.0),
            _ => None,
        }
    }

    /// Some move so far between unchanged runs that a threshold which suits IOPS would fail them.
    /// They keep this one, unless they are asked for by name.
    pub(crate) fn least_threshold(self) -> Option<f64> {
        match self {
            Self::Cpu | Self::TotalCpu => Some(0.5),
            Self::Latency(at) if at > Percentile::P99 => self.latency_threshold(),
            _ => None,
        }
    }

    /// Whether it covers all directions of a job.
    fn is_of_whole_job(self) -> bool {
        matches!(
            self,
            Self::Cpu
                | Self::TotalCpu
                | Self::PinnedMemory
                | Self::HostPinnedMemory
                | Self::MeanExposure
                | Self::LongestExposure
                | Self::Errors
        )
    }
}

/// What a folder has of one figure.
#[derive(Clone, Debug)]
pub(crate) enum Reading {
    Sampled(Sample),
    /// It has no noise to allow for.
    Exact(f64),
    /// It failed a check, or the run was too short to time.
    Withheld,
}

/// What a figure is about. Drives are no part of it, so that a drive may move to another slot.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Subject {
    pub(crate) condition: Condition,
    pub(crate) settings: Settings,
}

/// The figures of one job in one direction and cell.
pub(crate) struct Readings {
    pub(crate) variant: Variant,
    pub(crate) repeats: usize,
    pub(crate) by_metric: BTreeMap<Metric, Reading>,
}

impl Results {
    /// Of the cells that were neither skipped nor failed.
    pub(crate) fn readings(&self) -> BTreeMap<Subject, Readings> {
        let given_up = self.run.cells.iter().filter(|cell| cell.problem.is_some());
        let given_up: BTreeSet<_> = given_up.map(|cell| &cell.settings).collect();
        let mut jobs = BTreeSet::new();
        let of_row = |row: Row| {
            let is_first_of_job = jobs.insert((row.settings.clone(), row.condition.job.clone()));
            let mut by_metric = if self.run.counted {
                counted(&row)
            } else {
                timed(&row, self.run.metrics.is_empty())
            };
            let errors = row.remarks.errors as f64 / row.repeats as f64;
            by_metric.insert(Metric::Errors, Reading::Exact(errors));
            by_metric.retain(|metric, _| is_first_of_job || !metric.is_of_whole_job());
            let Row { condition, settings, variant, repeats, .. } = row;
            (Subject { condition, settings }, Readings { variant, repeats, by_metric })
        };
        let rows = self.totals().into_iter();
        rows.filter(|row| !given_up.contains(&row.settings)).map(of_row).collect()
    }
}

/// Unless it takes all, only the metrics that `--metric` chose.
fn timed(row: &Row, takes_all: bool) -> BTreeMap<Metric, Reading> {
    let at = |of: &Latencies, at| Some(of.by_repeat.get(&at)?.clone().in_steps_of(BUCKET_WIDTH));
    let nothing = || row.remarks.is_idle.then(|| std::iter::repeat_n(0.0, row.repeats).collect());
    let [useful, total] = [&row.useful_cpu_ns_per_io, &row.cpu_ns_per_io];
    let has_polled = useful.as_ref().map(Sample::mean) != total.as_ref().map(Sample::mean);
    let of_job = |metric| {
        let sample = match metric {
            Metric::Iops => row.iops.clone().or_else(nothing),
            Metric::Bandwidth => row.bytes_per_second.clone().or_else(nothing),
            Metric::MeanLatency => row.latency.mean.clone(),
            Metric::Latency(percentile) => at(&row.latency, percentile),
            Metric::Cpu => useful.clone().filter(|_| has_polled),
            _ => total.clone(),
        };
        let is_withheld = metric <= Metric::Bandwidth || is_doubted(row) && metric <= Metric::TAIL;
        Some((metric, sample.map(Reading::Sampled).or(is_withheld.then_some(Reading::Withheld))?))
    };
    // A job that limits its own rate is worse off, too, once it cannot reach that rate.
    let judged =
        row.judged.iter().map(|(metric, _)| *metric).chain(takes_all.then_some(Metric::Iops));
    let total_cpu = row.measurements(Metric::Cpu).map(|_| Metric::TotalCpu);
    let mut readings: BTreeMap<_, _> = judged.chain(total_cpu).filter_map(of_job).collect();
    let sampled = |sample: &Sample| Reading::Sampled(sample.clone());
    let mapping = row.mapping.as_ref();
    let others = present([
        (Metric::FlushLatency, row.flush_latency.mean.as_ref().map(sampled)),
        (Metric::FlushTailLatency, at(&row.flush_latency, Percentile::P99).map(Reading::Sampled)),
        (Metric::PinnedMemory, mapping.map(|it| sampled(&it.peak_pinned_bytes))),
        (Metric::HostPinnedMemory, row.host.as_ref().map(|it| sampled(&it.peak_pinned_bytes))),
        (Metric::MeanExposure, mean_exposure(row, sampled)),
        (Metric::LongestExposure, mapping.and_then(|it| it.exposure_max_ns.as_ref()).map(sampled)),
    ]);
    readings.extend(others.into_iter().filter(|_| takes_all));
    readings
}

/// Waiting for a busy host only ever adds to a count, so the best repeat is the truest.
fn counted(row: &Row) -> BTreeMap<Metric, Reading> {
    let best = |sample: &Sample| Reading::Exact(sample.least());
    let counts = row.counts.filter(|_| !is_doubted(row));
    let instructions = counts.map_or(Reading::Withheld, |it| Reading::Exact(it.instructions));
    present([
        (Metric::Instructions, Some(instructions)),
        (Metric::Doorbells, counts.and_then(|it| it.doorbells).map(Reading::Exact)),
        (Metric::IotlbMisses, counts.and_then(|it| it.iotlb_misses).map(Reading::Exact)),
        (Metric::PinnedMemory, row.mapping.as_ref().map(|it| best(&it.peak_pinned_bytes))),
        (Metric::MeanExposure, mean_exposure(row, best)),
    ])
}

/// Whether fio's figures failed a check. In a run that is only too short, all but the rate stand.
fn is_doubted(row: &Row) -> bool {
    row.remarks.doubt.is_some_and(|doubt| doubt != Doubt::TooShort)
}

/// Under `static` it has no end.
fn mean_exposure(row: &Row, read: impl Fn(&Sample) -> Reading) -> Option<Reading> {
    let endless = row.variant.policy.is_none().then_some(Reading::Exact(f64::INFINITY));
    row.mapping.as_ref()?.exposure_mean_ns.as_ref().map(read).or(endless)
}

fn present<const N: usize>(all: [(Metric, Option<Reading>); N]) -> BTreeMap<Metric, Reading> {
    all.into_iter().filter_map(|(metric, reading)| Some((metric, reading?))).collect()
}
