//! `answer.json`: a study's findings for programs. A field is never renamed or dropped.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::effect::Paragraph;
use super::summary::Summary;
use crate::analysis::finding::Finding;
use crate::analysis::page_size::iotlbs;
use crate::format::metric::Metric;
use crate::format::question::Question;
use crate::format::run::Origin;
use crate::format::study::StudyRecord;
use crate::paired::Outcome;
use crate::text;

pub(super) fn json(summary: &Summary, study: &StudyRecord) -> Result<String> {
    let run = summary.run;
    let page_sizes = BTreeSet::from_iter(run.cells.iter().filter_map(|it| it.settings.page_size));
    let sentence = |Paragraph { heading, text }| Value::from(format!("{heading}: {text}"));
    let precision = run.stopping.and_then(|stopping| stopping.precision);
    let [mapping, estimates] = summary.mapping_json();
    let answer = json!({
        "emulated": run.platform.origin() != Origin::Hardware,
        "blank_reads": summary.blank_reads.is_some(),
        "page_size": summary.page_size.map(|it| it.size().map_or("any".into(), text::size)),
        "recommendation": summary.recommendation(),
        "margin": study.criteria(Question::Iommu, Metric::Iops, precision).margin,
        "full_depth": study.saturation.filter(|it| it.depth < it.deepest).map(|it| it.depth),
        "largest_depth": study.saturation.map(|it| it.deepest),
        "limit": summary.limit(),
        "iotlb": Value::from_iter(page_sizes.into_iter().map(|size| iotlb(summary, study, size))),
        "comparisons": Value::from_iter(summary.findings.iter().map(comparison)),
        "mapping": mapping,
        "estimates": estimates,
        "seconds_needed": summary.time_needed().map(f64::ceil),
        "sentences": Value::from_iter(summary.answer().into_iter().map(sentence)),
    });
    Ok(serde_json::to_string_pretty(&answer)? + "\n")
}

fn iotlb(summary: &Summary, study: &StudyRecord, page_size: u64) -> Value {
    let probed = iotlbs(summary.run).into_iter().find(|(probe, _)| probe.page_size == page_size);
    let probed = probed.map(|(_, iotlb)| iotlb);
    let (step, bytes) =
        (probed.and_then(|it| it.step), |pages: u64| pages.saturating_mul(page_size));
    let cost = step.and(probed).map(|it| it.extra_ns);
    let reach = study.reaches.iter().find(|reach| reach.page_size == page_size);
    let [fits, outgrows] = reach.map(|reach| summary.bounds(reach)).unwrap_or_default();
    let tried = reach.into_iter().flat_map(|reach| [reach.fits, reach.outgrows]).flatten();
    let largest = tried.filter_map(|pair| summary.run.cells[pair.cell].settings.span).max();
    json!({
        "page_size": text::size(page_size),
        "entries": probed.and_then(|it| it.entries()),
        "miss_cost_ns": cost.map(|cost| cost.value),
        "miss_cost_low_ns": cost.and_then(|cost| Some(cost.interval?.0)),
        "miss_cost_high_ns": probed.and_then(|it| it.most_ns()),
        "fits_bytes": step.map(|step| bytes(step.fits)).or(fits),
        "outgrows_bytes": step.map(|step| bytes(step.outgrows)).or(outgrows),
        "largest_bytes": probed.map(|it| bytes(it.largest)).or(largest),
    })
}

fn comparison(finding: &Finding) -> Value {
    let (effect, unknown) = (finding.effect, finding.outcome() == Outcome::Unknown);
    let interval = effect.and_then(|effect| effect.ratio.interval);
    json!({
        "question": finding.question, "subject": finding.subject.0, "base": finding.base.0,
        "metric": finding.metric, "margin": effect.map(|effect| effect.criteria.margin),
        "value": effect.map(|it| it.values[0]), "base_value": effect.map(|it| it.values[1]),
        "outcome": finding.outcome(), "ratio": effect.map(|effect| effect.ratio.value),
        "low": interval.map(|it| it.0), "high": interval.map(|it| it.1),
        "rounds": effect.map_or(0, |effect| effect.rounds),
        "rounds_needed": effect.filter(|_| unknown).and_then(|effect| effect.rounds_needed()),
    })
}
