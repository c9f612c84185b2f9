//! The HTML report and the Markdown summary.

mod axis;
mod charts;
pub(crate) mod download;
mod forest;
mod label;
pub(crate) mod many;
mod plot;
pub(crate) mod runs;
mod style;

use anyhow::Result;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context};
use serde::Serialize;

use self::charts::{Chart, Charts};
use self::download::{Drawing, Figure};
use self::forest::Forest;
use super::preparation;
use super::summary::{FINDINGS_KEY, Summary};
use super::table::Table;

use crate::analysis::labels::BlockSize;
use crate::analysis::rows::Row;
use crate::format::fio::Direction;
use crate::format::metric::Metric;
use crate::format::run::{DriveRecord, Origin};
use crate::text;

/// A section draws no more charts than this, to keep the file small. The tables have everything.
const MOST_CHARTS: usize = 24;

const POLICY_KEY: &str = "Exposure is how long the drive could still reach a buffer after its I/O \
    had finished. Calls are the map and unmap system calls.";

#[derive(Default, Serialize)]
pub(crate) struct PageSection {
    id: String,
    title: String,
    introduction: String,
    figures: Vec<Figure>,
    charts_left_out: usize,
    table: Table,
}

impl PageSection {
    fn titled(title: &str, introduction: &str) -> Self {
        let id = title.to_lowercase().replace([' ', '/'], "-");
        Self { id, title: title.into(), introduction: introduction.into(), ..Self::default() }
    }

    /// A page leaves such a section out.
    fn is_empty(&self) -> bool {
        self.figures.is_empty() && self.table.is_empty()
    }
}

struct Sections {
    all: Vec<PageSection>,
    origin: Origin,
}

impl Sections {
    fn add(
        &mut self,
        title: &str,
        introduction: &str,
        mut charts: Vec<Chart>,
        table: Table,
    ) -> Result<()> {
        charts.retain(|chart| chart.plot.shows_anything());
        let section = PageSection {
            charts_left_out: charts.len().saturating_sub(MOST_CHARTS),
            figures: charts
                .into_iter()
                .take(MOST_CHARTS)
                .map(|Chart { caption, plot }| {
                    Drawing::of(caption, &plot)?.into_figure(self.origin)
                })
                .collect::<Result<_>>()?,
            table,
            ..PageSection::titled(title, introduction)
        };
        if !section.is_empty() {
            self.all.push(section);
        }
        Ok(())
    }

    fn add_charts(&mut self, title: &str, introduction: &str, charts: Vec<Chart>) -> Result<()> {
        self.add(title, introduction, charts, Table::default())
    }
}

fn sections(summary: &Summary) -> Result<Vec<PageSection>> {
    let charts = Charts::new(summary);
    let mut sections = Sections { all: Vec::new(), origin: summary.run.platform.origin() };
    sections.add("Comparisons", FINDINGS_KEY, Vec::new(), summary.findings_table())?;
    sections.add("IOTLB", super::iotlb::KEY, charts.probes(), summary.iotlb_table())?;
    sections.add(
        "What mapping costs",
        super::mapping_cost::KEY,
        Vec::new(),
        summary.mapping_cost_table(),
    )?;
    sections.add(
        "What the kernel and the IOMMU counted",
        super::events::KEY,
        Vec::new(),
        summary.events_table(),
    )?;
    for comparison in &summary.comparisons {
        let table = summary.comparison_table(comparison);
        sections.add(&comparison.title(), &comparison.explanation(), Vec::new(), table)?;
    }
    let steady = "The drive is steady once five rounds in a row lie within a range of 20% of \
        their mean, and a line through them rises or falls by at most 10%.";
    sections.add_charts("Steady state", steady, charts.convergence())?;
    if summary.run.counted {
        let mut add = |title, introduction, count: &dyn Fn(&Row) -> Option<f64>| {
            sections.add_charts(title, introduction, charts.counted(title, count))
        };
        let all = "All that the guest's one CPU did: fio, the engine, the kernel, and waiting.";
        add("IOTLB misses per I/O", "", &|row| row.counts?.iotlb_misses)?;
        add("Instructions per I/O", all, &|row| Some(row.counts?.instructions))?;
        add("Map calls per I/O", "", &|row| row.calls_per_io().filter(|_| summary.has_policies()))?;
        add("Doorbell writes per I/O", "", &|row| row.counts?.doorbells)?;
    } else {
        add_timed(&mut sections, summary, &charts)?;
    }
    let latency = "± is the 95% confidence interval of the mean over the repeats. Latency runs \
        from submission to completion. Jobs on several drives are added up, with the slowest \
        drive's latency; summary.csv has each drive.";
    sections.add(
        "All figures",
        if summary.run.counted { "" } else { latency },
        Vec::new(),
        summary.full_table(),
    )?;
    Ok(sections.all)
}

