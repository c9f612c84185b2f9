//! An effect in words, with its outcome never in doubt.

use super::table::Entry;
use crate::paired::{Effect, Outcome};
use crate::text::{self, Format};

/// More effects with one outcome than this are given as a range.
const MOST_NAMED: usize = 4;

/// A question, and what the run says to it.
#[derive(serde::Serialize)]
pub(super) struct Paragraph {
    pub(super) heading: &'static str,
    pub(super) text: String,
}

/// Effects that are drawn under one heading, each with its name.
pub(super) struct EffectGroup {
    pub(super) title: String,
    pub(super) scale: Scale,
    pub(super) effects: Vec<(String, Effect)>,
}

/// Overheads read best as a percentage, and leads as a factor.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scale {
    Percent,
    Factor,
}

impl Scale {
    pub(super) fn format(self) -> Format {
        if self == Self::Factor { text::factor } else { text::change }
    }

    pub(super) fn interval(self, effect: &Effect) -> String {
        text::interval(effect.ratio, self.format()).unwrap_or("one round".into())
    }

    /// `-10.0% (-12.0% to -7.9%)`.
    pub(super) fn figure(self, effect: &Effect) -> String {
        format!("{} ({})", self.format()(effect.ratio.value), self.interval(effect))
    }

    /// A clause for each outcome among `effects`. Each comes with its case, such as `at depth 4`.
    pub(super) fn clauses(self, effects: &[(String, Effect)]) -> Option<String> {
        let clause = |outcome| {
            self.clause(&Vec::from_iter(effects.iter().filter(|it| it.1.outcome() == outcome)))
        };
        let clauses = [Outcome::Differs, Outcome::Alike, Outcome::Unknown].map(clause);
        clauses.into_iter().flatten().reduce(|a, b| format!("{a}; {b}"))
    }

    /// `effects` have one outcome.
    fn clause(self, effects: &[&(String, Effect)]) -> Option<String> {
        type Case<'a> = &'a &'a (String, Effect);
        let order = |a: &Case, b: &Case| a.1.ratio.value.total_cmp(&b.1.ratio.value);
        let (least, most) = effects.iter().min_by(order).zip(effects.iter().max_by(order))?;
        let are_many = effects.len() > MOST_NAMED;
        let figure = |(case, effect): Case| format!("{} {case}", self.figure(effect));
        let named = |(case, effect): Case| format!("{case} ({})", self.interval(effect));
        let cases = match are_many {
            true => format!("for {}", text::plural(effects.len(), "set-up")),
            false => text::listed(effects.iter().map(named)),
        };
        let by = if self == Self::Factor { "by a factor of" } else { "by" };
        Some(match least.1.outcome() {
            Outcome::Differs if are_many => {
                format!("IOPS differ {cases}, from {} to {}", figure(least), figure(most))
            }
            Outcome::Differs => {
                format!("IOPS differ {by} {}", text::listed(effects.iter().map(figure)))
            }
            Outcome::Alike => format!("IOPS are {} {cases}", outcome(&least.1)),
            Outcome::Unknown => {
                let needed: Option<Vec<_>> =
                    effects.iter().map(|it| it.1.rounds_needed()).collect();
                let rounds = needed.and_then(|rounds| rounds.into_iter().max());
                let remedy = rounds.map_or("longer runs".into(), |it| format!("about {it} rounds"));
                format!("the runs could not tell {cases}, which would take {remedy}")
            }
        })
    }

    pub(super) fn entry(self, effect: &Effect) -> Entry {
        let faint = effect.outcome() != Outcome::Differs;
        let lead = if faint { format!("{}: ", outcome(effect)) } else { String::new() };
        let detail = Some(format!("{lead}{}", self.interval(effect)));
        Entry { text: self.format()(effect.ratio.value), detail, faint }
    }
}

pub(super) fn outcome(effect: &Effect) -> String {
    match effect.outcome() {
        Outcome::Differs => "differs".into(),
        Outcome::Alike => format!("alike within {}", text::percent(effect.criteria.margin)),
        Outcome::Unknown => "could not tell".into(),
    }
}
