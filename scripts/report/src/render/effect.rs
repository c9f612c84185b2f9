//! An effect in words, with its outcome never in doubt.

use super::table::Entry;
use crate::paired::{Effect, Outcome};
use crate::text::{self, Format};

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

    /// What follows "differs".
    pub(super) fn by(self) -> &'static str {
        if self == Self::Factor { "by a factor of" } else { "by" }
    }

    pub(super) fn interval(self, effect: &Effect) -> String {
        text::interval(effect.ratio, self.format()).unwrap_or("one round".into())
    }

    /// `-10.0% (-12.0% to -7.9%)`.
    pub(super) fn figure(self, effect: &Effect) -> String {
        format!("{} ({})", self.format()(effect.ratio.value), self.interval(effect))
    }

    /// The outcome with its interval.
    pub(super) fn verdict(self, effect: Option<&Effect>) -> String {
        let Some(effect) = effect else { return "could not tell (not measured yet)".into() };
        let (outcome, interval) = (outcome(effect), self.interval(effect));
        match effect.outcome() {
            Outcome::Differs => format!("{outcome} {} {}", self.by(), self.figure(effect)),
            Outcome::Alike => format!("{outcome} ({interval})"),
            Outcome::Unknown => format!("{outcome} ({interval}; {})", remedy([effect])),
        }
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

/// What it would take to tell all of `effects`.
pub(super) fn remedy<'a>(effects: impl IntoIterator<Item = &'a Effect>) -> String {
    let needed: Option<Vec<_>> = effects.into_iter().map(Effect::rounds_needed).collect();
    match needed.and_then(|rounds| rounds.into_iter().max()) {
        Some(rounds) => format!("it would take about {rounds} rounds"),
        None => "it would take longer runs".into(),
    }
}
