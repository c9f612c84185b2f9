//! An effect in words, with its outcome never in doubt.

use super::table::Entry;
use crate::paired::{Effect, Outcome};
use crate::text::{self, NumberFormat};

/// A question, and what the run says to it.
#[derive(serde::Serialize)]
pub(super) struct Paragraph {
    pub(super) heading: &'static str,
    pub(super) text: String,
}

impl std::fmt::Display for Paragraph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.heading, self.text)
    }
}

/// Effects that are drawn under one heading, each with its name.
pub(super) struct EffectGroup {
    pub(super) title: String,
    pub(super) effects: Vec<(String, Effect)>,
}

/// Small changes read best as a percentage, and large ones as a factor.
pub(super) fn is_factor(effect: &Effect) -> bool {
    effect.ratio.value >= 1.5
}

fn format(effect: &Effect) -> NumberFormat {
    if is_factor(effect) { text::factor } else { text::change }
}

/// `-3.1%` or `2.40×`.
pub(super) fn figure(effect: &Effect) -> String {
    format(effect)(effect.ratio.value)
}

pub(super) fn interval(effect: &Effect) -> String {
    text::interval(effect.ratio, format(effect)).unwrap_or("one round".into())
}

pub(super) fn entry(effect: &Effect) -> Entry {
    let faint = effect.outcome() != Outcome::Differs;
    let lead = if faint { format!("{}: ", outcome(effect)) } else { String::new() };
    Entry { text: figure(effect), detail: Some(format!("{lead}{}", interval(effect))), faint }
}

pub(super) fn outcome(effect: &Effect) -> String {
    match effect.outcome() {
        Outcome::Differs => "differs".into(),
        Outcome::Alike => format!("alike within {}", text::percent(effect.criteria.margin)),
        Outcome::Unknown => "could not tell".into(),
    }
}
