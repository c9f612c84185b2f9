//! A sweep's answers: each row, compared with its base under each question.

use std::collections::BTreeMap;

use super::labels::{Condition, Variant};
use super::rows::Row;
use crate::format::question::Question;
use crate::format::run::{Mode, Run};
use crate::paired::{Criteria, Effect, Ratios};

/// What a sweep asks, each with the mode that its bases must have.
const ASKED: [(Question, Option<Mode>); 8] = [
    (Question::Assign, None),
    (Question::Iommu, None),
    (Question::PageSize, None),
    (Question::Policy, None),
    (Question::Kernel, Some(Mode::IoUring)),
    (Question::Kernel, Some(Mode::IoUringPoll)),
    (Question::Kernel, Some(Mode::IoUringCmd)),
    (Question::Domain, None),
];
/// A sweep compares every page size with this one.
const USUAL_PAGE: u64 = 2 << 20;

/// Of the `peers` that may be a row's base, the one with least protection and the nearest settings.
fn base_of<'a>(
    row: &Row,
    peers: &'a [Row],
    question: Question,
    mode: Option<Mode>,
) -> Option<&'a Row> {
    let own = &row.variant;
    // One page is one entry of the IOTLB, whatever its size.
    let lies_on_one_page = |row: &Row| row.mapping.as_ref().is_some_and(|it| it.pages == 1);
    let suits = |base: &&Row| {
        let shows_pages = base.variant.page_size == Some(USUAL_PAGE)
            && !(lies_on_one_page(row) && lies_on_one_page(base));
        // A kernel engine in its best domain is its own base, and so has none.
        (question.is_base_for(own, &base.variant) || mode.is_some() && base.variant == *own)
            && mode.is_none_or(|mode| base.variant.mode == mode)
            && (question != Question::PageSize || shows_pages)
            && base.condition.agrees_with(&row.condition)
    };
    // Of equals, such as the kernel with and without an option of its own, the fastest counts.
    let mut candidates: Vec<_> = peers.iter().filter(suits).collect();
    let rate = |row: &Row| row.mean_iops().unwrap_or(0.0);
    candidates.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    let base = candidates.into_iter().min_by_key(|base| {
        let Row { variant, condition, .. } = base;
        let is_protected = question == Question::Assign && variant.mode != Mode::Phys;
        (is_protected, variant.page_size != own.page_size, variant, *condition != row.condition)
    });
    base.filter(|base| question.is_base_for(own, &base.variant))
}

/// A row, its base, and their ratios.
type Match<'a> = (&'a Row, &'a Row, Ratios);

/// For each variant, those of its sorted `rows` that have a base.
fn matches(
    rows: &[Row],
    question: Question,
    mode: Option<Mode>,
) -> BTreeMap<&Variant, Vec<Match<'_>>> {
    let mut by_variant = BTreeMap::<_, Vec<_>>::new();
    for peers in rows.chunk_by(|a, b| a.condition.has_job_of(&b.condition)) {
        for row in peers {
            if let Some(base) = base_of(row, peers, question, mode)
                && let Some(ratios) = row.rates.over(&base.rates)
            {
                by_variant.entry(&row.variant).or_default().push((row, base, ratios));
            }
        }
    }
    by_variant
}

/// A row's IOPS over its base's.
pub(crate) struct Pair<'a> {
    pub(crate) row: &'a Row,
    pub(crate) base: &'a Row,
    pub(crate) effect: Effect,
}

/// One variant's ratios to its bases.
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

/// All that answers one question.
pub(crate) struct Comparison<'a> {
    pub(crate) question: Question,
    pub(crate) variants: Vec<VariantRatios<'a>>,
}

impl<'a> Comparison<'a> {
    /// One for each question that the sorted `rows` answer. The overall figures share one risk, and
    /// those of single cells another.
    pub(crate) fn all(rows: &'a [Row], run: &Run) -> Vec<Self> {
        let matches = ASKED.map(|(question, mode)| (question, matches(rows, question, mode)));
        let lists = || matches.iter().flat_map(|(_, by_variant)| by_variant.values());
        let precision = run.stopping.and_then(|stopping| stopping.precision);
        let [overall, single] = [lists().count(), lists().map(Vec::len).sum()]
            .map(|comparisons| Criteria::new(comparisons, precision, precision.is_some()));
        let judge = |(variant, list): (_, Vec<Match<'a>>)| {
            let pooled = Ratios::pooled(&list.iter().map(|it| &it.2).collect::<Vec<_>>())?;
            let pair = |(row, base, ratios): (_, _, Ratios)| Pair {
                row,
                base,
                effect: ratios.effect(single),
            };
            let pairs = list.into_iter().map(pair).collect();
            Some(VariantRatios { variant, pairs, overall: pooled.effect(overall) })
        };
        let all = matches.into_iter().map(|(question, by_variant)| Self {
            question,
            variants: by_variant.into_iter().filter_map(judge).collect(),
        });
        all.filter(|comparison| !comparison.variants.is_empty()).collect()
    }

    /// The variants that the answer is about. The cost of a policy must not pass for the IOMMU's.
    pub(crate) fn subjects(&self) -> impl Iterator<Item = &VariantRatios<'a>> {
        self.variants.iter().filter(|ratios| {
            matches!(self.question, Question::Policy | Question::Domain | Question::Assign)
                || !ratios.variant.mode.is_kernel() && ratios.variant.policy.is_none()
        })
    }

    pub(crate) fn bases(&self) -> impl Iterator<Item = &'a Variant> {
        self.variants.iter().flat_map(|ratios| &ratios.pairs).map(|pair| &pair.base.variant)
    }

    pub(crate) fn effect(&self, row: &Row) -> Option<Effect> {
        let ratios = self.variants.iter().find(|ratios| *ratios.variant == row.variant)?;
        ratios.under(&row.condition)
    }
}
