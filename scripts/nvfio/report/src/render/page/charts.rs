//! Which charts a run has the figures for, and what goes into each.

use std::collections::{BTreeMap, BTreeSet};

use super::axis::Axis;
use super::plot::{Kind, Plot, Point, Series};
use super::style::{Palette, Style};
use crate::analysis::labels::{BlockSize, Condition, Variant};
use crate::analysis::rows::{Latencies, Row};
use crate::format::metric::{Metric, Percentile};
use crate::format::probe::Probe;
use crate::format::run::DriveRecord;
use crate::render::effect::EffectGroup;
use crate::render::summary::{Summary, is_near_ceiling};
use crate::statistics::Estimate;
use crate::text::{self, NumberFormat};

/// A chart with more lines than this is split by mode, and then by page size.
const MOST_SERIES: usize = 11;

pub(super) struct Chart {
    /// What sets it apart from the other charts of its kind.
    pub(super) caption: String,
    pub(super) plot: Plot,
}

pub(super) struct Charts<'a> {
    summary: &'a Summary<'a>,
    palette: Palette,
}

/// A part of a condition that can run along an axis. `take` clears it and gives its value.
struct Dimension {
    title: &'static str,
    take: fn(&mut Condition) -> Option<f64>,
    format: NumberFormat,
}

fn whole(value: f64) -> String {
    format!("{value:.0}")
}

fn iops(row: &Row) -> Option<Estimate> {
    Some(row.iops.as_ref()?.estimate())
}

fn exact(x: f64, y: f64) -> Point {
    Point { x: Estimate::exact(x), y: Estimate::exact(y), label: None }
}

impl<'a> Charts<'a> {
    pub(super) fn new(summary: &'a Summary) -> Self {
        let variants = summary.rows.iter().map(|row| row.variant.clone());
        let palette = Palette::new(variants.chain(summary.run.probes.iter().map(Probe::variant)));
        Self { summary, palette }
    }

    fn series(&self, variant: &Variant, points: Vec<Point>) -> Series {
        Series { name: variant.to_string(), style: self.palette.style(variant), points }
    }

    /// The rows under each condition, once `clear` has taken a part out of it.
    fn groups(&self, clear: impl Fn(&mut Condition)) -> Vec<(String, Vec<&'a Row>)> {
        let mut by_condition = BTreeMap::<_, Vec<_>>::new();
        for row in self.summary.rows {
            let mut condition = row.condition.clone();
            clear(&mut condition);
            by_condition.entry(condition).or_default().push(row);
        }
        let by_condition: Vec<_> = by_condition.into_iter().collect();
        let mut groups = Vec::new();
        for peers in by_condition.chunk_by(|a, b| a.0.has_job_of(&b.0)) {
            // A condition stands in for those that it covers, unless its variants ran there too.
            let stands_in = |(condition, rows): &(Condition, Vec<&Row>)| {
                let covered =
                    peers.iter().filter(|it| it.0 != *condition && condition.covers(&it.0));
                let theirs =
                    BTreeSet::from_iter(covered.flat_map(|it| &it.1).map(|it| &it.variant));
                !theirs.is_empty() && rows.iter().all(|row| !theirs.contains(&row.variant))
            };
            let (stand_ins, others): (Vec<_>, Vec<_>) = peers.iter().partition(|it| stands_in(it));
            for (condition, own) in others {
                let covering = stand_ins.iter().filter(|(other, _)| other.covers(condition));
                let mut rows: Vec<_> = covering.flat_map(|it| &it.1).chain(own).copied().collect();
                rows.sort_by_key(|row| &row.variant);
                groups.push((self.summary.namer.name(condition), rows));
            }
        }
        groups
    }

