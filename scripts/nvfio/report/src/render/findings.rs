//! Findings as short sentences, and as the table that has their figures.

use std::collections::BTreeMap;

use super::effect::{self, EffectGroup};
use super::summary::Summary;
use super::table::Table;
use crate::analysis::finding::{Coverage, Finding};
use crate::analysis::labels::Variant;
use crate::format::metric::Metric;
use crate::format::question::Question;
use crate::paired::{Effect, Outcome};
use crate::text;

/// An interval whose ends are further apart than this factor tells a reader nothing.
const WIDEST_TOLD: f64 = 10.0;

/// What the findings on one subject and base say in one metric.
pub(super) struct Statement<'a> {
    /// Those whose figures it gives, or else the least certain.
    pub(super) cited: Vec<&'a Finding<'a>>,
    pub(super) text: String,
}

impl Statement<'_> {
    pub(super) fn outcome(&self) -> Outcome {
        self.cited[0].outcome()
    }

    pub(super) fn loss(&self) -> f64 {
        self.cited.iter().map(|finding| finding.loss()).fold(f64::MIN, f64::max)
    }
}

impl Metric {
    /// The subject of a sentence, and its verb.
    pub(super) fn in_words(self) -> (String, &'static str) {
        match self {
            Self::Iops => ("IOPS".into(), "are"),
            Self::MEDIAN => ("median latency".into(), "is"),
            _ => (self.name(), "is"),
        }
    }
}

impl Finding<'_> {
    /// With a comma or a space in front, unless it is empty.
    fn case_in_words(&self) -> String {
        match self.coverage {
            _ if self.case.is_empty() => String::new(),
            Coverage::Overall => format!(" over {}", self.case),
            _ if self.case.starts_with("depth") => format!(" at {}", self.case),
            _ => format!(" for {}", self.case),
        }
    }

    fn sides(&self) -> String {
        match (&self.subject.1, &self.base.1) {
            (subject, base) if subject == base => format!("{subject}, a page for each buffer"),
            (subject, base) => format!("{subject} compared with {base}"),
        }
    }
}

/// `3.1% lower` or `2.40 times as high`, and the word that then leads to the base.
fn amount(effect: &Effect) -> (String, &'static str) {
    let figure = effect::figure(effect);
    match figure.strip_prefix(['+', '-']) {
        _ if effect::is_factor(effect) => {
            (format!("{} times as high", text::digits(effect.ratio.value)), "as")
        }
        unsigned => {
            let way = if effect.ratio.value < 1.0 { "lower" } else { "higher" };
            (format!("{} {way}", unsigned.unwrap_or(&figure)), "than")
        }
    }
}

/// `findings` have one subject, base and metric. `None` if none of them was measured.
fn statement<'a>(findings: &[&'a Finding<'a>]) -> Option<Statement<'a>> {
    let whole = || findings.iter().copied().filter(|it| it.coverage != Coverage::Part);
    let by_loss = |a: &&Finding, b: &&Finding| a.loss().total_cmp(&b.loss());
    // Of many cells, only a loss is singled out, and only if the overall figure would hide it.
    let first = whole().find(|it| it.differs());
    let adds_to_first = |it: &&Finding| match (it.coverage, first.and_then(|first| first.effect)) {
        (Coverage::Part, Some(Effect { ratio, .. })) => {
            let is_beyond =
                |(low, high)| it.effect.is_some_and(|own| !(low..=high).contains(&own.ratio.value));
            it.is_loss()
                && it.loss() > ratio.value.ln() * it.metric.sign()
                && ratio.interval.is_some_and(is_beyond)
        }
        (Coverage::Part, None) => it.is_loss(),
        _ => it.differs() && first.is_some_and(|first| !std::ptr::eq(first, *it)),
    };
    let worst = findings.iter().copied().filter(adds_to_first).max_by(by_loss);
    let differing = Vec::from_iter(first.into_iter().chain(worst));
    let width = |it: &&Finding| {
        it.effect.and_then(|it| it.ratio.interval).map_or(f64::MAX, |it| it.1 / it.0)
    };
    let open = whole().filter(|it| it.effect.is_some() && it.outcome() == Outcome::Unknown);
    let open = open.max_by(|a, b| width(a).total_cmp(&width(b)));
    let lead = differing.first().copied().or(open).or(whole().find(|it| it.effect.is_some()))?;

    let (effect, case) = (lead.effect?, lead.case_in_words());
    let [subject, base] = lead.question.sides_in_words(&lead.subject.1, &lead.base.1);
    let (noun, verb) = lead.metric.in_words();
    let text = match effect.outcome() {
        Outcome::Differs => {
            let (first, than) = amount(&effect);
            let second =
                differing.get(1).and_then(|it| Some((amount(&it.effect?).0, it.case_in_words())));
            let second =
                second.map_or(String::new(), |(amount, case)| format!(", and {amount}{case}"));
            format!("With {subject}, {noun} {verb} {first} {than} with {base}{case}{second}.")
        }
        Outcome::Alike => {
            let margin = text::percent(effect.criteria.margin);
            let case = if whole().all(|it| it.effect.is_some()) { "" } else { &case };
            format!(
                "With {subject}, {noun} {verb} the same as with {base}{case}, to within {margin}."
            )
        }
        Outcome::Unknown => {
            let (runs, range) = match effect.ratio.interval {
                Some((low, high)) if high <= WIDEST_TOLD * low => (
                    "The runs".into(),
                    format!(": the change may be {}", effect::interval(&effect)),
                ),
                _ => (text::plural(effect.rounds, "round"), String::new()),
            };
            format!("{runs} could not tell {subject} from {base} in {noun}{case}{range}.")
        }
    };
    Some(Statement { cited: if differing.is_empty() { vec![lead] } else { differing }, text })
}

