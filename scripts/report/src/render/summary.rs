//! A run's figures as tables, with all that a reader must be told beside them.

use std::collections::{BTreeMap, BTreeSet};

use super::remarks;
use super::table::{Builder, Entry, Table};
use crate::analysis::baseline::{Baseline, Comparison};
use crate::analysis::labels::{Namer, Variant, describe_cell};
use crate::analysis::link::NEAR_CEILING;
use crate::analysis::mapping::MappingFigures;
use crate::analysis::rows::Row;
use crate::format::run::{Problem, Run};
use crate::statistics::{Estimate, Ratio};
use crate::text::{self, Format};

/// The effects that are sought are about a tenth, so a wider margin than this hides them.
const NOISY: f64 = 0.2;

pub(super) struct Summary<'a> {
    pub(super) run: &'a Run,
    pub(super) rows: &'a [Row],
    pub(super) namer: Namer,
    pub(super) comparisons: Vec<Comparison<'a>>,
}

impl<'a> Summary<'a> {
    pub(super) fn new(run: &'a Run, rows: &'a [Row]) -> Self {
        let namer = Namer::new(rows.iter().map(|row| &row.condition));
        // Counted runs are not noisy, and have figures of their own.
        let comparisons = if run.counted { Vec::new() } else { Comparison::all(rows) };
        Self { run, rows, namer, comparisons }
    }

    /// A row in a few words.
    pub(super) fn name(&self, row: &Row) -> String {
        match self.namer.name(&row.condition) {
            condition if condition.is_empty() => row.variant.to_string(),
            condition => format!("{} ({condition})", row.variant),
        }
    }

    fn labelled<T>(&self, items: &'a [T], row: fn(&T) -> &Row) -> Builder<'a, T> {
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
                .figure("IOTLB misses per I/O", |row| row.counts?.iotlb_misses.map(per_io));
        }
        table
            .figure("IOPS", |row| row.mean_iops().map(text::count))
            .figure("±", |row| Some(format!("{:.1}%", margin(row)? * 100.0)))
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
        let table = self.latencies(self.rates(), &[50.0, 99.0]);
        let mut table = self.flush_latencies(table, &[50.0, 99.0]);
        for comparison in self.main_comparisons() {
            let format = comparison.baseline.format();
            table = table.figure(&format!("vs {}", comparison.baseline), |row| {
                let ratio = comparison.ratio(row)?;
                let mark = if ratio.is_beyond_noise() == Some(false) { "~ " } else { "" };
                Some(format!("{mark}{}", format(ratio.value())))
            });
        }
        table
            .figure("link", link_entry)
            .label("remarks", |row| remarks::in_words(row, self.run))
            .build()
    }