    /// A chart for each group in which `points` finds something, with a series for each variant.
    fn each(
        &self,
        groups: Vec<(String, Vec<&Row>)>,
        points: impl Fn(&Row) -> Vec<Point>,
        plot: impl Fn(Vec<Series>) -> Option<Plot>,
    ) -> Vec<Chart> {
        let mut charts = Vec::new();
        for (caption, rows) in groups {
            let variants: Vec<_> = rows.chunk_by(|a, b| a.variant == b.variant).collect();
            let split = variants.len() > MOST_SERIES;
            let family = |rows: &[&Row]| {
                (
                    rows[0].variant.assign,
                    Some(rows[0].variant.mode).filter(|mode| !mode.is_kernel()),
                )
            };
            let modes = variants.chunk_by(|a, b| !split || family(a) == family(b));
            let parts = modes.flat_map(|mode| {
                let fits = mode.len() <= MOST_SERIES;
                mode.chunk_by(move |a, b| fits || a[0].variant.page_size == b[0].variant.page_size)
            });
            for part in parts {
                let series = part.iter().map(|rows| {
                    self.series(&rows[0].variant, rows.iter().flat_map(|row| points(row)).collect())
                });
                let series: Vec<_> = series.filter(|series| !series.points.is_empty()).collect();
                let plot = Some(series).filter(|series| !series.is_empty()).and_then(&plot);
                charts.extend(plot.map(|plot| Chart { caption: caption.clone(), plot }));
            }
        }
        charts
    }

    fn iops_along(&self, dimension: Dimension) -> Vec<Chart> {
        let Dimension { title, take, format } = dimension;
        let points = |row: &Row| {
            let label = is_near_ceiling(row).then(|| "!".into());
            let x = take(&mut row.condition.clone()).map(Estimate::exact);
            Vec::from_iter(x.zip(iops(row)).map(|(x, y)| Point { x, y, label }))
        };
        self.each(self.groups(|condition| _ = take(condition)), points, |series| {
            series.iter().find(|series| series.points.len() > 1)?;
            let x = Axis::doubling(title, &xs(&series), format);
            Some(Plot { kind: Kind::Lines, x, y: iops_axis(&series), series })
        })
    }

    pub(super) fn by_depth(&self) -> Vec<Chart> {
        let take = |condition: &mut Condition| condition.iodepth.take().map(f64::from);
        self.iops_along(Dimension {
            title: "Queue depth (I/Os in flight per job)",
            take,
            format: whole,
        })
    }

    pub(super) fn by_jobs(&self) -> Vec<Chart> {
        let take = |condition: &mut Condition| condition.numjobs.take().map(f64::from);
        self.iops_along(Dimension { title: "Jobs (threads)", take, format: whole })
    }

    pub(super) fn by_span(&self) -> Vec<Chart> {
        let take = |condition: &mut Condition| condition.span.take().map(|bytes| bytes as f64);
        self.iops_along(Dimension {
            title: "Span (buffer memory per job)",
            take,
            format: text::memory,
        })
    }

    pub(super) fn by_block_size(&self) -> Vec<Chart> {
        let take = |condition: &mut Condition| match condition.bs.take()? {
            BlockSize::Bytes(bytes) => Some(bytes as f64),
            BlockSize::Mixed(_) => None,
        };
        self.iops_along(Dimension { title: "Block size", take, format: text::memory })
    }

    pub(super) fn tail(&self, of: fn(&Row) -> &Latencies) -> Vec<Chart> {
        let all = self.summary.rows.iter().flat_map(|row| of(row).pooled.keys().copied());
        let percentiles = BTreeSet::from_iter(all.chain(Percentile::USUAL));
        let points = |row: &Row| {
            let point = |(place, at): (_, &_)| Some(exact(f64::from(place), of(row).at(*at)?));
            (0..).zip(&percentiles).filter_map(point).collect()
        };
        self.each(self.groups(|_| ()), points, |series| {
            let x = Axis::names(
                "Percentile",
                percentiles.iter().map(|at| format!("{}%", at.percent())),
            );
            let y = Axis::logarithmic("Latency (log scale)", &ys(&series), text::time);
            Some(Plot { kind: Kind::Lines, x, y, series })
        })
    }

