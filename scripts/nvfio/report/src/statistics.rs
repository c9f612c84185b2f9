//! Means of repeats, and how far they can be trusted.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::{Data, Median, Statistics};

/// The chance that a confidence interval misses the truth.
pub(crate) const RISK: f64 = 0.05;

/// A value, and its confidence interval where there were repeats to give one.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    pub interval: Option<(f64, f64)>,
}

impl Estimate {
    pub(crate) fn exact(value: f64) -> Self {
        Self { value, interval: None }
    }

    /// Through a rising function.
    pub(crate) fn map(self, f: impl Fn(f64) -> f64) -> Self {
        Self { value: f(self.value), interval: self.interval.map(|(low, high)| (f(low), f(high))) }
    }
}

/// A quantity whose error follows Student's t distribution.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Uncertain {
    pub(crate) value: f64,
    pub(crate) standard_error: f64,
    pub(crate) freedom: f64,
}

impl Uncertain {
    fn distribution(self) -> Option<StudentsT> {
        StudentsT::new(0.0, 1.0, self.freedom).ok().filter(|_| self.standard_error.is_finite())
    }

    /// The range that misses the truth with this `risk`.
    pub(crate) fn interval(self, risk: f64) -> Option<(f64, f64)> {
        let reach = self.distribution()?.inverse_cdf(1.0 - risk / 2.0) * self.standard_error;
        Some((self.value - reach, self.value + reach))
    }

    /// This less `base`, which is independent of it, with Welch's degrees of freedom.
    pub(crate) fn minus(self, base: Self) -> Self {
        let [own, other] = [self, base].map(|side| side.standard_error.powi(2));
        let welch =
            (own + other).powi(2) / (own.powi(2) / self.freedom + other.powi(2) / base.freedom);
        Self {
            value: self.value - base.value,
            standard_error: (own + other).sqrt(),
            freedom: if own + other > 0.0 { welch } else { self.freedom.min(base.freedom) },
        }
    }

    pub(crate) fn estimate(self) -> Estimate {
        Estimate { value: self.value, interval: self.interval(RISK) }
    }

    /// The chance that noise alone takes a true zero this far, either way.
    pub(crate) fn p_value(self) -> Option<f64> {
        let t = if self.value == 0.0 { 0.0 } else { self.value.abs() / self.standard_error };
        Some(2.0 * self.distribution()?.sf(t))
    }
}

/// Of `sorted` without `trim` values at each end, with Tukey and McLaughlin's error.
pub(crate) fn trimmed_mean(sorted: &[f64], trim: usize) -> Uncertain {
    let kept = &sorted[trim..sorted.len() - trim];
    let winsorized = sorted.iter().map(|value| value.clamp(kept[0], kept[kept.len() - 1]));
    let squares = winsorized.population_variance() * sorted.len() as f64;
    let freedom = kept.len() as f64 - 1.0;
    let standard_error = (squares / (kept.len() as f64 * freedom)).sqrt();
    Uncertain { value: kept.mean(), standard_error, freedom }
}

/// One figure from each repeat of a cell, in the order run. None is negative.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    values: Vec<f64>,
    /// The steps in which a value can come, as a share of it.
    resolution: f64,
}

impl FromIterator<f64> for Sample {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self { values: values.into_iter().collect(), resolution: 0.0 }
    }
}

impl Sample {
    /// Repeats that were rounded alike agree, and are still no more exact than the rounding.
    pub(crate) fn in_steps_of(self, resolution: f64) -> Self {
        Self { resolution, ..self }
    }

    pub(crate) fn len(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn resolution(&self) -> f64 {
        self.resolution
    }

    pub(crate) fn values(&self) -> &[f64] {
        &self.values
    }

    pub(crate) fn mean(&self) -> f64 {
        self.values.iter().sum::<f64>() / self.len() as f64
    }

    pub(crate) fn least(&self) -> f64 {
        self.values.iter().copied().fold(f64::INFINITY, f64::min)
    }

    pub(crate) fn most(&self) -> f64 {
        self.values.iter().copied().fold(0.0, f64::max)
    }

    pub(crate) fn median(&self) -> f64 {
        Data::new(self.values.clone()).median()
    }

    pub(crate) fn uncertain_mean(&self) -> Uncertain {
        let count = self.len() as f64;
        let spread = self.values.iter().std_dev() / count.sqrt();
        let rounding = self.mean() * self.resolution / 12f64.sqrt();
        let standard_error = if rounding > spread { rounding } else { spread };
        Uncertain { value: self.mean(), standard_error, freedom: count - 1.0 }
    }

    pub(crate) fn estimate(&self) -> Estimate {
        self.uncertain_mean().estimate().map(|value| value.max(0.0))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// `mean` with a normal error of this share of it.
    pub(crate) fn noisy(random: &mut fastrand::Rng, mean: f64, noise: f64) -> f64 {
        statrs::distribution::Normal::new(mean, mean * noise).unwrap().inverse_cdf(random.f64())
    }

    fn sample(values: &[f64]) -> Sample {
        values.iter().copied().collect()
    }

    #[test]
    fn an_interval_follows_the_t_table() {
        // t(4) is 2.776, and the standard error √0.5.
        let (low, high) = sample(&[8.0, 9.0, 10.0, 11.0, 12.0]).estimate().interval.unwrap();
        assert!((low - 8.037).abs() < 0.001 && (high - 11.963).abs() < 0.001, "{low} {high}");
    }

    #[test]
    fn one_repeat_gives_no_interval() {
        assert!(sample(&[5.0]).estimate().interval.is_none());
    }
}
