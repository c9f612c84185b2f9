//! A run's figures as tables.

use std::collections::BTreeSet;

use super::table::{Builder, Table};
use super::{effect, remarks};
use crate::analysis::blank::BlankReads;
use crate::analysis::comparison::Comparison;
use crate::analysis::finding::Finding;
use crate::analysis::labels::Namer;
use crate::analysis::link::NEAR_CEILING;
use crate::analysis::mapping::MappingFigures;
use crate::analysis::page_size::{PageSizeAnswer, page_size};
use crate::analysis::rows::Row;
use crate::format::folder::Results;
use crate::format::metric::{Metric, Percentile};
use crate::format::question::Question;
use crate::format::run::RunRecord;
use crate::paired::Outcome;
use crate::text;

const BRIEF: [Percentile; 2] = [Percentile::P50, Percentile::P99];
const FULL: [Percentile; 4] =
    [Percentile::P50, Percentile::P99, Percentile::P999, Percentile::P9999];

/// How to read [`Summary::findings_table`].
pub(super) const FINDINGS_KEY: &str = "Each value and its base are from the same rounds, without those in which \
    their ratio was highest or lowest. The intervals have 95% confidence.";

pub(super) struct Summary<'a> {
    pub(super) results: &'a Results,
    pub(super) run: &'a RunRecord,
    pub(super) rows: &'a [Row],
    pub(super) namer: Namer,
    /// A sweep's, in its main metrics.
    pub(super) comparisons: Vec<Comparison<'a>>,
    pub(super) findings: Vec<Finding<'a>>,
    pub(super) page_size: Option<PageSizeAnswer>,
    pub(super) blank_reads: Option<BlankReads>,
}

impl<'a> Summary<'a> {
    pub(super) fn new(results: &'a Results, rows: &'a [Row]) -> Self {
        let run = &results.run;
        let namer =
            Namer::of_variants(&Vec::from_iter(rows.iter().map(|it| (&it.variant, &it.condition))));
        // Counted runs are not noisy, and have figures of their own.
        let compared = if run.counted || run.study.is_some() { &[] } else { rows };
        let [comparisons, others] =
            [true, false].map(|are_main| Comparison::all(compared, run, are_main));
        let mut findings = match &run.study {
            Some(study) => results.study_findings(study),
            None => comparisons.iter().chain(&others).flat_map(|it| it.findings(&namer)).collect(),
        };
        findings.sort_by_key(|finding| finding.question);
        let (page_size, blank_reads) = (page_size(run, &findings), results.blank_reads());
        Self { results, run, rows, namer, comparisons, findings, page_size, blank_reads }
    }

    /// The drives, as the label of all figures.
    pub(super) fn drives(&self) -> String {
        let blank = if self.blank_reads.is_some() { " (blank reads)" } else { "" };
        self.run.platform.drives_in_words() + blank
    }

    /// A row in a few words.
    pub(super) fn name(&self, row: &Row) -> String {
        match self.namer.name(&row.condition) {
            condition if condition.is_empty() => row.variant.to_string(),
            condition => format!("{} ({condition})", row.variant),
        }
    }

    pub(super) fn labelled<T>(&self, items: &'a [T], row: fn(&T) -> &Row) -> Builder<'a, T> {
        let mut table = Table::of(items);
        for (part, heading) in self.namer.headings().enumerate() {
            table = table.label(heading, |item| self.namer.value(part, &row(item).condition));
        }
        table.label("mode", |item| row(item).variant.to_string())
    }

    /// The columns that both the short and the full table start with.
    fn rates(&self) -> Builder<'a, Row> {
        let table = self.labelled(self.rows, |row| row);
        if self.run.counted {
            let per_io = |count: f64| format!("{count:.3}");
            return table
                .figure("instructions per I/O", |row| {
                    Some(format!("{:.0}", row.counts?.instructions))
                })
                .figure("doorbells per I/O", |row| row.counts?.doorbells.map(per_io))
                .figure("IOTLB misses per I/O", |row| row.counts?.iotlb_misses.map(per_io))
                .figure("map calls per I/O", |row| {
                    Some(per_io(row.calls_per_io()?)).filter(|_| self.has_policies())
                });
        }
        table
            .figure("IOPS", |row| row.mean_iops().map(text::count))
            .figure("±", |row| Some(format!("{:.1}%", row.margin()? * 100.0)))
    }

