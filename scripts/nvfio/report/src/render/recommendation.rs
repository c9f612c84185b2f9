//! What a report opens with: a few short sentences, and the settings to copy.

use serde::Serialize;

use super::iotlb::pages;
use super::summary::Summary;
use crate::analysis::page_size::{PageSizeAnswer, USUAL_SPAN, iotlbs};
use crate::analysis::study::HARMLESS_LOSS;
use crate::format::cell::{Mode, Problem};
use crate::format::question::Question;
use crate::format::run::Origin;
use crate::paired::Outcome;
use crate::text;

const MOST_SENTENCES: usize = 5;

/// `answer.json` has it as it is, so a field is never renamed or dropped.
#[derive(Serialize)]
pub(super) struct Recommendation {
    pub(super) sentences: Vec<String>,
    page_size: Option<String>,
    kernel_parameters: Vec<&'static str>,
    /// The command that reserves them.
    hugepages: Option<String>,
    engine_options: Vec<String>,
}

impl Recommendation {
    /// The settings, each under a comment that says where it goes.
    pub(super) fn lines(&self) -> Vec<String> {
        let kernel = Some(self.kernel_parameters.join(" ")).filter(|line| !line.is_empty());
        let parts = [
            ("# On the kernel's command line:", Vec::from_iter(kernel)),
            ("# Hugepages for one thread's buffers:", Vec::from_iter(self.hugepages.clone())),
            ("# In a job file for nvfio's engine:", self.engine_options.clone()),
        ];
        let parts = parts.into_iter().filter(|(_, lines)| !lines.is_empty());
        parts.flat_map(|(comment, lines)| std::iter::once(comment.into()).chain(lines)).collect()
    }
}

