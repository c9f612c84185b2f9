//! A run's figures as tables.

use std::collections::BTreeSet;

use super::remarks;
use super::table::{Builder, Table};
use crate::analysis::blank::BlankReads;
use crate::analysis::comparison::Comparison;
use crate::analysis::labels::Namer;
use crate::analysis::link::NEAR_CEILING;
use crate::analysis::mapping::MappingFigures;
use crate::analysis::rows::Row;
use crate::analysis::study::Findings;
use crate::format::folder::Results;
use crate::format::question::Question;
use crate::format::run::Run;
use crate::paired::Outcome;
use crate::text;

pub(super) struct Summary<'a> {
    pub(super) run: &'a Run,
    pub(super) rows: &'a [Row],
    pub(super) namer: Namer,
    pub(super) comparisons: Vec<Comparison<'a>>,
    /// A study has these in place of `comparisons`.
    pub(super) findings: Option<Findings<'a>>,
    pub(super) blank_reads: Option<BlankReads>,
}

impl<'a> Summary<'a> {
    pub(super) fn new(results: &'a Results, rows: &'a [Row]) -> Self {
        let (run, findings) = (&results.run, Findings::of(results));
        let namer =
            Namer::of_variants(&Vec::from_iter(rows.iter().map(|it| (&it.variant, &it.condition))));
        // Counted runs are not noisy, and have figures of their own.
        let comparisons =
            if run.counted || findings.is_some() { Vec::new() } else { Comparison::all(rows, run) };
        Self { run, rows, namer, comparisons, findings, blank_reads: results.blank_reads() }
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
                    Some(per_io(row.mapping.as_ref()?.calls_per_io)).filter(|_| self.has_policies())
                });
        }
        table
            .figure("IOPS", |row| row.mean_iops().map(text::count))
            .figure("±", |row| Some(format!("{:.1}%", row.margin()? * 100.0)))
    }

    fn latencies(&self, table: Builder<'a, Row>, percentiles: &[f64]) -> Builder<'a, Row> {
        percentiles.iter().filter(|_| !self.run.counted).fold(table, |table, &percent| {
            let latency = |row: &Row| Some(text::time(row.latency.at(percent)?.mean()));
            table.figure(&format!("p{percent}"), latency)
        })
    }

    fn flush_latencies(&self, table: Builder<'a, Row>, percentiles: &[f64]) -> Builder<'a, Row> {
        percentiles.iter().fold(table, |table, &percent| {
            let latency = |row: &Row| Some(text::time(row.flush_latency.at(percent)?.mean()));
            table.figure(&format!("flush p{percent}"), latency)
        })
    }

    /// For a terminal or a CI page.
    pub(super) fn short_table(&self) -> Table {
        if let Some(findings) = &self.findings {
            return findings.table();
        }
        let table = self.latencies(self.rates(), &[50.0, 99.0]);
        let mut table = self.flush_latencies(table, &[50.0, 99.0]);
        for comparison in self.main_comparisons() {
            let format = comparison.question.scale().format();
            table = table.figure(&format!("vs {}", comparison.base_in_a_word()), |row| {
                let effect = comparison.effect(row)?;
                let mark = match effect.outcome() {
                    Outcome::Differs => "",
                    Outcome::Alike => "~ ",
                    Outcome::Unknown => "? ",
                };
                Some(format!("{mark}{}", format(effect.ratio.value)))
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
        own.into_iter().find_map(on).into_iter().chain(on(Question::Kernel))
    }

    /// How to read [`Self::short_table`].
    pub(super) fn key(&self) -> String {
        if self.findings.is_some() {
            return "IOPS are medians, and an effect comes from the ratios within each round."
                .into();
        }
        let margin =
            self.main_comparisons().next().map(|it| it.variants[0].overall.criteria.margin);
        let repeats = || self.rows.iter().map(|row| row.repeats);
        let (fewest, most) = (repeats().min().unwrap_or(0), repeats().max().unwrap_or(0));
        let middle = if self.run.counted {
            "The fewest instructions and the median events"
        } else {
            "Means"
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
            .figure("bandwidth", |row| row.bytes_per_second.map(text::bandwidth))
            .figure("mean", |row| row.latency.mean_ns().map(text::time));
        let table = self
            .latencies(table, &[50.0, 99.0, 99.9, 99.99])
            .figure("flush mean", |row| row.flush_latency.mean_ns().map(text::time));
        self.flush_latencies(table, &[50.0, 99.0, 99.9, 99.99])
            .figure("CPU per I/O", |row| row.cpu_ns_per_io.map(text::time))
            .figure("link", link_entry)
            .label("remarks", |row| remarks::in_words(row, self.run))
            .build()
    }

    /// Variants down, conditions across.
    pub(super) fn comparison_table(&self, comparison: &Comparison) -> Table {
        let entry = |effect| comparison.question.scale().entry(&effect);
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
