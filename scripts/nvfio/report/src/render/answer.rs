//! What a run found, in a few sentences.

use super::effect::{EffectGroup, Paragraph, Scale};
use super::summary::Summary;
use crate::analysis::comparison::{Comparison, VariantRatios};
use crate::format::run::Probe;
use crate::paired::Outcome;
use crate::text;

impl Summary<'_> {
    /// A paragraph for each question that the run can answer.
    pub(super) fn answer(&self) -> Vec<Paragraph> {
        if let Some(findings) = &self.findings {
            return findings.answer().into_iter().chain(self.hosts_in_words()).collect();
        }
        let comparisons =
            self.comparisons.iter().filter_map(|comparison| self.compared(comparison));
        let extremes =
            if self.run.counted { self.counts_in_words() } else { Vec::from_iter(self.fastest()) };
        let probes = self.probe_findings().map(|text| Paragraph { heading: "IOTLB", text });
        let answer: Vec<_> =
            comparisons.chain(self.hosts_in_words()).chain(extremes).chain(probes).collect();
        let nothing =
            if self.rows.is_empty() { "Nothing was measured." } else { "No rate can be given." };
        let nothing = Paragraph { heading: "No answer", text: nothing.into() };
        if answer.is_empty() { vec![nothing] } else { answer }
    }

    /// Those that the answer speaks of.
    pub(super) fn effects(&self) -> Vec<EffectGroup> {
        let group = |comparison: &Comparison| EffectGroup {
            title: format!("Compared with {}", comparison.base_in_words()),
            scale: comparison.question.scale(),
            effects: comparison.subjects().map(|it| (it.variant.to_string(), it.overall)).collect(),
        };
        let mut groups = match &self.findings {
            Some(findings) => findings.effects(),
            None => self.comparisons.iter().map(group).collect(),
        };
        groups.retain(|group| !group.effects.is_empty());
        groups
    }

    fn fastest(&self) -> Option<Paragraph> {
        let rates = self.rows.iter().filter_map(|row| Some((row.mean_iops()?, row)));
        let (iops, row) = rates.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let text = format!("{} IOPS, with {}.", text::count(iops), self.name(row));
        Some(Paragraph { heading: "The highest rate", text })
    }

    fn compared(&self, comparison: &Comparison) -> Option<Paragraph> {
        let scale = comparison.question.scale();
        let mut variants: Vec<_> = comparison.subjects().collect();
        variants.sort_by(|a, b| a.overall.ratio.value.total_cmp(&b.overall.ratio.value));
        let case = |it: &&VariantRatios| (format!("for {}", it.variant), it.overall);
        let clauses = scale.clauses(&Vec::from_iter(variants.iter().map(case)))?;
        let worst = self.worst_case(&variants, scale).unwrap_or_default();
        let text = format!("Compared with {}, {clauses}.{worst}", comparison.base_in_words());
        Some(Paragraph { heading: comparison.question.heading(), text })
    }

    /// A loss in one cell that the mean over all cells would hide.
    fn worst_case(&self, variants: &[&VariantRatios], scale: Scale) -> Option<String> {
        let losses = variants.iter().flat_map(|ratios| {
            let least = match (ratios.overall.outcome(), ratios.overall.ratio.interval) {
                (Outcome::Differs, Some((low, _))) => low,
                _ => 1.0,
            };
            let losses = ratios.pairs.iter().filter(|pair| pair.effect.is_loss());
            losses.filter(move |pair| pair.effect.ratio.value < least)
        });
        let worst = losses.min_by(|a, b| a.effect.ratio.value.total_cmp(&b.effect.ratio.value))?;
        let (figure, name) = (scale.figure(&worst.effect), self.name(worst.row));
        Some(format!(" The worst single case is {figure} for {name}."))
    }

    /// A sentence or two for each IOTLB probe.
    fn probe_findings(&self) -> impl Iterator<Item = String> {
        let probes = self.run.probes.iter().filter(|probe| probe.problem.is_none());
        probes.filter_map(|probe| finding(probe, &self.run.probes))
    }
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