    /// These percentiles, and those that a job asks for itself.
    fn latencies(&self, table: Builder<'a, Row>, usual: &[Percentile]) -> Builder<'a, Row> {
        let all = self.rows.iter().flat_map(|row| row.latency.pooled.keys());
        let own = all.filter(|at| !Percentile::USUAL.contains(at));
        let shown = BTreeSet::from_iter(own.chain(usual).filter(|_| !self.run.counted));
        shown.into_iter().fold(table, |table, &at| {
            table.figure(&at.to_string(), |row| row.latency.at(at).map(text::time))
        })
    }

    fn flush_latencies(&self, table: Builder<'a, Row>, shown: &[Percentile]) -> Builder<'a, Row> {
        shown.iter().fold(table, |table, &at| {
            table.figure(&format!("flush {at}"), |row| row.flush_latency.at(at).map(text::time))
        })
    }

    /// For a terminal or a CI page.
    pub(super) fn short_table(&self) -> Table {
        if self.run.study.is_some() {
            return Table::default();
        }
        let mut table = self.flush_latencies(self.latencies(self.rates(), &BRIEF), &BRIEF);
        for comparison in self.main_comparisons() {
            let metric = if comparison.metric == Metric::Iops {
                String::new()
            } else {
                format!("{} ", comparison.metric)
            };
            table = table.figure(&format!("{metric}vs {}", comparison.base_in_a_word()), |row| {
                let effect = comparison.effect(row)?;
                let mark = match effect.outcome() {
                    Outcome::Differs => "",
                    Outcome::Alike => "~ ",
                    Outcome::Unknown => "? ",
                };
                Some(format!("{mark}{}", effect::figure(&effect)))
            });
        }
        table
            .figure("link", link_entry)
            .label("remarks", |row| remarks::in_words(row, self.run))
            .build()
    }

    /// One with a base of our own, and one with the kernel's.
    fn main_comparisons(&self) -> impl Iterator<Item = &Comparison<'a>> {
        let on = |question| self.comparisons.iter().find(|it| it.question == question);
        let own = [Question::Assign, Question::Policy, Question::Iommu, Question::PageSize];
        let firsts = [own.into_iter().find_map(on), on(Question::Kernel)];
        firsts.into_iter().flatten().flat_map(|first| {
            let has_its_base = move |it: &&Comparison| {
                (it.question, it.base_in_a_word()) == (first.question, first.base_in_a_word())
            };
            self.comparisons.iter().filter(has_its_base)
        })
    }

    /// How to read [`Self::short_table`].
    pub(super) fn key(&self) -> String {
        if self.run.study.is_some() || self.rows.is_empty() {
            return String::new();
        }
        let margin =
            self.main_comparisons().next().map(|it| it.variants[0].overall.criteria.margin);
        let repeats = || self.rows.iter().map(|row| row.repeats);
        let (fewest, most) = (repeats().min().unwrap_or(0), repeats().max().unwrap_or(0));
        let middle = if self.run.counted {
            "The fewest instructions and the median events"
        } else {
            "Mean rates, and percentiles of all I/Os,"
        };
        let parts = [
            Some(match (fewest, most) {
                (_, 1) => "One run each.".into(),
                (fewest, most) if fewest < most => {
                    format!("{middle} of {fewest} to {most} repeats.")
                }
                (_, repeats) => format!("{middle} of {repeats} repeats."),
            }),
            (most > 1 && !self.run.counted).then(|| "± is the 95% confidence interval.".into()),
            margin.map(|margin| {
                let margin = text::percent(margin);
                format!("~ is alike within {margin}, and ? is where the runs could not tell.")
            }),
            self.rows.iter().any(|row| row.link_load.is_some()).then(|| {
                "link is the share of the PCIe link's ceiling; ! marks a cell near it.".into()
            }),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    pub(super) fn full_table(&self) -> Table {
        if self.run.counted {
            return self.rates().label("remarks", |row| remarks::in_words(row, self.run)).build();
        }
        let table = self
            .rates()
            .figure("bandwidth", |row| Some(text::bandwidth(row.bytes_per_second.as_ref()?.mean())))
            .figure("mean", |row| row.latency.mean_ns().map(text::time));
        let table = self
            .latencies(table, &FULL)
            .figure("flush mean", |row| row.flush_latency.mean_ns().map(text::time));
        self.flush_latencies(table, &FULL)
            .figure("CPU per I/O", |row| Some(text::time(row.cpu_ns_per_io.as_ref()?.mean())))
            .figure("without polling", |row| {
                Some(text::time(row.useful_cpu_ns_per_io.as_ref()?.mean()))
            })
            .figure("link", link_entry)
            .label("remarks", |row| remarks::in_words(row, self.run))
            .build()
    }

    /// Variants down, conditions across.
    pub(super) fn comparison_table(&self, comparison: &Comparison) -> Table {
        let entry = |effect| effect::entry(&effect);
        let pairs = comparison.variants.iter().flat_map(|ratios| &ratios.pairs);
        let conditions = pairs.map(|pair| &pair.row.condition).collect::<BTreeSet<_>>();
        let namer = Namer::new(conditions.iter().copied());
        let mut table = Table::of(&comparison.variants)
            .label("mode", |ratios| ratios.variant.to_string())
            .figure("overall", |ratios| Some(entry(ratios.overall)));
        for condition in conditions.iter().filter(|_| conditions.len() > 1) {
            table = table.figure(&namer.name(condition), |s| s.under(condition).map(entry));
        }
        table.build()
    }

    /// Whether any job mapped at run time.
    pub(super) fn has_policies(&self) -> bool {
        self.rows.iter().any(|row| row.variant.policy.is_some())
    }

    /// What each policy did. Empty without policies.
    pub(super) fn mapping_table(&self) -> Table {
        let mapped = self.rows.iter().filter_map(|row| Some((row, row.mapping.as_ref()?)));
        let mapped: Vec<(&Row, &MappingFigures)> = mapped.filter(|_| self.has_policies()).collect();
        // A policy has none where a lent drive's host decides when to unpin.
        let exposure = |row: &Row, ns: Option<f64>| {
            ns.or(row.variant.policy.is_none().then_some(f64::INFINITY)).map(text::exposure)
        };
        self.labelled(&mapped, |(row, _)| row)
            .figure("IOPS", |(row, _)| row.mean_iops().map(text::count))
            .figure("calls per I/O", |(_, mapping)| Some(format!("{:.3}", mapping.calls_per_io)))
            .figure("reuse", |(row, mapping)| {
                row.variant.policy.as_ref().and(mapping.reuse_rate).map(text::share)
            })
            .figure("mean exposure", |(row, mapping)| exposure(row, mapping.mean_exposure_ns()))
            .figure("longest exposure", |(row, mapping)| {
                exposure(row, mapping.longest_exposure_ns())
            })
            .figure("peak pinned", |(_, mapping)| {
                Some(text::memory(mapping.peak_pinned_bytes.mean()))
            })
            .figure("start-up", |(_, mapping)| Some(text::time(mapping.startup_ns)))
            .build()
    }
}

pub(super) fn is_near_ceiling(row: &Row) -> bool {
    row.link_load.is_some_and(|load| load >= NEAR_CEILING)
}

fn link_entry(row: &Row) -> Option<String> {
    let mark = if is_near_ceiling(row) { "! " } else { "" };
    Some(format!("{mark}{}", text::share(row.link_load?)))
}