fn add_timed(sections: &mut Sections, summary: &Summary, charts: &Charts) -> Result<()> {
    sections.add(
        "Inside a virtual machine",
        super::assign::EXPLANATION,
        charts.pinned_by_host(),
        summary.assign_table(),
    )?;
    let exposure = format!("{POLICY_KEY} Up is faster, and left is safer.");
    sections.add(
        "Throughput against exposure",
        &exposure,
        charts.against_exposure(),
        summary.mapping_table(),
    )?;
    let pinned = "Up is faster, and left pins less, over all of a job's threads.";
    sections.add_charts("Throughput against pinned memory", pinned, charts.against_pinned())?;
    sections.add_charts("Pinned memory over time", "", charts.pinned_over_time())?;

    let whiskers = "Whiskers are 95% confidence intervals.";
    let near = summary.rows.iter().any(super::summary::is_near_ceiling);
    let whiskers =
        format!("{whiskers}{}", if near { " ! marks a cell near the link's ceiling." } else { "" });
    let before = sections.all.len();
    sections.add_charts("IOPS by queue depth", &whiskers, charts.by_depth())?;
    sections.add_charts("IOPS by job count", &whiskers, charts.by_jobs())?;
    sections.add_charts("IOPS by block size", &whiskers, charts.by_block_size())?;
    let span = format!("Small pages fall behind once the span outgrows the IOTLB. {whiskers}");
    sections.add_charts("Page size by span", &span, charts.by_span())?;
    if sections.all.len() == before {
        sections.add_charts("IOPS", &whiskers, charts.iops())?;
    }

    let tail = "From submission to completion, mapping included. A line ends where a run had too \
        few I/Os for the next percentile.";
    sections.add_charts("Tail latency", tail, charts.tail(|row| &row.latency))?;
    let flush = "From a flush's issue to its completion. A line ends where a run had too few.";
    sections.add_charts("Flush latency", flush, charts.tail(|row| &row.flush_latency))?;
    let time = "Each line is its cell's median repeat. A write cache that fills shows here, and a stall as a drop to zero.";
    sections.add_charts("IOPS over time", time, charts.over_time())?;
    let cpu = "User and system time of fio's job threads. A polling job keeps its CPU busy however \
        slow the drive is, so a second chart leaves its polling out. Work on other CPUs, as by a sidecore or an interrupt, is not in it.";
    sections.add_charts("CPU time per I/O", cpu, charts.cpu())
}

/// What each drive's link can carry at the run's block sizes.
fn ceilings(summary: &Summary) -> Vec<(String, String)> {
    let sizes = summary.rows.iter().filter_map(|row| match row.condition.bs {
        Some(BlockSize::Bytes(bytes)) => Some((bytes, row.condition.direction)),
        _ => None,
    });
    let sizes: std::collections::BTreeSet<(u64, Direction)> = sizes.collect();
    let ceiling = |drive: &DriveRecord| {
        let link = drive.link?;
        let rates = sizes.iter().filter_map(|&(bytes, direction)| {
            let iops = text::count(link.ceiling(direction, bytes as f64)?);
            Some(format!(
                ", at most {iops} {direction}s of {} a second",
                text::memory(bytes as f64)
            ))
        });
        let mut words = format!("{} each way", text::bandwidth(link.bytes_per_second()));
        words.extend(rates);
        if link.max_payload.is_none() {
            words += &format!(", assuming {}-byte payloads", link.payload());
        }
        if drive.origin != Origin::Hardware {
            words += ". An emulated link limits nothing, so no cell is marked";
        }
        Some((format!("Link ceiling of {}", drive.device), words))
    };
    summary.run.platform.drives.iter().filter_map(ceiling).collect()
}