    /// One of our own baselines, and one of the kernel's.
    fn main_comparisons(&self) -> impl Iterator<Item = &Comparison<'a>> {
        let against = |baseline| self.comparisons.iter().find(|c| c.baseline == baseline);
        let own =
            [Baseline::Static, Baseline::Phys, Baseline::HugePages].into_iter().find_map(against);
        let kernel = self.comparisons.iter().find(|c| matches!(c.baseline, Baseline::Kernel(_)));
        own.into_iter().chain(kernel)
    }

    /// How to read [`Self::short_table`].
    pub(super) fn key(&self) -> String {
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
            (most > 1 && self.main_comparisons().next().is_some())
                .then(|| "~ marks a difference inside the noise.".into()),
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
            .figure("mean", |row| row.latency.mean_ns.map(text::time));
        let table = self
            .latencies(table, &[50.0, 99.0, 99.9, 99.99])
            .figure("flush mean", |row| row.flush_latency.mean_ns.map(text::time));
        self.flush_latencies(table, &[50.0, 99.0, 99.9, 99.99])
            .figure("CPU per I/O", |row| row.cpu_ns_per_io.map(text::time))
            .figure("link", link_entry)
            .label("remarks", |row| remarks::in_words(row, self.run))
            .build()
    }

    /// Variants down, conditions across.
    pub(super) fn comparison_table(&self, comparison: &Comparison) -> Table {
        let entry = |ratio| ratio_entry(ratio, comparison.baseline.format());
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
        let exposure = |ns: Option<f64>| Some(ns.map_or("whole run".into(), exposure_in_words));
        self.labelled(&mapped, |(row, _)| row)
            .figure("IOPS", |(row, _)| row.mean_iops().map(text::count))
            .figure("calls per I/O", |(_, mapping)| Some(format!("{:.3}", mapping.calls_per_io)))
            .figure("reuse", |(row, mapping)| {
                row.variant.policy.as_ref().and(mapping.reuse_rate).map(text::share)
            })
            .figure("mean exposure", |(_, mapping)| exposure(mapping.exposure_mean_ns))
            .figure("longest exposure", |(_, mapping)| exposure(mapping.exposure_max_ns))
            .figure("peak pinned", |(_, mapping)| Some(text::memory(mapping.peak_pinned_bytes)))
            .figure("start-up", |(_, mapping)| Some(text::time(mapping.startup_ns)))
            .build()
    }

    /// What would mislead if it were not said.
    pub(super) fn caveats(&self) -> Vec<String> {
        let run = self.run;
        let sound = || run.cells.iter().filter(|cell| cell.problem.is_none());
        let unfinished = sound().filter(|cell| cell.finished < run.repeats).count();
        let rows = |test: fn(&Row) -> bool| self.rows.iter().filter(|row| test(row)).count();
        let near = rows(is_near_ceiling);
        let with_errors = rows(|row| row.remarks.errors > 0);
        let noisy = rows(|row| margin(row).is_some_and(|margin| margin > NOISY));
        let caveats = [
            (noisy * 2 > self.rows.len() && !run.counted).then(|| {
                format!(
                    "Most rates are uncertain by over {}, so only large differences can show: \
                    use more repeats, longer runs or a quieter machine.",
                    text::share(NOISY)
                )
            }),
            (unfinished > 0).then(|| {
                let cells = text::plural(run.cells.len(), "cell");
                format!("The sweep is unfinished in {unfinished} of {cells}: run it again with --resume.")
            }),
            (with_errors > 0).then(|| {
                let rows = text::plural(with_errors, "row");
                format!("I/O errors were let pass in {rows}, and count as I/Os: see errors in summary.csv.")
            }),
            (near > 0).then(|| {
                format!(
                    "In {} the PCIe link carried over {} of its ceiling. Overhead hides there.",
                    text::plural(near, "row"),
                    text::share(NEAR_CEILING)
                )
            }),
            (run.repeats == 1 && !run.counted && !self.rows.is_empty()).then(|| {
                "One repeat cannot tell a difference from noise: use --repeat 3 or more.".into()
            }),
        ];
        remarks::explanations(self.rows, run)
            .into_iter()
            .chain(caveats.into_iter().flatten())
            .collect()
    }

    /// A line for each reason that cells or probes were skipped or failed for.
    pub(super) fn problems(&self) -> Vec<String> {
        let several_files = self.run.workloads.len() > 1;
        let mut names = BTreeMap::<_, Vec<String>>::new();
        for cell in &self.run.cells {
            let name = match &cell.problem {
                Some(Problem::Skipped { .. }) if self.never_ran(&Variant::of(&cell.settings)) => {
                    Variant::of(&cell.settings).to_string()
                }
                _ if cell.finished > 0 => {
                    let name = describe_cell(&cell.settings, several_files);
                    format!("{name} (after {} of {} repeats)", cell.finished, self.run.repeats)
                }
                _ => describe_cell(&cell.settings, several_files),
            };
            names.entry(cell.problem.as_ref()).or_default().push(name);
        }
        for probe in &self.run.probes {
            names.entry(probe.problem.as_ref()).or_default().push(probe.variant().to_string());
        }
        let line = |(problem, names): (Option<&Problem>, Vec<String>)| {
            let names = names.into_iter().collect::<BTreeSet<_>>();
            let names = names.into_iter().collect::<Vec<_>>().join("; ");
            Some(match problem? {
                Problem::Skipped { reason, remedy } => {
                    format!("Skipped {names}: {}. Remedy: {remedy}", reason.trim_end_matches('.'))
                }
                Problem::Failed { reason } => format!("Failed {names}: {reason}"),
            })
        };
        names.into_iter().filter_map(line).collect()
    }

    fn never_ran(&self, variant: &Variant) -> bool {
        self.rows.iter().all(|row| row.variant != *variant)
    }
}

/// How far the confidence interval of the IOPS reaches, as a share of them.
fn margin(row: &Row) -> Option<f64> {
    let Estimate { value, interval } = row.iops.as_ref()?.estimate();
    interval.map(|(_, high)| high / value - 1.0)
}

pub(super) fn is_near_ceiling(row: &Row) -> bool {
    row.link_load.is_some_and(|load| load >= NEAR_CEILING)
}

pub(super) fn exposure_in_words(ns: f64) -> String {
    if ns == 0.0 { "none".into() } else { text::time(ns) }
}

fn link_entry(row: &Row) -> Option<String> {
    let mark = if is_near_ceiling(row) { "! " } else { "" };
    Some(format!("{mark}{}", text::share(row.link_load?)))
}

fn ratio_entry(ratio: Ratio, format: Format) -> Entry {
    let faint = ratio.is_beyond_noise() == Some(false);
    let interval = text::interval(ratio.estimate(), format);
    let detail = interval.map(|range| if faint { format!("noise: {range}") } else { range });
    Entry { text: format(ratio.value()), detail, faint }
}
