//! Holding each row against the one that it is meant to be compared with.

use std::collections::BTreeMap;
use std::fmt;

use super::labels::{Condition, Variant};
use super::rows::Row;
use crate::format::run::{Mode, Run};
use crate::paired::{Criteria, Effect, Ratios};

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
    /// The same kind of engine without a guest, and with as little protection as ran.
    BareMetal,
}

impl Baseline {
    const ALL: [Self; 8] = [
        Self::BareMetal,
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
            Self::BareMetal => {
                let is_alike =
                    base.mode == own.mode || !base.mode.is_kernel() && !own.mode.is_kernel();
                own.assign.is_guest()
                    && !base.assign.is_guest()
                    && is_alike
                    && base.policy.is_none()
            }
            _ if base.assign != own.assign => false,
            Self::Phys => base.mode == Mode::Phys && matches!(own.mode, Mode::Vfio | Mode::Iommufd),
            Self::HugePages => *base == on_huge_pages,
            Self::Static => *base == mapped_up_front,
            Self::Identity => *base == untranslated,
            // The kernel's other engines are compared with io_uring alone.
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
            let is_protected = self == Self::BareMetal && variant.mode != Mode::Phys;
            (is_protected, variant.page_size != own.page_size, variant, *condition != row.condition)
        })?;
        // One page is one entry of the IOTLB, whatever its size.
        let lies_on_one_page = |row: &Row| row.mapping.as_ref().is_some_and(|it| it.pages == 1);
        let is_moot = self == Self::HugePages && lies_on_one_page(row) && lies_on_one_page(base);
        (base.variant != *own && !is_moot).then_some(base)
    }

    /// For each variant, its sorted `rows` that have this baseline, each with that and its ratios.
    fn matches(self, rows: &[Row]) -> BTreeMap<&Variant, Vec<(&Row, &Row, Ratios)>> {
        let mut by_variant = BTreeMap::<_, Vec<_>>::new();
        for peers in rows.chunk_by(|a, b| a.condition.has_job_of(&b.condition)) {
            for row in peers {
                if let Some(base) = self.find(row, peers)
                    && let Some(ratios) = row.rates.over(&base.rates)
                {
                    by_variant.entry(&row.variant).or_default().push((row, base, ratios));
                }
            }
        }
        by_variant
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
            Self::BareMetal => f.write_str("bare metal"),
        }
    }
}

/// A row's IOPS over its baseline's.
pub(crate) struct Pair<'a> {
    pub(crate) row: &'a Row,
    pub(crate) base: &'a Row,
    pub(crate) effect: Effect,
}

/// One variant's ratios to a baseline.
pub(crate) struct VariantRatios<'a> {
    pub(crate) variant: &'a Variant,
    pub(crate) pairs: Vec<Pair<'a>>,
    /// The geometric mean of all pairs.
    pub(crate) overall: Effect,
}

impl VariantRatios<'_> {
    pub(crate) fn under(&self, condition: &Condition) -> Option<Effect> {
        let found = self.pairs.binary_search_by_key(&condition, |pair| &pair.row.condition);
        Some(self.pairs[found.ok()?].effect)
    }
}

/// All that can be compared with one baseline.
pub(crate) struct Comparison<'a> {
    pub(crate) baseline: Baseline,
    pub(crate) variants: Vec<VariantRatios<'a>>,
}

impl<'a> Comparison<'a> {
    /// One for each baseline that the sorted `rows` have. The overall figures share one risk, and
    /// those of single cells another.
    pub(crate) fn all(rows: &'a [Row], run: &Run) -> Vec<Self> {
        let matches = Baseline::ALL.map(|baseline| (baseline, baseline.matches(rows)));
        let lists = || matches.iter().flat_map(|(_, by_variant)| by_variant.values());
        let precision = run.stopping.and_then(|stopping| stopping.precision);
        let [overall, single] = [lists().count(), lists().map(Vec::len).sum()]
            .map(|comparisons| Criteria::new(comparisons, precision, precision.is_some()));
        let judge = |(variant, list): (_, Vec<(&'a Row, &'a Row, Ratios)>)| {
            let pooled = Ratios::pooled(&list.iter().map(|it| &it.2).collect::<Vec<_>>())?;
            let pair = |(row, base, ratios): (_, _, Ratios)| Pair {
                row,
                base,
                effect: ratios.effect(single),
            };
            let pairs = list.into_iter().map(pair).collect();
            Some(VariantRatios { variant, pairs, overall: pooled.effect(overall) })
        };
        let all = matches.into_iter().map(|(baseline, by_variant)| Self {
            baseline,
            variants: by_variant.into_iter().filter_map(judge).collect(),
        });
        all.filter(|comparison| !comparison.variants.is_empty()).collect()
    }

    /// The variants that the answer is about. The cost of a policy must not pass for the IOMMU's.
    pub(crate) fn subjects(&self) -> impl Iterator<Item = &VariantRatios<'a>> {
        self.variants.iter().filter(|ratios| {
            matches!(self.baseline, Baseline::Static | Baseline::Identity | Baseline::BareMetal)
                || !ratios.variant.mode.is_kernel() && ratios.variant.policy.is_none()
        })
    }

    /// The baseline. A kernel engine that did not have its best case is named with its domain.
    pub(crate) fn in_words(&self) -> String {
        let name = match self.baseline {
            Baseline::Phys => "physical addresses".into(),
            Baseline::HugePages => "2 MiB pages in the same mode".into(),
            Baseline::Static => "static mapping".into(),
            Baseline::Identity => "the same kernel engine in an identity domain".into(),
            Baseline::BareMetal => "bare metal".into(),
            Baseline::Kernel(Mode::IoUringPoll) => "polled io_uring".into(),
            Baseline::Kernel(mode) => mode.to_string(),
        };
        let pairs = || self.variants.iter().flat_map(|ratios| &ratios.pairs);
        match pairs()
            .find_map(|pair| Some((pair.base.variant.domain.as_ref()?, pair.base.variant.assign)))
        {
            Some((domain, assign)) if pairs().all(|pair| pair.base.variant.assign == assign) => {
                format!("{name} in a {domain} domain")
            }
            Some((domain, assign)) => format!("{name} (under {assign}, in a {domain} domain)"),
            None => name,
        }
    }

    pub(crate) fn effect(&self, row: &Row) -> Option<Effect> {
        let ratios = self.variants.iter().find(|ratios| *ratios.variant == row.variant)?;
        ratios.under(&row.condition)
    }
}
