//! The chart of effects with their intervals, around the line of no change.
//!
//! Only the marks are SVG, placed by percentages. The names are text of the page, and so keep their
//! size on a narrow screen and with any number of rows.

use serde::Serialize;

use crate::paired::{Effect, Outcome};
use crate::render::effect::{self, EffectGroup};
use crate::text;

/// The ratios at which the axis can have a tick, finest first.
const STEPS: [f64; 8] = [1.01, 1.02, 1.05, 1.1, 1.25, 2.0, 4.0, 10.0];
const MOST_TICKS: usize = 5;

#[derive(Serialize)]
pub(super) struct Forest {
    groups: Vec<ForestGroup>,
    ticks: Vec<(f64, String)>,
    /// Places are percentages of the axis.
    zero: f64,
    /// Where the margin starts, and how wide it is.
    margin: (f64, f64),
    margin_in_words: String,
}

#[derive(Serialize)]
struct ForestGroup {
    title: String,
    rows: Vec<ForestRow>,
}

#[derive(Serialize)]
struct ForestRow {
    name: String,
    outcome: Outcome,
    figure: String,
    detail: String,
    place: f64,
    interval: Option<(f64, f64)>,
}

impl Forest {
    pub(super) fn new(groups: Vec<EffectGroup>) -> Option<Self> {
        let effects = || groups.iter().flat_map(|group| &group.effects).map(|(_, effect)| effect);
        let margin = effects().map(|effect| effect.criteria.margin).reduce(f64::max)?;
        // A wild interval is cut off, so that it does not flatten the rest.
        let reach = |effect: &Effect| {
            let (value, interval) = (effect.ratio.value, effect.ratio.interval);
            let (low, high) = interval.unwrap_or((value, value));
            [low.max(value / 1.5), high.min(value * 1.5)]
        };
        let ends = || effects().flat_map(reach).chain([1.0 - margin, 1.0 + margin]).map(f64::ln);
        let (low, high) = (ends().fold(0.0, f64::min), ends().fold(0.0, f64::max));
        let place = |ratio: f64| {
            let percent = 8.0 + 84.0 * (ratio.ln() - low) / (high - low);
            (percent.clamp(0.0, 100.0) * 10.0).round() / 10.0
        };
        let row = |(name, effect): &(String, Effect)| ForestRow {
            name: name.clone(),
            outcome: effect.outcome(),
            figure: effect::figure(effect),
            detail: format!("{}: {}", effect::outcome(effect), effect::interval(effect)),
            place: place(effect.ratio.value),
            interval: effect.ratio.interval.map(|(low, high)| (place(low), place(high))),
        };
        let group = |EffectGroup { title, effects }: &EffectGroup| ForestGroup {
            title: title.clone(),
            rows: effects.iter().map(row).collect(),
        };
        let label = |tick: f64| text::trimmed(&text::change(tick));
        Some(Self {
            groups: groups.iter().map(group).collect(),
            ticks: ticks(low.exp(), high.exp()).map(|tick| (place(tick), label(tick))).collect(),
            zero: place(1.0),
            margin: (place(1.0 - margin), place(1.0 + margin) - place(1.0 - margin)),
            margin_in_words: text::percent(margin),
        })
    }
}

/// Even steps of a few percent near no change, and multiples further out.
fn ticks(low: f64, high: f64) -> impl Iterator<Item = f64> {
    let within = |step: f64| -> Vec<f64> {
        let tick =
            |n: i32| if step < 2.0 { 1.0 + (step - 1.0) * f64::from(n) } else { step.powi(n) };
        (-9..=9).map(tick).filter(|tick| (low..=high).contains(tick)).collect()
    };
    let suits = |step: f64| step >= 2.0 || high / low < 3.0;
    let mut choices = STEPS.into_iter().filter(|&step| suits(step)).map(within);
    choices.find(|ticks| ticks.len() <= MOST_TICKS).unwrap_or(vec![1.0]).into_iter()
}
