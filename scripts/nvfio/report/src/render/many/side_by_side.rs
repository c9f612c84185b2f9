//! Several folders side by side: who stands out, and in what.

use std::collections::BTreeMap;

use anyhow::Result;

use super::folders::{self, caption, change_in_words, first_few};
use crate::analysis::collection::{Collection, FigureSeries, FolderValue, Key, SERIAL};
use crate::analysis::judgement::default_threshold;
use crate::analysis::labels::Namer;
use crate::analysis::outliers::Deviation;
use crate::analysis::verdict::Rules;
use crate::render::page::PageSection;
use crate::render::page::download::Drawing;
use crate::render::page::many::Page;
use crate::render::page::runs::RunChart;
use crate::render::table::{Entry, Table};
use crate::text;

/// With more folders, a table has only their range, and a chart has dots in place of bars.
const MOST_COLUMNS: usize = 8;
const MOST_BARS: usize = 24;
/// The answer has a paragraph for no more than this many.
const MOST_DESCRIBED: usize = 10;
pub(super) const SPREADSHEET: &str = "summary.csv";

struct FigureByFolder<'a> {
    key: &'a Key,
    series: &'a FigureSeries,
    reference: &'a FolderValue,
    /// One for each point.
    deviations: Vec<Deviation>,
}

impl FigureByFolder<'_> {
    fn points(&self) -> impl Iterator<Item = (&FolderValue, Deviation)> {
        self.series.points.iter().zip(self.deviations.iter().copied())
    }

    fn outliers(&self) -> impl Iterator<Item = (&FolderValue, Deviation)> {
        self.points()
            .filter(|(_, deviation)| matches!(deviation, Deviation::Worse | Deviation::Better))
    }
}

type Outlier<'a> = (&'a FigureByFolder<'a>, &'a FolderValue, Deviation);

fn distance((figure, point, _): &Outlier) -> f64 {
    (point.value / figure.reference.value).ln().abs()
}

fn furthest<'a, 'b>(outliers: &'b [Outlier<'a>]) -> Option<&'b Outlier<'a>> {
    outliers.iter().max_by(|a, b| distance(a).total_cmp(&distance(b)))
}

pub(super) struct SideBySide<'a> {
    collection: &'a Collection,
    noun: &'static str,
    namer: Namer,
    threshold: f64,
    figures: Vec<FigureByFolder<'a>>,
    /// For each fact, the value that most folders have.
    usual_facts: BTreeMap<String, String>,
}

impl<'a> SideBySide<'a> {
    pub(super) fn new(collection: &'a Collection, noun: &'static str) -> Self {
        let threshold = default_threshold(collection.is_counted);
        let figures = collection.series.values().filter(|series| series.varies()).count();
        let rules = Rules { threshold, figures };
        let figure = |(key, series): (&'a Key, &'a FigureSeries)| FigureByFolder {
            key,
            series,
            reference: series.reference(),
            deviations: series.deviations(key.0, &rules),
        };
        let mut counts = BTreeMap::<_, usize>::new();
        for fact in collection.members.iter().flat_map(|member| &member.facts) {
            *counts.entry(fact).or_default() += 1;
        }
        let usual = counts.into_iter().filter(|(_, count)| 2 * count > collection.members.len());
        Self {
            collection,
            noun,
            namer: collection.namer(),
            threshold,
            figures: collection.series.iter().map(figure).collect(),
            usual_facts: usual.map(|((name, value), _)| (name.clone(), value.clone())).collect(),
        }
    }

    fn name(&self, member: usize) -> &str {
        &self.collection.members[member].name
    }

    fn reference_in_words(&self) -> &str {
        if self.collection.members.len() == 2 { self.name(0) } else { "the median" }
    }

    /// `None` where the table has no marks.
    pub(super) fn key(&self) -> Option<String> {
        let mut deviations = self.figures.iter().flat_map(|figure| &figure.deviations);
        deviations.any(|deviation| *deviation != Deviation::Ordinary).then(|| {
            format!(
                "! marks a figure that stands out from {}, and ? one whose repeats could not tell.",
                self.reference_in_words()
            )
        })
    }

    fn unusual_facts(&self, member: usize) -> String {
        let facts = self.collection.members[member].facts.iter();
        let facts = facts
            .filter(|&(name, value)| name != SERIAL && self.usual_facts.get(name) != Some(value));
        Vec::from_iter(facts.map(|(name, value)| format!("{name}: {value}"))).join("; ")
    }

    fn answer(&self) -> Vec<String> {
        let compared = self.figures.iter().filter(|figure| figure.deviations.len() > 1).count();
        if compared == 0 {
            return vec![format!("No two {}s have a finished cell in common.", self.noun)];
        }
        let mut by_member = BTreeMap::<_, Vec<_>>::new();
        for figure in &self.figures {
            for (point, deviation) in figure.outliers() {
                by_member.entry(point.member).or_default().push((figure, point, deviation));
            }
        }
        let mut odd: Vec<_> = by_member.into_iter().collect();
        let reach = |found: &[Outlier]| furthest(found).map_or(0.0, distance);
        odd.sort_by(|(_, a), (_, b)| reach(b).total_cmp(&reach(a)));
        let described = odd.iter().take(MOST_DESCRIBED);
        let mut answer: Vec<_> =
            described.map(|(member, found)| self.describe(*member, found, compared)).collect();
        if odd.len() > MOST_DESCRIBED {
            let rest =
                odd[MOST_DESCRIBED..].iter().map(|(member, _)| self.name(*member).to_owned());
            answer.push(format!("These stand out too: {}.", first_few(rest)));
        }
        let is_open = |figure: &&FigureByFolder| figure.deviations.contains(&Deviation::Undecided);
        let (open, limit) =
            (self.figures.iter().filter(is_open).count(), text::percent(self.threshold));
        if open > 0 {
            answer.push(format!(
                "In {open} of {}, a {} lies more than {limit} apart, but its repeats could not tell \
                 that from noise.",
                text::plural(compared, "figure"),
                self.noun
            ));
        } else if odd.is_empty() {
            answer.push(format!(
                "No {} stands out in any of {}.",
                self.noun,
                text::plural(compared, "figure")
            ));
        }
        answer
    }

