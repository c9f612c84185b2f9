//! Axes whose ticks fall on figures that a person would choose.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;

use super::label;
use crate::text::{self, NumberFormat};

/// The room for all labels along an axis.
const LETTERS_ACROSS: usize = 64;
/// In pixels: enough for the name of any set-up.
const WIDEST_NAME: i32 = 300;

#[derive(Clone)]
pub(super) struct Axis {
    /// With the unit.
    pub(super) title: String,
    logarithmic: bool,
    ends: Range<f64>,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    fn new(
        title: &str,
        logarithmic: bool,
        ends: Range<f64>,
        ticks: Vec<f64>,
        format: impl Fn(f64) -> String,
    ) -> Self {
        let ticks = ticks.into_iter().map(|tick| (tick, format(tick))).collect();
        Self { title: title.into(), logarithmic, ends, ticks }.thinned(LETTERS_ACROSS)
    }

    /// A place on it, for a file of data: its name if it is a percentile, or else its number.
    pub(super) fn name_of(&self, value: f64) -> String {
        let tick = self.ticks.iter().find(|(place, name)| *place == value && name.ends_with('%'));
        tick.map_or_else(|| value.to_string(), |(_, name)| name.clone())
    }

    /// With as many ticks as have room for their labels.
    fn thinned(self, letters: usize) -> Self {
        let longest = self.labels().map(|label| label.chars().count()).max().unwrap_or(0);
        let step = (self.ticks.len() * (longest + 1)).div_ceil(letters).max(1);
        Self { ticks: self.ticks.into_iter().step_by(step).collect(), ..self }
    }

    /// Even steps, over `values` and `origin`.
    pub(super) fn linear(title: &str, origin: f64, values: &[f64], format: NumberFormat) -> Self {
        let (low, high) = extent(values.iter().copied().chain([origin]));
        let room = if high > low { (high - low) * 0.06 } else { 1.0 };
        let ends = if low == 0.0 { low } else { low - room }..high + room;
        let ticks = RangedCoordf64::from(ends.clone()).key_points(7usize);
        let label = |tick: f64| if tick == 0.0 { "0".into() } else { text::trimmed(&format(tick)) };
        Self::new(title, false, ends, ticks, label)
    }

    /// Ticks at 1, 2 and 5 in each decade where there is room.
    pub(super) fn logarithmic(title: &str, values: &[f64], format: NumberFormat) -> Self {
        let (low, high) = positive_extent(values);
        let ends = low / 1.5..high * 1.5;
        let within = |steps: &[f64]| {
            let all =
                (0..20).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
            all.filter(|tick| ends.contains(tick)).collect::<Vec<_>>()
        };
        let fine = within(&[1.0, 2.0, 5.0]);
        let ticks = if fine.len() <= 9 { fine } else { within(&[1.0]) };
        Self::new(title, true, ends, ticks, |tick| text::trimmed(&format(tick)))
    }

    /// Logarithmic, with ticks at the powers of two that cover `values`.
    pub(super) fn doubling(title: &str, values: &[f64], format: NumberFormat) -> Self {
        let (low, high) = positive_extent(values);
        let powers = || (0..64).map(|power| 2f64.powi(power));
        let first = powers().take_while(|power| *power <= low).last().unwrap_or(low);
        let last = powers().find(|power| *power >= high).unwrap_or(high);
        let ticks = powers().filter(|power| (first..=last).contains(power)).collect();
        let room = (last / first).max(2.0).powf(0.05);
        Self::new(title, true, first / room..last * room, ticks, format)
    }

    /// Whole numbers from 1 to `count`.
    pub(super) fn counting(title: &str, count: usize) -> Self {
        let room = (count as f64 * 0.02).max(0.5);
        let mut ticks = RangedCoordf64::from(1.0..count as f64 + room).key_points(10usize);
        ticks.retain(|tick| tick.fract() == 0.0);
        Self::new(title, false, 1.0 - room..count as f64 + room, ticks, |tick| tick.to_string())
    }

    /// Names at 0, 1, 2 and so on.
    pub(super) fn names(title: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = names.into_iter().map(|name| label::shortened(name.as_ref(), WIDEST_NAME));
        let ticks: Vec<_> = (0..).map(f64::from).zip(names).collect();
        let ends = -0.5..ticks.len() as f64 - 0.5;
        Self { title: title.into(), logarithmic: false, ends, ticks }
    }

    /// Gives a place beyond either end of a logarithmic scale to what has no number on it.
    pub(super) fn with_ends(self, low: &str, high: &str) -> (Self, Range<f64>) {
        let gap = (self.ends.end / self.ends.start).powf(0.25);
        let places = self.ends.start / gap..self.ends.end * gap;
        let mut axis = self.thinned(LETTERS_ACROSS / 2);
        axis.ticks.extend([(places.start, low.into()), (places.end, high.into())]);
        axis.ends = places.start / gap.sqrt()..places.end * gap.sqrt();
        (axis, places)
    }

    fn labels(&self) -> impl Iterator<Item = &str> {
        self.ticks.iter().map(|(_, label)| label.as_str())
    }

    /// The pixels that the labels and the title take beside an upright axis.
    pub(super) fn width(&self) -> i32 {
        let title = if self.title.is_empty() { 8 } else { 30 };
        self.labels().map(label::width).max().unwrap_or(0) + title
    }
}

fn positive_extent(values: &[f64]) -> (f64, f64) {
    extent(values.iter().copied().filter(|value| *value >= 1.0))
}

fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let finite = values.filter(|value| value.is_finite()).map(|value| (value, value));
    finite.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((1.0, 1.0))
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    /// What lies beyond an end is drawn at that end.
    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        let scale = |value: f64| if self.logarithmic { value.ln() } else { value };
        let Range { start, end } = self.ends;
        RangedCoordf64::from(scale(start)..scale(end))
            .map(&scale(value.max(start).min(end)), pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let ticks = self.ticks.iter().map(|(tick, _)| *tick);
        ticks.filter(|_| !hint.weight().allow_light_points()).collect()
    }

    fn range(&self) -> Range<f64> {
        self.ends.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|(tick, _)| tick == value);
        tick.map(|(_, label)| label.clone()).unwrap_or_default()
    }
}
