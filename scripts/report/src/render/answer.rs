//! What a run found, in a few sentences.

use super::summary::Summary;
use crate::analysis::baseline::{Baseline, Comparison, VariantRatios};
use crate::analysis::labels::Variant;
use crate::analysis::rows::Row;
use crate::format::run::Probe;
use crate::statistics::{RISK, Ratio};
use crate::text::{self, Format};

/// More variants than this are given as a range.
const MOST_NAMED: usize = 3;

impl Summary<'_> {
    /// A paragraph for each question that the run can answer.
    pub(super) fn answer(&self) -> Vec<String> {
        let comparisons = self.comparisons.iter().filter_map(|comparison| self.against(comparison));
        let extremes = if self.run.counted { self.instructions() } else { self.fastest() };
        let answer: Vec<_> = comparisons.chain(extremes).chain(self.probe_findings()).collect();
        let nothing =
            if self.rows.is_empty() { "Nothing was measured." } else { "No rate can be given." };
        if answer.is_empty() { vec![nothing.into()] } else { answer }
    }

    fn fastest(&self) -> Option<String> {
        let rates = self.rows.iter().filter_map(|row| Some((row.mean_iops()?, row)));
        let (iops, row) = rates.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let iops = text::count(iops);
        Some(format!("The highest rate is {iops} IOPS, with {}.", self.name(row)))
    }

    fn instructions(&self) -> Option<String> {
        let counted = self.rows.iter().filter_map(|row| Some((row.counts?.instructions, row)));
        let mut counted: Vec<(f64, &Row)> = counted.collect();
        counted.sort_by(|a, b| a.0.total_cmp(&b.0));
        let cost = |(count, row): &(f64, &Row)| format!("{count:.0} with {}", self.name(row));
        let range = match &counted[..] {
            [] => return None,
            [only] => cost(only),
            [least, .., most] => format!("from {} to {}", cost(least), cost(most)),
        };
        Some(format!("Instructions per I/O, with fio, the kernel and waiting: {range}."))
    }

    fn against(&self, comparison: &Comparison) -> Option<String> {
        let Comparison { baseline, variants } = comparison;
        let format = baseline.format();
        let is_subject = |variant: &Variant| match baseline {
            Baseline::Static | Baseline::Identity => true,
            // The cost of a policy must not pass for that of the IOMMU.
            _ => !variant.mode.is_kernel() && variant.policy.is_none(),
        };
        let mut variants: Vec<_> = variants.iter().filter(|s| is_subject(s.variant)).collect();
        variants.sort_by(|a, b| a.overall.value().total_cmp(&b.overall.value()));
        let (noise, apart): (Vec<&VariantRatios>, Vec<_>) =
            variants.iter().partition(|ratios| ratios.overall.is_beyond_noise() == Some(false));

        let figure =
            |s: &&VariantRatios| format!("{} for {}", with_interval(s.overall, format), s.variant);
        let apart_text = match &apart[..] {
            [] => None,
            [least, .., most] if apart.len() > MOST_NAMED => {
                Some(format!("IOPS range from {} to {}", figure(least), figure(most)))
            }
            few => Some(format!("IOPS are {}", listed(few.iter().map(figure)))),
        };
        let noise_text = inside_the_noise(&noise, apart.is_empty(), format);
        let clauses =
            apart_text.into_iter().chain(noise_text).reduce(|a, b| format!("{a}; {b}"))?;
        let worst = self.worst_case(&variants, format).unwrap_or_default();
        Some(format!("Against {}, {clauses}.{worst}", comparison.in_words()))
    }

    /// A loss in one cell that the means over all cells would hide. Among many cells some look bad
    /// by chance, so the bar rises with their number.
    fn worst_case(&self, variants: &[&VariantRatios], format: Format) -> Option<String> {
        let bar = RISK / variants.iter().map(|ratios| ratios.pairs.len()).sum::<usize>() as f64;
        let losses = variants.iter().flat_map(|ratios| {
            let overall = ratios.overall.estimate().interval;
            let least = overall.map_or(0.0, |(low, _)| low.min(1.0));
            let is_clear = move |ratio: Ratio| ratio.p_value().is_some_and(|p| p < bar);
            ratios
                .pairs
                .iter()
                .filter(move |pair| pair.ratio.value() < least && is_clear(pair.ratio))
        });
        let worst = losses.min_by(|a, b| a.ratio.value().total_cmp(&b.ratio.value()))?;
        let (ratio, name) = (with_interval(worst.ratio, format), self.name(worst.row));
        Some(format!(" The worst single case is {ratio} for {name}."))
    }

    /// A sentence or two for each IOTLB probe.
    pub(super) fn probe_findings(&self) -> Vec<String> {
        let probes = self.run.probes.iter().filter(|probe| probe.problem.is_none());
        probes.filter_map(|probe| finding(probe, &self.run.probes)).collect()
    }
}

/// `noise` is sorted by ratio. `is_all` says that no other set-up is compared.
fn inside_the_noise(noise: &[&VariantRatios], is_all: bool, format: Format) -> Option<String> {
    let intervals = noise.iter().filter_map(|ratios| ratios.overall.estimate().interval);
    let (low, high) = intervals.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
    let who = match (noise.len(), is_all) {
        (..=MOST_NAMED, _) => listed(noise.iter().map(|s| s.variant.to_string())),
        (count, true) => format!("all {count} set-ups"),
        (count, false) => format!("the other {count} set-ups"),
    };
    let mut measured = [noise.first()?, noise.last()?].map(|s| format(s.overall.value())).to_vec();
    measured.dedup();
    let (measured, low, high) = (measured.join(" to "), format(low), format(high));
    Some(format!(
        "the difference is inside the noise for {who} ({measured}, but could be {low} to {high})"
    ))
}

fn finding(probe: &Probe, all: &[Probe]) -> Option<String> {
    let (first, last) = (probe.points.first()?.pages, probe.points.last()?.pages);
    let timed = match probe.step() {
        Some(step) => {
            let cost = text::time(step.miss_cost_ns.value);
            let range = text::interval(step.miss_cost_ns, text::time).unwrap_or_default();
            let (entries, overflow) = (step.entries, step.overflow);
            let place = format!("between {entries} and {overflow} pages");
            if probe.is_control() {
                format!("latency rises by {cost} ({range}) {place}, with no IOTLB in use")
            } else if probe.iotlb(all).is_none() {
                format!(
                    "latency rises by {cost} ({range}) {place}, but under phys too: not the IOTLB"
                )
            } else {
                format!(
                    "{entries} entries, and a miss costs {cost} ({range}). The step lies {place}"
                )
            }
        }
        None if probe.has_enough_runs() => format!("no step found from {first} to {last} pages"),
        None => format!(
            "no step found, but the runs from {first} to {last} pages are too few to show one: \
             raise --max-pages, --max-span or --repeat"
        ),
    };
    let counted = match probe.counted_step() {
        Some((fits, overflows)) => {
            format!(" By QEMU's exact count, misses set in between {fits} and {overflows} pages.")
        }
        None => String::new(),
    };
    Some(format!("{}: {timed}.{counted}", probe.variant()))
}

fn with_interval(ratio: Ratio, format: Format) -> String {
    let range = text::interval(ratio.estimate(), format).unwrap_or("one repeat".into());
    format!("{} ({range})", format(ratio.value()))
}

/// `a, b and c`.
fn listed(items: impl Iterator<Item = String>) -> String {
    match &items.collect::<Vec<_>>()[..] {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        one => one.concat(),
    }
}
