//! What has been measured.

use std::collections::BTreeMap;

/// Measured values by name.
pub(crate) type Figures = BTreeMap<String, f64>;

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
