//! A sweep's answers: each row, compared with its base under each question.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::{Coverage, Finding};
use super::labels::{Condition, Namer, Variant};
use super::rows::Row;
use crate::format::cell::Mode;
use crate::format::metric::Metric;
use crate::format::question::Question;
use crate::format::run::RunRecord;
use crate::paired::{Criteria, Effect, Ratios};
use crate::text;

/// What a sweep asks, each with the mode that its bases must have.
const ASKED: [(Question, Option<Mode>); 10] = [
    (Question::Assign, None),
    (Question::Iommu, None),
    (Question::PageSize, None),
    (Question::Policy, None),
    (Question::Copy, None),
    (Question::Kernel, Some(Mode::IoUring)),
    (Question::Kernel, Some(Mode::IoUringPoll)),
    (Question::Kernel, Some(Mode::IoUringCmd)),
    (Question::Kernel, Some(Mode::Libaio)),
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
    (question, mode): (Question, Option<Mode>),
    metric: Metric,
    is_main: bool,
) -> BTreeMap<&Variant, Vec<Match<'_>>> {
    let mut by_variant = BTreeMap::<_, Vec<_>>::new();
    for peers in rows.chunk_by(|a, b| a.condition.has_job_of(&b.condition)) {
        for row in peers.iter().filter(|row| (row.main_metric() == metric) == is_main) {
            if let Some(own) = row.measurements(metric)
                && let Some(base) = base_of(row, peers, question, mode)
                && let Some(ratios) = base.measurements(metric).and_then(|base| own.over(base))
            {
                by_variant.entry(&row.variant).or_default().push((row, base, ratios));
            }
        }
    }
    by_variant
}

/// A row's figure over its base's.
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

/// All that answers one question in one metric.
pub(crate) struct Comparison<'a> {
    pub(crate) question: Question,
    pub(crate) metric: Metric,
    /// Its rows are judged by that metric first.
    is_main: bool,
    pub(crate) variants: Vec<VariantRatios<'a>>,
}

impl<'a> Comparison<'a> {
    /// Those that the sorted `rows` answer in their main metrics, or else in their others.
    pub(crate) fn all(rows: &'a [Row], run: &RunRecord, are_main: bool) -> Vec<Self> {
        let judged = rows.iter().flat_map(|row| row.judged.iter().enumerate());
        let metrics = judged.filter(|(rank, _)| (*rank == 0) == are_main).map(|(_, it)| it.0);
        let in_metric = |metric| Self::in_metric(rows, run, metric, are_main);
        BTreeSet::from_iter(metrics).into_iter().flat_map(in_metric).collect()
    }

    /// The overall figures share one risk, and those of single cells another.
    fn in_metric(rows: &'a [Row], run: &RunRecord, metric: Metric, is_main: bool) -> Vec<Self> {
        let matches = ASKED.map(|asked| (asked.0, matches(rows, asked, metric, is_main)));
        let lists = || matches.iter().flat_map(|(_, by_variant)| by_variant.values());
        let precision = run.stopping.and_then(|stopping| stopping.precision);
        let [overall, single] = [lists().count(), lists().map(Vec::len).sum()].map(|comparisons| {
            Criteria::new(comparisons, precision, precision.is_some()).for_metric(metric)
        });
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
            metric,
            is_main,
            variants: by_variant.into_iter().filter_map(judge).collect(),
        });
        all.filter(|comparison| !comparison.variants.is_empty()).collect()
    }

    /// The variants that the answer is about. The cost of a policy must not pass for the IOMMU's.
    pub(crate) fn subjects(&self) -> impl Iterator<Item = &VariantRatios<'a>> {
        self.variants.iter().filter(|ratios| {
            matches!(
                self.question,
                Question::Policy | Question::Copy | Question::Domain | Question::Assign
            ) || !ratios.variant.mode.is_kernel() && ratios.variant.policy.is_none()
        })
    }

    /// For each subject, its overall finding and then those of its cells.
    pub(crate) fn findings(&self, namer: &Namer) -> Vec<Finding<'a>> {
        let mut all = Vec::new();
        for ratios in self.subjects() {
            let finding = |pair: &Pair<'a>, coverage, effect| Finding {
                question: self.question,
                metric: self.metric,
                is_main: self.is_main,
                subject: (&pair.row.settings, pair.row.variant.clone()),
                base: (&pair.base.settings, pair.base.variant.clone()),
                coverage,
                case: match coverage {
                    Coverage::Overall => text::plural(ratios.pairs.len(), "case"),
                    _ => namer.name(&pair.row.condition),
                },
                effect: Some(effect),
            };
            let (first, parts) = (&ratios.pairs[0], &ratios.pairs[..]);
            let coverage = if parts.len() > 1 { Coverage::Overall } else { Coverage::Cell };
            all.push(finding(first, coverage, ratios.overall));
            let parts = parts.iter().filter(|_| coverage == Coverage::Overall);
            all.extend(parts.map(|pair| finding(pair, Coverage::Part, pair.effect)));
        }
        all
    }

    pub(crate) fn bases(&self) -> impl Iterator<Item = &'a Variant> {
        self.variants.iter().flat_map(|ratios| &ratios.pairs).map(|pair| &pair.base.variant)
    }

    pub(crate) fn effect(&self, row: &Row) -> Option<Effect> {
        let ratios = self.variants.iter().find(|ratios| *ratios.variant == row.variant)?;
        ratios.under(&row.condition)
    }
}