    pub(super) fn over_time(&self) -> Vec<Chart> {
        let points = |row: &Row| {
            row.timeline.iter().map(|&(ms, iops)| exact(ms as f64 / 1e3, iops as f64)).collect()
        };
        self.each(self.groups(|_| ()), points, |series| {
            series.iter().find(|series| series.points.len() > 1)?;
            Some(Plot { kind: Kind::Traces, x: time_axis(&series), y: iops_axis(&series), series })
        })
    }

    /// A bar for each variant under each condition.
    fn bars(
        &self,
        title: &str,
        format: NumberFormat,
        value: impl Fn(&Row) -> Option<Estimate>,
    ) -> Vec<Chart> {
        let chart = |(caption, rows): (String, Vec<&Row>)| {
            let values = rows.into_iter().filter_map(|row| Some((&row.variant, value(row)?)));
            Some(Chart { caption, plot: self.bar_plot(title, format, values.collect())? })
        };
        self.groups(|_| ()).into_iter().filter_map(chart).collect()
    }

    fn bar_plot(
        &self,
        title: &str,
        format: NumberFormat,
        mut values: Vec<(&Variant, Estimate)>,
    ) -> Option<Plot> {
        values.first()?;
        values.reverse();
        let bar = |(place, (variant, x)): (i32, (_, Estimate))| {
            self.series(variant, vec![Point { x, y: Estimate::exact(place.into()), label: None }])
        };
        let series: Vec<_> = (0..).zip(values).map(bar).collect();
        let y = Axis::names("", series.iter().map(|series| &series.name));
        let x = Axis::linear(title, 0.0, &xs(&series), format);
        Some(Plot { kind: Kind::Bars, x, y, series })
    }

    pub(super) fn iops(&self) -> Vec<Chart> {
        self.bars("IOPS", text::count, iops)
    }

    pub(super) fn cpu(&self) -> Vec<Chart> {
        let mut charts = self.bars("CPU time per I/O", text::time, |row| {
            Some(Estimate::exact(row.cpu_ns_per_io.as_ref()?.mean()))
        });
        charts.extend(self.bars("CPU time per I/O, without polling", text::time, |row| {
            Some(Estimate::exact(row.useful_cpu_ns_per_io.as_ref()?.mean()))
        }));
        charts
    }

    /// The page's chart of effects, as one that can be saved.
    pub(super) fn effects(metric: Metric, groups: &[EffectGroup]) -> Option<Chart> {
        let bar = |(place, (name, effect)): (i32, &(String, crate::paired::Effect))| {
            let (x, y) =
                (effect.ratio.map(|ratio| 100.0 * (ratio - 1.0)), Estimate::exact(place.into()));
            Series {
                name: name.clone(),
                style: Style::PLAIN,
                points: vec![Point { x, y, label: None }],
            }
        };
        let series: Vec<_> =
            (0..).zip(groups.iter().flat_map(|it| &it.effects).rev()).map(bar).collect();
        let ends = Vec::from_iter(series.iter().map(|series| series.points[0].x.value));
        let x = Axis::linear(
            &format!("Change in {} (%)", metric.in_words().0),
            0.0,
            &ends,
            text::digits,
        );
        let y = Axis::names("", series.iter().map(|series| &series.name));
        (!series.is_empty()).then(|| Chart {
            caption: String::new(),
            plot: Plot { kind: Kind::Bars, x, y, series },
        })
    }

    pub(super) fn counted(&self, title: &str, count: impl Fn(&Row) -> Option<f64>) -> Vec<Chart> {
        self.bars(title, text::digits, |row| count(row).map(Estimate::exact))
    }