    fn describe(&self, member: usize, found: &[Outlier], compared: usize) -> String {
        let worse = found.iter().filter(|(.., deviation)| *deviation == Deviation::Worse).count();
        let ways = [(worse, "worse"), (found.len() - worse, "better")].into_iter();
        let ways =
            ways.filter(|(count, _)| *count > 0).map(|(count, way)| format!("{way} in {count}"));
        let furthest = furthest(found);
        let furthest = furthest.map(|(figure, point, _)| {
            let (metric, cell) = (figure.key.0, caption(&self.namer, figure.key, figure.series));
            let change = change_in_words(metric.format(), figure.reference.value, point.value);
            format!(" The furthest is {} with {cell}: {change}.", metric.name())
        });
        let facts = Some(self.unusual_facts(member)).filter(|facts| !facts.is_empty());
        format!(
            "{} stands out. Compared with {}, it is {} of {}.{}{}",
            self.name(member),
            self.reference_in_words(),
            text::listed(ways),
            text::plural(compared, "figure"),
            furthest.unwrap_or_default(),
            facts.map(|facts| format!(" Its platform differs in {facts}.")).unwrap_or_default()
        )
    }

    pub(super) fn table(&self) -> Table {
        let table = Table::of(&self.figures)
            .label("figure", |figure| figure.key.0.name())
            .label("cell", |figure| caption(&self.namer, figure.key, figure.series));
        let members = &self.collection.members;
        if members.len() <= MOST_COLUMNS {
            let columns = members.iter().enumerate();
            return columns
                .fold(table, |table, (index, it)| table.figure(&it.name, |row| entry(row, index)))
                .build();
        }
        let extreme = |figure: &FigureByFolder, pick: fn(f64, f64) -> f64| {
            figure.series.points.iter().map(|it| it.value).reduce(pick).map(figure.key.0.format())
        };
        let marked = |figure: &FigureByFolder| {
            let apart = figure.points().filter(|(_, deviation)| *deviation != Deviation::Ordinary);
            first_few(
                apart.map(|(it, deviation)| format!("{}{}", mark(deviation), self.name(it.member))),
            )
        };
        table
            .figure("lowest", |figure| extreme(figure, f64::min))
            .figure("median", |figure| Some(figure.key.0.format()(figure.reference.value)))
            .figure("highest", |figure| extreme(figure, f64::max))
            .label("apart", marked)
            .build()
    }

    pub(super) fn page(&self, caveats: Vec<String>) -> Result<Page> {
        let mut sections =
            vec![PageSection::table("All figures", &self.key().unwrap_or_default(), self.table())];
        for figures in self.figures.chunk_by(|a, b| a.key.0 == b.key.0) {
            let mut figures: Vec<_> = figures.iter().collect();
            figures.sort_by_key(|figure| figure.outliers().next().is_none());
            sections.push(PageSection::charts(
                &figures[0].key.0.name(),
                "",
                &figures,
                |it| self.draw(it),
                self.collection,
            )?);
        }
        let unusual = |member| self.unusual_facts(member);
        let members = folders::table(self.collection, self.noun, ("unlike most", &unusual));
        sections.push(PageSection::table(&format!("The {}s", self.noun), "", members));
        Ok(Page {
            title: format!(
                "{} side by side",
                text::plural(self.collection.members.len(), self.noun)
            ),
            subtitle: vec![self.namer.common.clone()],
            warnings: folders::warnings(self.collection),
            origin: self.collection.origins().pop_last(),
            answer: self.answer(),
            caveats,
            sections,
            facts_title: "The platform that most have",
            facts: self.usual_facts.clone(),
            spreadsheet: SPREADSHEET,
        })
    }

    fn draw(&self, figure: &FigureByFolder) -> Result<Drawing> {
        let runs = self.collection.members.len();
        let named =
            |(point, _): (&FolderValue, _)| (point.member, self.name(point.member).to_owned());
        let chart = RunChart {
            metric: figure.key.0,
            noun: "Number in the table below",
            runs,
            dots: figure.series.points.iter().map(|point| (point.member, point.value)).collect(),
            lines: &[[0, runs - 1].map(|end| (end, figure.reference.value))],
            highlights: figure.outliers().map(named).collect(),
            marks: &[],
        };
        let caption = caption(&self.namer, figure.key, figure.series);
        if runs <= MOST_BARS {
            chart.bars(caption, |member| self.name(member))
        } else {
            chart.dots(caption)
        }
    }
}

fn mark(deviation: Deviation) -> &'static str {
    match deviation {
        Deviation::Ordinary => "",
        Deviation::Undecided => "? ",
        Deviation::Worse | Deviation::Better => "! ",
    }
}

fn entry(figure: &FigureByFolder, member: usize) -> Option<Entry> {
    let (point, deviation) = figure.points().find(|(point, _)| point.member == member)?;
    let ratio = Some(point.value / figure.reference.value).filter(|ratio| ratio.is_finite());
    Some(Entry {
        text: format!("{}{}", mark(deviation), figure.key.0.format()(point.value)),
        detail: ratio.filter(|_| deviation != Deviation::Ordinary).map(text::change),
        faint: deviation == Deviation::Undecided,
    })
}
