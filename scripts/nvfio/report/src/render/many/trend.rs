//! `nvfio trend`: each figure over many runs, and where it changed.

use std::collections::BTreeMap;
use std::iter::repeat;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;

use super::folders::{self, caption, change_in_words, first_few};
use crate::analysis::changes::{Course, LEAST_RUNS, Movement, MovementKind, RunValue};
use crate::analysis::collection::{Collection, FigureSeries, Key};
use crate::analysis::labels::{BlockSize, Namer, describe_cell};
use crate::analysis::verdict::{Rules, Verdict};
use crate::format::folder::Results;
use crate::format::metric::Metric;
use crate::format::outputs::{OutputFile, write_outputs};
use crate::format::run::Origin;
use crate::render::page::PageSection;
use crate::render::page::download::Drawing;
use crate::render::page::many::Page;
use crate::render::page::runs::RunChart;
use crate::render::printout::Printout;
use crate::render::table::Table;
use crate::text;

const DEFAULT_THRESHOLD: f64 = 0.02;
const PAGE: &str = "trend.html";
const SPREADSHEET: &str = "trend.csv";

/// What `nvfio trend` finds, for people and for programs.
pub struct TrendReport {
    pub printout: Printout,
    pub json: String,
    /// The latest lasting change of some figure was for the worse.
    pub is_worse: bool,
}

/// Writes the history of the result folders into `out`. `threshold` is a fraction.
pub fn trend(
    paths: &[PathBuf],
    out: &Path,
    metrics: &[Metric],
    threshold: Option<f64>,
) -> Result<TrendReport> {
    let mut collection = Collection::default();
    for (name, path) in folders::named(paths) {
        let mut results = Results::open(path)?;
        results.run.choose(metrics)?;
        collection.add(name, &results)?;
    }
    ensure!(
        !collection.series.is_empty(),
        "no folder has a finished cell with a figure to follow: name those of sweeps"
    );
    collection.sort_by_start();
    let trend =
        Trend::new(&collection, threshold.unwrap_or(DEFAULT_THRESHOLD), !metrics.is_empty());
    folders::create_output(out)?;
    let files = [
        (OutputFile::TREND_REPORT, trend.page()?.html()?),
        (OutputFile::TREND_ROWS, trend.spreadsheet()?),
    ];
    write_outputs(out, &files)?;
    let printout = Printout::default()
        .lines(folders::warnings(&collection))
        .table(trend.table())
        .lines(trend.answer())
        .lines(trend.caveats())
        .lines([format!("Report: {}", out.join(PAGE).display())]);
    Ok(TrendReport { printout, json: trend.json()?, is_worse: trend.is_worse() })
}

struct FigureHistory<'a> {
    key: &'a Key,
    series: &'a FigureSeries,
    /// `None` where there are too few runs.
    course: Option<Course>,
}

impl FigureHistory<'_> {
    fn findings(&self) -> &[Movement] {
        self.course.as_ref().map_or(&[], |course| &course.findings)
    }

    fn is_worse(&self, finding: &Movement) -> bool {
        (finding.to.1 - finding.from.1) * self.key.0.sign() > 0.0
    }
}

struct Trend<'a> {
    collection: &'a Collection,
    namer: Namer,
    threshold: f64,
    figures: Vec<FigureHistory<'a>>,
}

fn places(series: &FigureSeries) -> Vec<RunValue> {
    series.points.iter().map(|point| (point.member, point.value)).collect()
}

impl<'a> Trend<'a> {
    fn new(collection: &'a Collection, threshold: f64, are_chosen: bool) -> Self {
        let figures = collection.series.values().filter(|series| series.varies()).count();
        let rules = |metric: Metric| {
            let least = metric.least_threshold().filter(|_| !are_chosen);
            Rules { threshold: least.map_or(threshold, |least| least.max(threshold)), figures }
        };
        let figure = |(key, series): (&'a Key, _)| FigureHistory {
            key,
            series,
            course: Course::of(&places(series), key.0, &rules(key.0)),
        };
        let figures = collection.series.iter().map(figure).collect();
        Self { collection, namer: collection.namer(), threshold, figures }
    }