    /// The IOPS of each round that looked for a steady state.
    pub(super) fn convergence(&self) -> Vec<Chart> {
        let run = self.summary.run;
        let chart = |(rounds, drive): (&Vec<f64>, &DriveRecord)| {
            let points = (1..).zip(rounds).map(|(round, &iops)| exact(f64::from(round), iops));
            let (name, points) = ("4 KiB random writes".into(), points.collect());
            let series = vec![Series { name, style: Style::PLAIN, points }];
            let (x, y) = (Axis::linear("Round", 0.0, &xs(&series), whole), iops_axis(&series));
            Chart { caption: drive.device.clone(), plot: Plot { kind: Kind::Lines, x, y, series } }
        };
        let series =
            run.prepared.iter().flat_map(|stage| stage.rounds.iter().zip(&run.platform.drives));
        series.map(chart).collect()
    }

    /// The groups in which some job mapped at run time.
    fn policy_groups(&self) -> Vec<(String, Vec<&'a Row>)> {
        let mut groups = self.groups(|_| ());
        groups.retain(|(_, rows)| {
            rows.iter().any(|row| row.variant.policy.is_some() && row.iops.is_some())
        });
        // A chart for each mode and page size, so that the policy alone labels a point.
        let memory = |row: &Row| (row.variant.assign, row.variant.mode, row.variant.page_size);
        let mut split = Vec::new();
        for (caption, rows) in groups {
            let parts = rows.chunk_by(|a, b| memory(a) == memory(b));
            for part in parts.filter(|part| part.iter().any(|row| row.variant.policy.is_some())) {
                let plain = Variant { policy: None, sidecore: false, ..part[0].variant.clone() };
                split.push((
                    format!("{plain}, {caption}").trim_end_matches(", ").into(),
                    part.to_vec(),
                ));
            }
        }
        split
    }

    fn policy_scatter(
        &self,
        x: fn(&Row) -> Option<f64>,
        axis: fn(&mut [Series]) -> Axis,
    ) -> Vec<Chart> {
        let chart = |(caption, rows): (String, Vec<&Row>)| {
            let series = rows.into_iter().filter_map(|row| {
                let (x, label) = (Estimate::exact(x(row)?), Some(row.variant.protection()));
                Some(self.series(&row.variant, vec![Point { x, y: iops(row)?, label }]))
            });
            let mut series: Vec<_> = series.collect();
            let (x, y) = (axis(&mut series), iops_axis(&series));
            Chart { caption, plot: Plot { kind: Kind::Scatter, x, y, series } }
        };
        self.policy_groups().into_iter().map(chart).collect()
    }

    pub(super) fn against_exposure(&self) -> Vec<Chart> {
        let exposure = |row: &Row| {
            row.mapping.as_ref()?.longest_exposure_ns().or(row
                .variant
                .policy
                .is_none()
                .then_some(f64::INFINITY))
        };
        self.policy_scatter(exposure, |series| {
            let times: Vec<_> =
                xs(series).into_iter().filter(|ns| ns.is_normal()).chain([1e6]).collect();
            let title = "Longest time a finished buffer stayed open (log scale)";
            let (axis, ends) =
                Axis::logarithmic(title, &times, text::time).with_ends("none", "whole run");
            for point in series.iter_mut().flat_map(|series| &mut series.points) {
                point.x.value = point.x.value.max(ends.start).min(ends.end);
            }
            axis
        })
    }

    pub(super) fn against_pinned(&self) -> Vec<Chart> {
        self.policy_scatter(
            |row| Some(row.mapping.as_ref()?.peak_pinned_bytes.mean()),
            |series| Axis::doubling("Peak pinned memory (log scale)", &xs(series), text::memory),
        )
    }

    pub(super) fn pinned_over_time(&self) -> Vec<Chart> {
        let points = |row: &Row| {
            let timeline = row.mapping.iter().flat_map(|mapping| &mapping.pinned_timeline);
            timeline.map(|&(ms, bytes)| exact(ms / 1e3, bytes)).collect()
        };
        self.each(self.policy_groups(), points, |mut series| {
            // What never changes, as under static mapping, is logged once.
            let end = xs(&series).into_iter().fold(0.0, f64::max);
            for series in series.iter_mut().filter(|series| series.points.len() == 1) {
                series.points.push(exact(end, series.points[0].y.value));
            }
            let y = Axis::doubling("Pinned per job (log scale)", &ys(&series), text::memory);
            Some(Plot { kind: Kind::Traces, x: time_axis(&series), y, series })
        })
    }

