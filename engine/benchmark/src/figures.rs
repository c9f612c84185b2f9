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