    /// The newest first.
    fn findings(&self) -> Vec<(&FigureHistory<'a>, &Movement)> {
        let figures = self.figures.iter();
        let mut all: Vec<_> =
            figures.flat_map(|figure| repeat(figure).zip(figure.findings())).collect();
        all.sort_by_key(|(_, finding)| std::cmp::Reverse(finding.to.0));
        all
    }

    fn run_in_words(&self, run: usize) -> String {
        format!("run {} ({})", run + 1, self.collection.members[run].name)
    }

    fn when(&self, finding: &Movement) -> String {
        match finding.kind {
            MovementKind::Drift => format!(
                "from {} to {}",
                self.run_in_words(finding.from.0),
                self.run_in_words(finding.to.0)
            ),
            MovementKind::Step | MovementKind::LatestRun => {
                format!("at {}", self.run_in_words(finding.to.0))
            }
        }
    }

    /// What is otherwise on the platform in the run `to`.
    fn platform_changes(&self, from: usize, to: usize) -> Vec<String> {
        let [from, to] = [from, to].map(|run| &self.collection.members[run]);
        let in_words = |[name, was, is]: [&str; 3]| format!("{name}: was {was}, is {is}");
        to.differences_from(from).into_iter().map(in_words).collect()
    }

    /// The same, and the label.
    fn circumstances(&self, finding: &Movement) -> String {
        let (from, to) = (finding.from.0, finding.to.0);
        let [was, is] = [from, to].map(|run| self.collection.members[run].label.as_deref());
        let label = (was != is)
            .then(|| format!("Label: was {}, is {}", was.unwrap_or("none"), is.unwrap_or("none")));
        Vec::from_iter(self.platform_changes(from, to).into_iter().chain(label)).join("; ")
    }

    fn table(&self) -> Table {
        let each_run = |Movement { kind, from, to }: &Movement| {
            let ratio = (to.1 / from.1).powf(((to.0 - from.0) as f64).recip());
            (*kind == MovementKind::Drift && ratio.is_finite()).then(|| text::change(ratio))
        };
        Table::of(&self.findings())
            .label("found", |(figure, it)| {
                let way = if figure.is_worse(it) { "worse" } else { "better" };
                format!("{}, {way}", kind_in_words(it.kind))
            })
            .label("figure", |(figure, _)| figure.key.0.name())
            .label("cell", |(figure, _)| caption(&self.namer, figure.key, figure.series))
            .figure("change", |(figure, it)| {
                Some(change_in_words(figure.key.0.format(), it.from.1, it.to.1))
            })
            .figure("a run", |(_, finding)| each_run(finding))
            .label("when", |(_, finding)| self.when(finding))
            .label("what else changed", |(_, finding)| self.circumstances(finding))
            .build()
    }

    fn answer(&self) -> Vec<String> {
        let runs = text::plural(self.collection.members.len(), "run");
        let searched = self.figures.iter().filter(|figure| figure.course.is_some()).count();
        if searched == 0 {
            return vec![format!(
                "Could not tell: it takes {LEAST_RUNS} runs of a cell to tell a change from noise. \
                 For fewer, use nvfio compare."
            )];
        }
        let findings = self.findings();
        let of_kind = |kind| findings.iter().filter(move |(_, finding)| finding.kind == kind);
        let (figures, limit) = (text::plural(searched, "figure"), text::percent(self.threshold));
        let mut answer = Vec::new();
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for (figure, finding) in of_kind(MovementKind::Step) {
            steps.entry(finding.to.0).or_default().push(figure.is_worse(finding));
        }
        if !steps.is_empty() {
            let at = |(&run, ways): (&usize, &Vec<bool>)| {
                format!("at {}, where {}", self.run_in_words(run), tally(ways.iter().copied()))
            };
            answer.push(format!("There is a step {}.", first_few(steps.iter().rev().map(at))));
        }
        let ways = |kind| tally(of_kind(kind).map(|(figure, it)| figure.is_worse(it)));
        if of_kind(MovementKind::Drift).next().is_some() {
            answer.push(format!("There is a drift, in which {}.", ways(MovementKind::Drift)));
        }
        if answer.is_empty() {
            answer.push(format!(
                "In {figures} over {runs}, no lasting change of more than {limit} stands out from the noise."
            ));
        }
        if of_kind(MovementKind::LatestRun).next().is_some() {
            answer.push(format!(
                "In the latest run, {}. It takes three runs to tell a lasting change from a wild run.",
                ways(MovementKind::LatestRun)
            ));
        }
        answer
    }