impl<'a> Summary<'a> {
    /// What matters most comes first: a shown loss or gain, then what is open, then what is alike.
    /// Beside the main metric, a subject has at most the other one in which it loses most.
    pub(super) fn statements(&self, question: Question) -> Vec<Statement<'_>> {
        let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for it in self.findings.iter().filter(|it| it.question == question) {
            let sides: (&Variant, &Variant) = (&it.subject.1, &it.base.1);
            groups.entry(sides).or_default().entry((it.is_main, it.metric)).or_default().push(it);
        }
        let mut all = Vec::new();
        for metrics in groups.into_values() {
            let statements = metrics.values().filter_map(|findings| statement(findings));
            let (main, others): (Vec<_>, Vec<_>) = statements.partition(|it| it.cited[0].is_main);
            // A latency that only mirrors the rate is no news.
            let differing = main.iter().filter(|it| it.outcome() == Outcome::Differs);
            let shown = differing.map(Statement::loss).fold(0.0, f64::max);
            let is_news =
                |it: &Statement| it.cited.iter().any(|it| it.is_loss()) && it.loss() > 2.0 * shown;
            all.extend(
                others.into_iter().filter(is_news).max_by(|a, b| a.loss().total_cmp(&b.loss())),
            );
            all.extend(main);
        }
        let rank = |it: &Statement| {
            let outcomes = [Outcome::Differs, Outcome::Unknown, Outcome::Alike];
            (outcomes.iter().position(|outcome| *outcome == it.outcome()), !it.cited[0].is_main)
        };
        all.sort_by(|a, b| rank(a).cmp(&rank(b)).then(b.loss().total_cmp(&a.loss())));
        all
    }

    /// Those in the main metrics, and those that a sentence cites.
    fn notable_findings(&self) -> Vec<&Finding<'a>> {
        let statements = Question::ALL.map(|question| self.statements(question));
        let cited = statements.iter().flatten().flat_map(|it| &it.cited);
        let cited: Vec<_> = cited.map(|finding| std::ptr::from_ref(*finding).addr()).collect();
        let is_notable = |it: &&Finding| {
            it.is_main && it.coverage != Coverage::Part
                || cited.contains(&std::ptr::from_ref(*it).addr())
        };
        self.findings.iter().filter(is_notable).collect()
    }

    pub(super) fn findings_table(&self) -> Table {
        let value = |it: &Finding, side: usize| Some(it.metric.format()(it.effect?.values[side]));
        Table::of(&self.notable_findings())
            .label("comparison", |it| it.sides())
            .label("case", |it| it.case.clone())
            .figure("span", |it| {
                it.subject.0.span.filter(|_| self.run.study.is_some()).map(text::size)
            })
            .label("metric", |it| it.metric.name())
            .figure("value", |it| value(it, 0))
            .figure("base", |it| value(it, 1))
            .figure("change", |it| it.effect.as_ref().map(effect::figure))
            .figure("interval", |it| it.effect.as_ref().map(effect::interval))
            .figure("rounds", |it| Some(it.effect?.rounds.to_string()))
            .label("outcome", |it| {
                it.effect.as_ref().map_or("not measured".into(), effect::outcome)
            })
            .build()
    }

    /// The metric of the chart of effects, and its groups.
    pub(super) fn effects(&self) -> Option<(Metric, Vec<EffectGroup>)> {
        let drawn = self.findings.iter().filter(|it| it.is_main && it.coverage != Coverage::Part);
        let metric = drawn.clone().next()?.metric;
        let named = |it: &Finding| {
            let case = Some(&it.case).filter(|_| self.run.study.is_some() && !it.case.is_empty());
            Some((it.sides() + &case.map_or(String::new(), |case| format!(", {case}")), it.effect?))
        };
        let group = |question: Question| {
            let own = drawn.clone().filter(|it| (it.question, it.metric) == (question, metric));
            let effects: Vec<_> = own.filter_map(named).collect();
            (!effects.is_empty()).then(|| EffectGroup { title: question.heading().into(), effects })
        };
        Some((metric, Question::ALL.into_iter().filter_map(group).collect()))
    }
}