impl Summary<'_> {
    pub(super) fn recommendation(&self) -> Recommendation {
        let leading = |question| self.statements(question).into_iter().next();
        let others =
            [Question::Iommu, Question::Kernel, Question::Policy, Question::Assign, Question::Api];
        let (open, known): (Vec<_>, Vec<_>) =
            others.into_iter().filter_map(leading).partition(|it| it.outcome() == Outcome::Unknown);
        let (open_domain, domain): (Vec<_>, Vec<_>) =
            leading(Question::Domain).into_iter().partition(|it| it.outcome() == Outcome::Unknown);
        let sentences =
            [self.missing_iommu(), self.failures(), self.verification()].into_iter().flatten();
        let sentences = sentences
            .chain(domain.into_iter().map(|it| it.text))
            .chain(self.page_advice())
            .chain(known.into_iter().map(|it| it.text))
            .chain(self.counts_in_words().into_iter().map(|it| it.to_string()))
            .chain(self.highest_rate())
            .chain(open_domain.into_iter().chain(open).map(|it| it.text));
        let size = self.page_size.and_then(PageSizeAnswer::size);
        Recommendation {
            sentences: sentences.take(MOST_SENTENCES).collect(),
            page_size: self.page_size.map(|_| size.map_or("any".into(), text::size)),
            kernel_parameters: self.kernel_parameters(),
            hugepages: size.and_then(|size| self.hugepages(size)),
            engine_options: Vec::from_iter(
                size.map(|size| format!("dma_page_size={}", text::size(size))),
            ),
        }
    }

    pub(super) fn missing_iommu(&self) -> Option<String> {
        let is_missing = !self.run.has_iommu() && self.run.platform.origin() != Origin::Simulated;
        (is_missing && self.run.study.is_some()).then(|| {
            "This machine has no IOMMU in use, so only 1 of the study's questions can be answered: \
             how far nvfio is ahead of the kernel."
                .into()
        })
    }

    fn failures(&self) -> Option<String> {
        let cells = self.run.needed_cells().map(|cell| &cell.problem);
        let problems =
            Vec::from_iter(cells.chain(self.run.probes.iter().map(|probe| &probe.problem)));
        let failed =
            problems.iter().filter(|it| matches!(it, Some(Problem::Failed { .. }))).count();
        (failed > 0).then(|| {
            format!(
                "{failed} of {} failed, for the reasons below.",
                text::plural(problems.len(), "set-up")
            )
        })
    }

    fn verification(&self) -> Option<String> {
        let verifying = Vec::from_iter(self.rows.iter().filter(|row| row.remarks.verifies));
        let has_failed =
            self.run.cells.iter().any(|it| matches!(it.problem, Some(Problem::Failed { .. })));
        let is_sound =
            verifying.iter().all(|row| !row.remarks.is_unverified && row.remarks.errors == 0);
        let cells =
            std::collections::BTreeSet::from_iter(verifying.iter().map(|row| &row.settings));
        (is_sound && !has_failed && !cells.is_empty()).then(|| {
            format!("The data verified in {}, with 0 errors.", text::plural(cells.len(), "set-up"))
        })
    }

    /// Up to two sentences.
    pub(super) fn page_advice(&self) -> Vec<String> {
        let statements = self.statements(Question::PageSize);
        let loses = |it: &&super::findings::Statement| it.cited.iter().any(|it| it.is_loss());
        let evidence =
            statements.iter().find(loses).or(statements.first()).map(|it| it.text.clone());
        let has_own_job = self.run.study.as_ref().is_some_and(|study| study.has_own_job);
        let goes_by_probe = !has_own_job && !iotlbs(self.run).is_empty();
        let (miss, bound) = (self.miss_in_words(), self.bound_in_words().filter(|_| goes_by_probe));
        let size = self.page_size.and_then(PageSizeAnswer::size);
        let reach = self.reach_in_words(size.unwrap_or(0)).filter(|_| miss.is_some());
        let reason = reach.map_or(String::new(), |reach| format!(": {reach}"));
        let advice = match self.page_size {
            Some(PageSizeAnswer::Size(size)) => Some(format!("Use {}{reason}.", pages(size))),
            Some(PageSizeAnswer::AtLeast(size)) => Some(format!(
                "Use {} or larger ones, between which the runs could not tell.",
                pages(size)
            )),
            Some(PageSizeAnswer::Any) if has_own_job => {
                let (metric, _) = self
                    .findings
                    .iter()
                    .find(|it| it.is_main)
                    .map(|it| it.metric.in_words())
                    .unzip();
                let (metric, loss) = (metric.unwrap_or_default(), text::percent(HARMLESS_LOSS));
                return vec![format!(
                    "Any page size will do for this job: smaller pages cost less than {loss} in {metric}."
                )];
            }
            Some(PageSizeAnswer::Any) => {
                return Vec::from_iter(
                    bound.map(|bound| format!("Any page size will do: {bound}.")).or(evidence),
                );
            }
            // What the probe knows holds, however noisy the job's runs are.
            None if has_own_job => miss.clone(),
            None => bound
                .map(|bound| format!("The probe could not tell which page size to use: {bound}.")),
        };
        let detail =
            if goes_by_probe { miss.or(evidence.filter(|_| size.is_some())) } else { evidence };
        advice.into_iter().chain(detail).collect()
    }

    /// The most protection that was shown to cost the kernel's driver nothing, or else the setting
    /// that was shown to cost less than `strict`.
    fn kernel_parameters(&self) -> Vec<&'static str> {
        let losses = |domain: &str| {
            let findings =
                self.findings.iter().filter(|it| it.question == Question::Domain && it.is_main);
            Vec::from_iter(findings.filter(|it| it.subject.1.domain.as_deref() == Some(domain)))
        };
        let (strict, lazy) = (losses("strict"), losses("lazy"));
        let worst = |all: &[&crate::analysis::finding::Finding]| {
            all.iter().map(|it| it.loss()).reduce(f64::max)
        };
        if !strict.is_empty() && strict.iter().all(|it| it.outcome() == Outcome::Alike) {
            vec!["iommu.passthrough=0", "iommu.strict=1"]
        } else if strict.iter().any(|it| it.is_loss())
            && !lazy.is_empty()
            && worst(&lazy) < worst(&strict)
        {
            vec!["iommu.passthrough=0", "iommu.strict=0"]
        } else {
            Vec::new()
        }
    }

    fn hugepages(&self, size: u64) -> Option<String> {
        let engines = self.rows.iter().filter(|row| row.variant.mode != Mode::Phys);
        let span = engines.filter_map(|row| Some(row.mapping.as_ref()?.span)).max();
        let count = span.unwrap_or(USUAL_SPAN).div_ceil(size);
        let file = format!("/sys/kernel/mm/hugepages/hugepages-{}kB/nr_hugepages", size >> 10);
        (size >= 2 << 20).then(|| format!("echo {count} | sudo tee {file}"))
    }
}