/// What both documents start with.
fn opening(summary: &Summary) -> Value {
    let run = summary.run;
    let recommendation = summary.recommendation();
    let subject = run.suite.clone().or_else(|| Some(run.workloads.first()?.name.clone()));
    context! {
        subject => subject.unwrap_or("IOTLB probe".into()),
        drives => summary.drives(),
        common => summary.namer.common,
        started => run.started,
        label => run.label,
        warning => run.platform.origin().warning(),
        sentences => recommendation.sentences,
        settings => recommendation.lines().join("\n"),
        answer => summary.answer(),
        preparation => preparation::in_words(run),
        caveats => summary.caveats(),
        problems => summary.problems(),
        command => text::shell(&run.command),
    }
}

pub(super) fn render(template: &str, escape: AutoEscape, values: Value) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_keep_trailing_newline(true);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(move |_| escape);
    environment.add_template("downloads.html", include_str!("downloads.html"))?;
    environment.add_template("head.html", include_str!("head.html"))?;
    environment.add_template("sections.html", include_str!("sections.html"))?;
    if escape != AutoEscape::Html {
        environment.set_formatter(|output, _, value| {
            let raw = value.to_string();
            Ok(output.write_str(&if value.is_safe() { raw } else { text::markdown(&raw) })?)
        });
    }
    Ok(environment.render_str(template, values)?)
}

pub(crate) fn html(summary: &Summary) -> Result<String> {
    let run = summary.run;
    let forest = |(metric, groups): (Metric, Vec<_>)| {
        let chart = Charts::effects(metric, &groups)
            .map(|it| Drawing::of(it.caption, &it.plot)?.into_figure(run.platform.origin()));
        Some(chart?.map(|chart| context! { metric => metric.in_words().0, is_rate => metric.sign() < 0.0, downloads => chart.downloads, ..Value::from_serialize(Forest::new(groups)) }))
    };
    let values = context! {
        forest => summary.effects().and_then(forest).transpose()?,
        sections => sections(summary)?,
        facts => [run.platform.facts(), ceilings(summary)].concat(),
        origin => run.platform.origin(),
        repeats => run.stopping.is_none().then_some(run.repeats),
        notes => run.notes,
        spreadsheet => "summary.csv",
        workloads => run.workloads,
        ..opening(summary)
    };
    render(include_str!("report.html"), AutoEscape::Html, values)
}

pub(crate) fn markdown(summary: &Summary) -> Result<String> {
    // A counted run has no times, and a study's summary keeps to its comparisons.
    let is_timed_sweep = !summary.run.counted && summary.run.study.is_none();
    let text =
        |table: Table| (!table.is_empty()).then(|| Value::from_safe_string(table.markdown()));
    let values = context! {
        table => text(summary.short_table()),
        key => summary.key(),
        findings => text(summary.findings_table()),
        findings_key => FINDINGS_KEY,
        iotlb => text(summary.iotlb_table()),
        iotlb_key => super::iotlb::KEY,
        costs => text(summary.mapping_cost_table()),
        costs_key => super::mapping_cost::KEY,
        events => text(summary.events_table()),
        events_key => super::events::KEY,
        guests => text(summary.assign_table()),
        guests_key => super::assign::EXPLANATION,
        policies => is_timed_sweep.then(|| summary.mapping_table()).and_then(text),
        policies_key => POLICY_KEY,
        facts => summary.run.platform.facts(),
        ..opening(summary)
    };
    render(include_str!("summary.md"), AutoEscape::None, values)
}