    fn is_worse(&self) -> bool {
        self.figures.iter().any(|figure| {
            let mut lasting =
                figure.findings().iter().filter(|it| it.kind != MovementKind::LatestRun);
            lasting.next_back().is_some_and(|latest| figure.is_worse(latest))
        })
    }

    /// Later releases only add fields.
    fn json(&self) -> Result<String> {
        let members = &self.collection.members;
        let run = |(run, value): RunValue| json!({"run": run + 1, "folder": members[run].name, "value": value});
        let change = |(figure, it): (&FigureHistory, &Movement)| {
            let (metric, subject) = figure.key;
            json!({
                "cell": subject.settings, "job": subject.condition.job,
                "direction": subject.condition.direction, "figure": metric.column(), "metric": metric,
                "kind": kind_in_words(it.kind), "worse": figure.is_worse(it),
                "from": run(it.from), "to": run(it.to), "ratio": it.to.1 / it.from.1,
                "what_else_changed": self.circumstances(it),
            })
        };
        let is_searched = self.figures.iter().any(|figure| figure.course.is_some());
        let verdict = match (self.is_worse(), is_searched) {
            (true, _) => Verdict::Worse,
            (false, true) => Verdict::NotWorse,
            (false, false) => Verdict::Undecided,
        };
        let runs = members
            .iter()
            .map(|it| json!({"folder": it.name, "started": it.started, "label": it.label}));
        Ok(serde_json::to_string_pretty(&json!({
            "verdict": verdict,
            "conclusion": self.answer().join(" "),
            "threshold": self.threshold,
            "emulated": members.iter().any(|member| member.origin != Origin::Hardware),
            "runs": Vec::from_iter(runs),
            "changes": Vec::from_iter(self.findings().into_iter().map(change)),
            "warnings": ([folders::warnings(self.collection), self.caveats()].concat()),
        }))?)
    }

    fn caveats(&self) -> Vec<String> {
        let short = self.figures.iter().filter(|figure| figure.course.is_none()).count();
        let short = (1..self.figures.len()).contains(&short).then(|| {
            format!(
                "With fewer than {LEAST_RUNS} runs, {} could not be searched.",
                text::plural(short, "figure")
            )
        });
        short.into_iter().chain(folders::troubles(self.collection.members.iter().rev())).collect()
    }

    fn page(&self) -> Result<Page> {
        let members = &self.collection.members;
        let since_last = |run: usize| self.platform_changes(run.saturating_sub(1), run).join("; ");
        let marks = (0..members.len()).map(|run| (run, since_last(run)));
        let marks: Vec<_> = marks.filter(|(_, changes)| !changes.is_empty()).collect();

        let mut sections = vec![PageSection::table("Changes", "", self.table())];
        let key = "Each dot is a run, and the line is what fits them. An orange bar marks a step, and a \
            dashed one a change of the platform: point at it to see which. Figures that changed come first.";
        for figures in self.figures.chunk_by(|a, b| a.key.0 == b.key.0) {
            let mut figures: Vec<_> = figures.iter().collect();
            figures.sort_by_key(|figure| figure.findings().is_empty());
            let draw = |figure: &&FigureHistory| self.draw(figure, &marks);
            let introduction = if sections.len() == 1 { key } else { "" };
            sections.push(PageSection::charts(
                &figures[0].key.0.name(),
                introduction,
                &figures,
                draw,
                self.collection,
            )?);
        }
        let runs = folders::table(self.collection, "folder", ("what changed", &since_last));
        sections.push(PageSection::table("Runs", "In the order in which they began.", runs));
        let [first, last] = [0, members.len() - 1].map(|run| &members[run]);
        Ok(Page {
            title: format!("History of {}", text::plural(members.len(), "run")),
            subtitle: vec![
                format!("{} to {}", first.started, last.started),
                self.namer.common.clone(),
            ],
            warnings: folders::warnings(self.collection),
            origin: self.collection.origins().pop_last(),
            answer: self.answer(),
            caveats: self.caveats(),
            sections,
            facts_title: "Platform of the latest run",
            facts: last.facts.clone(),
            spreadsheet: SPREADSHEET,
        })
    }

