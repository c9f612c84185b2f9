//! Holding each row against the one that it is meant to be compared with.

use std::collections::BTreeMap;
use std::fmt;

use super::labels::{Condition, Variant};
use super::rows::Row;
use crate::format::run::Mode;
use crate::statistics::{Ratio, Sample};
use crate::text::{self, Format};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Baseline {
    /// Physical addresses, with the same page size where there are any.
    Phys,
    /// The same mode on 2 MiB pages.
    HugePages,
    /// The same mode and page size with everything mapped up front.
    Static,
    /// The same kernel engine in an identity domain.
    Identity,
    /// One of the kernel's engines, in an identity domain where there is one.
    Kernel(Mode),
}

impl Baseline {
    const ALL: [Self; 7] = [
        Self::Phys,
        Self::HugePages,
        Self::Static,
        Self::Kernel(Mode::IoUring),
        Self::Kernel(Mode::IoUringPoll),
        Self::Kernel(Mode::IoUringCmd),
        Self::Identity,
    ];

    fn find<'a>(self, row: &Row, rows: &'a [Row]) -> Option<&'a Row> {
        let own = &row.variant;
        let on_huge_pages = Variant { page_size: Some(2 << 20), ..own.clone() };
        let mapped_up_front = Variant { policy: None, sidecore: false, ..own.clone() };
        let untranslated = Variant { domain: None, ..own.clone() };
        let suits = |base: &Variant| match self {
            Self::Phys => base.mode == Mode::Phys && matches!(own.mode, Mode::Vfio | Mode::Iommufd),
            Self::HugePages => *base == on_huge_pages,
            Self::Static => *base == mapped_up_front,
            Self::Identity => *base == untranslated,
            // The kernel's other engines are held against io_uring alone.
            Self::Kernel(mode) => {
                base.mode == mode && (!own.mode.is_kernel() || mode == Mode::IoUring)
            }
        };
        let candidates =
            rows.iter().filter(|b| suits(&b.variant) && b.condition.agrees_with(&row.condition));
        // Of equals, such as the kernel with and without an option of its own, the fastest counts.
        let mut candidates: Vec<_> = candidates.collect();
        let rate = |row: &Row| row.mean_iops().unwrap_or(0.0);
        candidates.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
        let base = candidates.into_iter().min_by_key(|base| {
            let Row { variant, condition, .. } = base;
            (variant.page_size != own.page_size, variant, *condition != row.condition)
        })?;
        (base.variant != *own).then_some(base)
    }

    /// Overheads read best as a percentage, and leads as a factor.
    pub(crate) fn format(self) -> Format {
        match self {
            Self::Phys | Self::HugePages | Self::Static | Self::Identity => text::change,
            Self::Kernel(_) => text::factor,
        }
    }
}

impl fmt::Display for Baseline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Phys => f.write_str("phys"),
            Self::HugePages => f.write_str("2m"),
            Self::Static => f.write_str("static"),
            Self::Identity => f.write_str("identity"),
            Self::Kernel(mode) => mode.fmt(f),
        }
    }
}

/// A row's IOPS over its baseline's.
pub(crate) struct Pair<'a> {
    pub(crate) row: &'a Row,
    pub(crate) base: &'a Row,
    pub(crate) ratio: Ratio,
}

/// One variant's ratios to a baseline.
pub(crate) struct VariantRatios<'a> {
    pub(crate) variant: &'a Variant,
    pub(crate) pairs: Vec<Pair<'a>>,
    /// The geometric mean of all pairs.
    pub(crate) overall: Ratio,
}

impl VariantRatios<'_> {
    pub(crate) fn under(&self, condition: &Condition) -> Option<Ratio> {
        let found = self.pairs.binary_search_by_key(&condition, |pair| &pair.row.condition);
        Some(self.pairs[found.ok()?].ratio)
    }
}

/// All that can be held against one baseline.
pub(crate) struct Comparison<'a> {
    pub(crate) baseline: Baseline,
    pub(crate) variants: Vec<VariantRatios<'a>>,
}

impl<'a> Comparison<'a> {
    /// One for each baseline that the sorted `rows` have.
    pub(crate) fn all(rows: &'a [Row]) -> Vec<Self> {
        let all = Baseline::ALL.into_iter().map(|baseline| Self::new(baseline, rows));
        all.filter(|comparison| !comparison.variants.is_empty()).collect()
    }

    fn new(baseline: Baseline, rows: &'a [Row]) -> Self {
        let mut by_variant = BTreeMap::<_, Vec<_>>::new();
        for peers in rows.chunk_by(|a, b| a.condition.has_job_of(&b.condition)) {
            for row in peers {
                if let Some(base) = baseline.find(row, peers)
                    && let (Some(ours), Some(theirs)) = (&row.iops, &base.iops)
                    && let Some(ratio) = ours.ratio_to(theirs)
                {
                    by_variant.entry(&row.variant).or_default().push(Pair { row, base, ratio });
                }
            }
        }
        let ratios = |(variant, pairs): (_, Vec<Pair<'a>>)| {
            let (own, base): (Vec<_>, Vec<_>) =
                pairs.iter().filter_map(|p| p.row.iops.as_ref().zip(p.base.iops.as_ref())).unzip();
            let overall = Sample::pooled(&own).ratio_to(&Sample::pooled(&base))?;
            Some(VariantRatios { variant, pairs, overall })
        };
        Self { baseline, variants: by_variant.into_iter().filter_map(ratios).collect() }
    }

    /// The baseline. A kernel engine that did not have its best case is named with its domain.
    pub(crate) fn in_words(&self) -> String {
        let name = match self.baseline {
            Baseline::Phys => "physical addresses".into(),
            Baseline::HugePages => "2 MiB pages in the same mode".into(),
            Baseline::Static => "static mapping".into(),
            Baseline::Identity => "the same kernel engine in an identity domain".into(),
            Baseline::Kernel(Mode::IoUringPoll) => "polled io_uring".into(),
            Baseline::Kernel(mode) => mode.to_string(),
        };
        let mut pairs = self.variants.iter().flat_map(|ratios| &ratios.pairs);
        match pairs.find_map(|pair| pair.base.variant.domain.as_ref()) {
            Some(domain) => format!("{name} in a {domain} domain"),
            None => name,
        }
    }

    pub(crate) fn ratio(&self, row: &Row) -> Option<Ratio> {
        let ratios = self.variants.iter().find(|ratios| *ratios.variant == row.variant)?;
        ratios.under(&row.condition)
    }
}
