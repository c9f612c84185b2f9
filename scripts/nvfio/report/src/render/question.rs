//! The questions in words, for sweeps and studies alike.

use super::iotlb::pages;
use crate::analysis::comparison::Comparison;
use crate::analysis::labels::Variant;
use crate::format::cell::Mode;
use crate::format::metric::Metric;
use crate::format::question::Question;

impl Question {
    pub(super) fn heading(self) -> &'static str {
        match self {
            Self::Iommu => "What the IOMMU costs",
            Self::Api => "Whether IOMMUFD is faster than legacy VFIO",
            Self::PageSize => "Which page size",
            Self::Reach => "From what buffer size it matters",
            Self::Policy => "What tighter protection costs",
            Self::Copy => "Whether to copy or to map",
            Self::Mapping => "What mapping costs",
            Self::Kernel => "How far ahead of the kernel",
            Self::Domain => "What the IOMMU costs the kernel",
            Self::Assign => "What a virtual machine costs",
        }
    }

    /// A subject and its base, each to follow "with".
    pub(super) fn sides_in_words(self, subject: &Variant, base: &Variant) -> [String; 2] {
        let size = |it: &Variant| it.page_size.map(pages).unwrap_or_default();
        let mode =
            if subject.mode == Mode::Sim { String::new() } else { format!(" in {}", subject.mode) };
        let guest = if subject.assign.is_guest() {
            format!(" in a {} guest", subject.assign)
        } else {
            String::new()
        };
        let set_up = format!("{mode} on {}{guest}", size(subject));
        let domain = |it: &Variant| {
            it.domain.as_ref().map_or(String::new(), |it| format!(" in a {it} domain"))
        };
        match self {
            Self::Domain => [
                format!(
                    "the kernel's {} behind a {} IOMMU{guest}",
                    subject.mode,
                    subject.domain.as_deref().unwrap_or_default()
                ),
                "no translation".into(),
            ],
            Self::Reach if subject == base => {
                [format!("{}, one for each buffer", size(subject)), "buffers side by side".into()]
            }
            Self::PageSize | Self::Reach => [format!("{}{mode}{guest}", size(subject)), size(base)],
            Self::Iommu => [format!("the IOMMU{set_up}"), "physical addresses".into()],
            Self::Kernel => [
                format!("nvfio{set_up}"),
                format!("the kernel's {}{}", self.names_of(base).1, domain(base)),
            ],
            Self::Copy => [format!("copying{set_up}"), "strict mapping".into()],
            Self::Policy | Self::Mapping => [
                format!("the {} mapping policy{set_up}", subject.protection()),
                "static mapping".into(),
            ],
            Self::Api => ["IOMMUFD".into(), "legacy VFIO".into()],
            Self::Assign => [format!("a guest set up as {subject}"), "bare metal".into()],
        }
    }

    /// What a base stands for under this question: in a word, and in full.
    pub(super) fn names_of(self, base: &Variant) -> (String, String) {
        let (short, full) = match (self, base.mode) {
            (Self::Iommu, _) => ("phys", "physical addresses"),
            (Self::PageSize, _) => ("2m", "2 MiB pages in the same mode"),
            (Self::Policy, _) => ("static", "static mapping"),
            (Self::Copy, _) => ("strict", "strict mapping"),
            (Self::Domain, _) => ("identity", "the same kernel engine in an identity domain"),
            (Self::Assign, _) => ("bare metal", "bare metal"),
            (_, Mode::IoUringPoll) => ("io_uring-poll", "polled io_uring"),
            (_, mode) => return (mode.to_string(), mode.to_string()),
        };
        (short.into(), full.into())
    }
}

impl Comparison<'_> {
    fn names(&self) -> (String, String) {
        self.bases().next().map(|base| self.question.names_of(base)).unwrap_or_default()
    }

    pub(super) fn base_in_a_word(&self) -> String {
        self.names().0
    }

    /// A kernel engine that did not have its best case is named with its domain.
    pub(super) fn base_in_words(&self) -> String {
        let name = self.names().1;
        match self.bases().find_map(|base| Some((base.domain.as_ref()?, base.assign))) {
            Some((domain, assign)) if self.bases().all(|base| base.assign == assign) => {
                format!("{name} in a {domain} domain")
            }
            Some((domain, assign)) => format!("{name} (under {assign}, in a {domain} domain)"),
            None => name,
        }
    }

    pub(super) fn title(&self) -> String {
        let title = match self.question {
            Question::Kernel => format!("Ratio to {}", self.base_in_words()),
            question => question.heading().into(),
        };
        if self.metric == Metric::Iops {
            title
        } else {
            format!("{title}, in {}", self.metric.in_words().0)
        }
    }

    pub(super) fn explanation(&self) -> String {
        let detail = match self.question {
            Question::Iommu => {
                " Those have the same page size where they can. They cannot have 4 KiB pages, so a \
                 4k figure includes the cost of small pages."
            }
            Question::Assign => " That has the same kind of engine, with static mapping.",
            Question::Kernel => {
                " Where no domain is named, the kernel had its best case: identity."
            }
            _ => "",
        };
        format!(
            "The change in {} compared with {}.{detail}",
            self.metric.in_words().0,
            self.base_in_words()
        )
    }
}
