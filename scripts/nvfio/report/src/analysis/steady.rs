//! Steady state, as SNIA's Solid State Storage Performance Test Specification defines it.

use statrs::statistics::Statistics;

/// The rounds that are judged together, which it calls the measurement window.
pub(crate) const WINDOW: usize = 5;
/// After this many rounds a drive is taken to have no steady state.
pub const MOST_ROUNDS: usize = 25;
/// Of the window's mean: the most from its lowest to its highest round, and along its fitted line.
const MOST_RANGE: f64 = 0.2;
const MOST_SLOPE: f64 = 0.1;

/// The last rounds.
#[derive(Clone, Copy)]
pub(crate) struct SteadyWindow {
    pub(crate) mean: f64,
    /// As shares of the mean.
    pub(crate) range: f64,
    pub(crate) slope: f64,
}

impl SteadyWindow {
    pub(crate) fn of(rounds: &[f64]) -> Option<Self> {
        let window = rounds.last_chunk::<WINDOW>()?;
        let (mean, places) = (window.mean(), [0.0, 1.0, 2.0, 3.0, 4.0]);
        let per_round = places.covariance(*window) / places.variance();
        Some(Self {
            mean,
            range: (Statistics::max(window) - Statistics::min(window)) / mean,
            slope: (per_round * (WINDOW - 1) as f64).abs() / mean,
        })
    }
}

/// Whether a drive with these IOPS in its rounds so far has reached a steady state.
pub fn is_steady(rounds: &[f64]) -> bool {
    SteadyWindow::of(rounds)
        .is_some_and(|last| last.range <= MOST_RANGE && last.slope <= MOST_SLOPE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_five_rounds_must_be_close_and_level() {
        assert!(is_steady(&[400.0, 108.0, 92.0, 100.0, 108.0, 92.0]));
        assert!(is_steady(&[104.0, 102.0, 100.0, 98.0, 96.0]));
        assert!(!is_steady(&[106.0, 103.0, 100.0, 97.0, 94.0]), "a slope of 12%");
        assert!(!is_steady(&[95.0, 95.0, 120.0, 95.0, 95.0]), "a range of 25%");
        assert!(!is_steady(&[100.0; 4]) && !is_steady(&[0.0; 5]));
    }
}