    pub(super) fn pinned_by_host(&self) -> Vec<Chart> {
        let points = |row: &Row| {
            let timeline = row.host.iter().flat_map(|host| &host.pinned_timeline);
            timeline.map(|&(ms, bytes)| exact(ms as f64 / 1e3, bytes as f64)).collect()
        };
        self.each(self.groups(|_| ()), points, |series| {
            let y = Axis::doubling("Pinned by the host (log scale)", &ys(&series), text::memory);
            Some(Plot { kind: Kind::Traces, x: time_axis(&series), y, series })
        })
    }

    /// For each page size, the time that the IOMMU adds and any exact misses, beside the controls.
    pub(super) fn probes(&self) -> Vec<Chart> {
        let all = &self.summary.run.probes;
        let sound =
            || all.iter().filter(|probe| probe.problem.is_none() && !probe.points.is_empty());
        let mut charts = Vec::new();
        for page_size in sound().map(|probe| probe.page_size).collect::<BTreeSet<_>>() {
            let has_control =
                sound().any(|probe| probe.is_control() && probe.page_size == page_size);
            let probes =
                sound().filter(|p| p.page_size == page_size || (p.is_control() && !has_control));
            let latency = probes.clone().map(|probe| {
                let entries = probe.iotlb(all).and_then(|iotlb| iotlb.entries());
                let points = probe.curve().map(|(pages, y)| {
                    let label =
                        entries.filter(|entries| *entries == pages).map(|n| format!("{n} entries"));
                    Point { x: Estimate::exact(pages as f64), y, label }
                });
                self.series(&probe.variant(), points.collect())
            });
            let misses = probes.map(|probe| {
                let points = probe
                    .points
                    .iter()
                    .filter_map(|p| Some(exact(p.pages as f64, p.misses_per_io?)));
                self.series(&probe.variant(), points.collect())
            });
            let figures: [(_, NumberFormat, Vec<_>); 2] = [
                ("Time added to an I/O", text::time, latency.collect()),
                ("IOTLB misses per I/O", text::digits, misses.collect()),
            ];
            for (title, format, mut series) in figures {
                series.retain(|series| !series.points.is_empty());
                let x = Axis::doubling("Pages used in turn", &xs(&series), whole);
                let y = Axis::linear(title, 0.0, &ys(&series), format);
                let caption = format!("{} pages", text::memory(page_size as f64));
                let plot = (!series.is_empty()).then_some(Plot { kind: Kind::Lines, x, y, series });
                charts.extend(plot.map(|plot| Chart { caption, plot }));
            }
        }
        charts
    }
}

/// What an axis should take in. A wild interval is cut off, so that it does not flatten the rest.
fn reach(series: &[Series], along: fn(&Point) -> Estimate) -> Vec<f64> {
    let estimates = series.iter().flat_map(|series| &series.points).map(along);
    let ends = |Estimate { value, interval }| {
        let (low, high) = interval.unwrap_or((value, value));
        [low.max(value / 1.5), high.min(value * 1.5)]
    };
    estimates.flat_map(ends).collect()
}

fn xs(series: &[Series]) -> Vec<f64> {
    reach(series, |point| point.x)
}

fn ys(series: &[Series]) -> Vec<f64> {
    reach(series, |point| point.y)
}

fn iops_axis(series: &[Series]) -> Axis {
    Axis::linear("IOPS", 0.0, &ys(series), text::count)
}

fn time_axis(series: &[Series]) -> Axis {
    Axis::linear("Time (s)", 0.0, &xs(series), text::digits)
}
