//! Which page size to use.

use std::collections::BTreeMap;

use super::finding::Finding;
use super::iotlb::IotlbEstimate;
use super::study::HARMLESS_LOSS;
use crate::format::cell::Problem;
use crate::format::probe::Probe;
use crate::format::question::Question;
use crate::format::run::RunRecord;
use crate::paired::Outcome;

/// Without a job of the user's, the advice is for this much buffer memory.
pub const USUAL_SPAN: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PageSizeAnswer {
    Any,
    /// The smallest that loses nothing.
    Size(u64),
    /// A smaller size loses, and whether a larger one gains is open.
    AtLeast(u64),
}

impl PageSizeAnswer {
    pub(crate) fn size(self) -> Option<u64> {
        match self {
            Self::Any => None,
            Self::Size(bytes) | Self::AtLeast(bytes) => Some(bytes),
        }
    }
}

/// The probes of the first mode that has an IOTLB, by rising page size.
pub(crate) fn iotlbs(run: &RunRecord) -> Vec<(&Probe, IotlbEstimate)> {
    let probes = run.probes.iter().filter(|probe| !probe.is_control());
    let mut all: Vec<_> = probes.filter_map(|it| Some((it, it.iotlb(&run.probes)?))).collect();
    let mode = all.first().map(|(probe, _)| probe.mode);
    all.retain(|(probe, _)| Some(probe.mode) == mode);
    all.sort_by_key(|(probe, _)| probe.page_size);
    all
}

/// `None` where the run could not tell.
pub(crate) fn page_size(run: &RunRecord, findings: &[Finding]) -> Option<PageSizeAnswer> {
    let has_own_job = run.study.as_ref().is_some_and(|study| study.has_own_job);
    let (iotlbs, measured) = (iotlbs(run), by_findings(run, findings, has_own_job));
    let answer = if has_own_job || iotlbs.is_empty() {
        measured
    } else if iotlbs.iter().any(|(_, iotlb)| iotlb.step.is_some()) {
        by_iotlbs(&iotlbs)
    } else if matches!(measured, Some(PageSizeAnswer::Size(_) | PageSizeAnswer::AtLeast(_))) {
        measured
    } else {
        iotlbs[0].1.is_precise().then_some(PageSizeAnswer::Any)
    };
    // A size that failed is not known to be as good as the others.
    let has_failed = |problem: &Option<Problem>| matches!(problem, Some(Problem::Failed { .. }));
    let cells = run.cells.iter().filter(|cell| Question::PageSize.needs(&cell.settings));
    let cells =
        cells.filter(|cell| cell.settings.policy.as_deref().is_none_or(|it| it == "static"));
    let cells =
        cells.filter_map(|cell| Some((cell.settings.page_size?, has_failed(&cell.problem))));
    let mut failures = BTreeMap::<_, bool>::new();
    for (size, failed) in
        cells.chain(run.probes.iter().map(|it| (it.page_size, has_failed(&it.problem))))
    {
        *failures.entry(size).or_default() |= failed;
    }
    match answer {
        Some(PageSizeAnswer::Any) if failures.values().any(|&failed| failed) => {
            failures.into_iter().find(|(_, failed)| !failed).map(|it| PageSizeAnswer::Size(it.0))
        }
        answer => answer,
    }
}

/// The smallest size whose IOTLB holds [`USUAL_SPAN`], or else the largest of several.
fn by_iotlbs(iotlbs: &[(&Probe, IotlbEstimate)]) -> Option<PageSizeAnswer> {
    for (probe, iotlb) in iotlbs {
        let needed = USUAL_SPAN.div_ceil(probe.page_size);
        match iotlb.step {
            Some(step) if step.outgrows <= needed => {}
            Some(step) if step.fits >= needed => {
                return Some(PageSizeAnswer::Size(probe.page_size));
            }
            None if needed == 1 || iotlb.is_precise() && iotlb.largest >= needed => {
                return Some(PageSizeAnswer::Size(probe.page_size));
            }
            _ => return None,
        }
    }
    iotlbs[1..].last().map(|(probe, _)| PageSizeAnswer::Size(probe.page_size))
}

/// Goes down from the largest size, until the next one loses.
fn by_findings(run: &RunRecord, findings: &[Finding], has_own_job: bool) -> Option<PageSizeAnswer> {
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    for finding in findings.iter().filter(|it| it.question == Question::PageSize) {
        let sizes = finding.base.1.page_size.zip(finding.subject.1.page_size);
        let sizes = sizes.map(|(base, subject)| (base.max(subject), base.min(subject)));
        sizes.into_iter().for_each(|sizes| steps.entry(sizes).or_default().push(finding));
    }
    let least = if has_own_job { HARMLESS_LOSS } else { 0.0 };
    let differs = |it: &&&Finding| it.differs() && it.loss().abs() >= least;
    let is_harmless = |it: &&Finding| {
        let ends = it.effect.and_then(|effect| effect.ratio.interval);
        let worst =
            ends.map(|(low, high)| if it.metric.sign() > 0.0 { high - 1.0 } else { 1.0 - low });
        it.outcome() == Outcome::Alike || worst.is_some_and(|loss| loss < least)
    };
    let (mut is_open, mut is_shown, mut are_alike) = (false, true, true);
    for (&(larger, smaller), step) in steps.iter().rev() {
        // A sweep compares larger pages with 2 MiB too, and their gain is then the loss.
        if step.iter().filter(differs).any(|it| {
            it.is_loss() == (it.subject.1.page_size == Some(smaller))
                && (it.is_main || it.is_loss())
        }) {
            return Some(if is_open {
                PageSizeAnswer::AtLeast(larger)
            } else {
                PageSizeAnswer::Size(larger)
            });
        }
        let is_settled = step.iter().filter(|it| it.is_main).all(is_harmless);
        let span = step.iter().map(|it| it.subject.0.span.unwrap_or(u64::MAX)).max();
        let holds_span = iotlbs(run).iter().any(|(probe, iotlb)| {
            probe.page_size == smaller
                && iotlb.step.map(|it| it.fits.saturating_mul(smaller)) >= span
        });
        is_open |= !is_settled && !holds_span;
        is_shown &= is_settled;
        are_alike &= !step.iter().filter(differs).any(|it| it.is_main);
    }
    let &(_, smallest) = steps.keys().next().filter(|_| is_shown)?;
    Some(if are_alike { PageSizeAnswer::Any } else { PageSizeAnswer::Size(smallest) })
}