    fn draw(&self, figure: &FigureHistory, marks: &[(usize, String)]) -> Result<Drawing> {
        let steps = figure.findings().iter().filter(|finding| finding.kind == MovementKind::Step);
        let chart = RunChart {
            metric: figure.key.0,
            noun: "Run",
            runs: self.collection.members.len(),
            dots: places(figure.series),
            lines: figure.course.as_ref().map_or(&[], |course| &course.lines),
            highlights: steps.map(|it| (it.to.0, format!("A step {}", self.when(it)))).collect(),
            marks,
        };
        chart.dots(caption(&self.namer, figure.key, figure.series))
    }

    /// A row for each figure and run. Columns are only ever added, at the end.
    fn spreadsheet(&self) -> Result<String> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let headings = "run folder started label emulated cell job direction iodepth numjobs bs \
            figure value repeats change change_ratio what_else_changed";
        csv.write_record(headings.split_whitespace())?;
        let number = |value: Option<u32>| value.map(|it| it.to_string()).unwrap_or_default();
        for figure in &self.figures {
            let (metric, subject) = figure.key;
            let (cell, condition) = (describe_cell(&subject.settings, true), &subject.condition);
            let bs = match &condition.bs {
                Some(BlockSize::Bytes(bytes)) => bytes.to_string(),
                Some(BlockSize::Mixed(sizes)) => text::spreadsheet(sizes),
                None => String::new(),
            };
            let findings: BTreeMap<_, _> =
                figure.findings().iter().rev().map(|it| (it.to.0, it)).collect();
            for point in &figure.series.points {
                let (member, finding) =
                    (&self.collection.members[point.member], findings.get(&point.member));
                let ratio = finding.map(|it| it.to.1 / it.from.1).filter(|ratio| ratio.is_finite());
                let texts =
                    [&member.name, &member.started, member.label.as_deref().unwrap_or_default()];
                csv.serialize((
                    point.member + 1,
                    texts.map(text::spreadsheet),
                    member.origin != Origin::Hardware,
                    [&cell, &condition.job].map(|it| text::spreadsheet(it)),
                    condition.direction,
                    [number(condition.iodepth), number(condition.numjobs), bs.clone()],
                    metric.column(),
                    text::trimmed(&format!("{:.4}", point.value)),
                    point.repeats,
                    finding.map(|it| kind_in_words(it.kind)),
                    ratio.map(|ratio| format!("{ratio:.4}")),
                    finding.map(|it| text::spreadsheet(&self.circumstances(it))),
                ))?;
            }
        }
        Ok(String::from_utf8(csv.into_inner()?)?)
    }
}

fn kind_in_words(kind: MovementKind) -> &'static str {
    match kind {
        MovementKind::Step => "step",
        MovementKind::Drift => "drift",
        MovementKind::LatestRun => "latest run",
    }
}

/// `3 figures got worse and 1 figure got better`, of whether each is worse.
fn tally(ways: impl Iterator<Item = bool>) -> String {
    let (worse, better): (Vec<_>, Vec<_>) = ways.partition(|&is_worse| is_worse);
    let counts = [(worse.len(), "worse"), (better.len(), "better")].into_iter();
    let counts = counts.filter(|(count, _)| *count > 0);
    text::listed(counts.map(|(count, way)| format!("{} got {way}", text::plural(count, "figure"))))
}
