//! `answer.json`: a study's findings for programs. A field is never renamed or dropped.

use anyhow::Result;
use serde_json::{Value, json};

use super::effect::Paragraph;
use crate::analysis::study::{Finding, Findings, PageSizeAnswer};
use crate::format::run::Origin;
use crate::format::study::Reach;
use crate::paired::Outcome;
use crate::text;

pub(super) fn json(findings: &Findings, has_blank_reads: bool) -> Result<String> {
    let (run, study) = (findings.run, findings.study);
    let page_size = findings.page_size().map(|answer| match answer {
        PageSizeAnswer::Any => "any".into(),
        PageSizeAnswer::Size(bytes) => text::size(bytes),
    });
    let reach = |reach: &Reach| {
        let [fits, outgrows] = findings.bounds(reach);
        let tried = [reach.fits, reach.outgrows].into_iter().flatten();
        let largest = tried.filter_map(|pair| run.cells[pair.cell].settings.span).max();
        json!({
            "page_size": text::size(reach.page_size), "fits_bytes": fits,
            "outgrows_bytes": outgrows, "largest_bytes": largest,
        })
    };
    let comparison = |finding: &Finding| {
        let (effect, unknown) = (finding.effect, finding.outcome() == Outcome::Unknown);
        let interval = effect.and_then(|effect| effect.ratio.interval);
        json!({
            "question": finding.question, "subject": finding.subject, "base": finding.base,
            "outcome": finding.outcome(), "ratio": effect.map(|effect| effect.ratio.value),
            "low": interval.map(|it| it.0), "high": interval.map(|it| it.1),
            "rounds": effect.map_or(0, |effect| effect.rounds),
            "rounds_needed": effect.filter(|_| unknown).and_then(|effect| effect.rounds_needed()),
        })
    };
    let sentence = |Paragraph { heading, text }| Value::from(format!("{heading}: {text}"));
    let answer = json!({
        "emulated": run.platform.origin() != Origin::Hardware,
        "blank_reads": has_blank_reads,
        "page_size": page_size,
        "margin": findings.criteria.margin,
        "full_depth": study.saturation.filter(|it| it.depth < it.deepest).map(|it| it.depth),
        "largest_depth": study.saturation.map(|it| it.deepest),
        "iotlb": Value::from_iter(study.reaches.iter().map(reach)),
        "comparisons": Value::from_iter(findings.all.iter().map(comparison)),
        "seconds_needed": findings.time_needed().map(f64::ceil),
        "sentences": Value::from_iter(findings.answer().into_iter().map(sentence)),
    });
    Ok(serde_json::to_string_pretty(&answer)? + "\n")
}
