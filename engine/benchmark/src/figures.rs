//! What has been measured.

use std::collections::BTreeMap;

use crate::cases::Case;

/// Measured values by name.
pub(crate) type Figures = BTreeMap<String, f64>;

pub(crate) fn instructions(figures: &Figures, name: &str) -> f64 {
    figures[format!("instructions: {name}").trim_end()]
}

/// For each command. Counting from the floor, another fio build changes nothing.
pub(crate) fn above_the_floor(figures: &Figures, case: &Case) -> f64 {
    let floor = instructions(figures, &format!("floor {}", case.job));
    ((instructions(figures, &case.name) - floor) / f64::from(case.commands)).round()
}

#[derive(Default)]
pub(crate) struct Samples(BTreeMap<String, Vec<f64>>);

impl Samples {
    pub(crate) fn add(&mut self, name: String, value: f64) {
        self.0.entry(name).or_default().push(value);
    }

    /// Each name's median, and its quartiles under "NAME, low" and "NAME, high".
    pub(crate) fn medians(self) -> Figures {
        let quartiles = |(name, mut values): (String, Vec<f64>)| {
            values.sort_by(f64::total_cmp);
            let at = |quarters: usize| values[values.len() * quarters / 4];
            [(format!("{name}, low"), at(1)), (format!("{name}, high"), at(3)), (name, at(2))]
        };
        self.0.into_iter().flat_map(quartiles).collect()
    }
}
