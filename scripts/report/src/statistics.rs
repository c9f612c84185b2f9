//! Means of repeats, their ratios, and how far either can be trusted.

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

    pub(crate) fn estimate(self) -> Estimate {
        Estimate { value: self.value, interval: self.interval(RISK) }
    }

    /// The chance that noise alone takes a true zero this far, either way.
    pub(crate) fn p_value(self) -> Option<f64> {
        let t = if self.value == 0.0 { 0.0 } else { self.value.abs() / self.standard_error };
        Some(2.0 * self.distribution()?.sf(t))
    }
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

    pub(crate) fn mean(&self) -> f64 {
        self.values.iter().sum::<f64>() / self.len() as f64
    }

    pub(crate) fn least(&self) -> f64 {
        self.values.iter().copied().fold(f64::INFINITY, f64::min)
    }

    pub(crate) fn median(&self) -> f64 {
        Data::new(self.values.clone()).median()
    }

    fn uncertain_mean(&self) -> Uncertain {
        let count = self.len() as f64;
        let spread = self.values.iter().std_dev() / count.sqrt();
        let rounding = self.mean() * self.resolution / 12f64.sqrt();
        let standard_error = if rounding > spread { rounding } else { spread };
        Uncertain { value: self.mean(), standard_error, freedom: count - 1.0 }
    }

    pub(crate) fn estimate(&self) -> Estimate {
        self.uncertain_mean().estimate().map(|value| value.max(0.0))
    }

    /// This mean over that of `base`, by Welch's method on the ratio's logarithm.
    pub(crate) fn ratio_to(&self, base: &Self) -> Option<Ratio> {
        let means = [self, base].map(Self::uncertain_mean);
        let value = (means[0].value / means[1].value).ln();
        let variances = means.map(|mean| (mean.standard_error / mean.value).powi(2));
        let variance = variances[0] + variances[1];
        let shares = (0..2).map(|side| variances[side].powi(2) / means[side].freedom).sum::<f64>();
        let freedom = if variance > 0.0 { variance.powi(2) / shares } else { means[0].freedom };
        value.is_finite().then_some(Ratio(Uncertain {
            value,
            standard_error: variance.sqrt(),
            freedom,
        }))
    }
}

/// One mean over another, where the runs were not made side by side.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ratio(Uncertain);

impl Ratio {
    pub(crate) fn estimate(self) -> Estimate {
        self.0.estimate().map(f64::exp)
    }

    /// Against the two means being equal. `None` where either side ran only once.
    pub(crate) fn p_value(self) -> Option<f64> {
        self.0.p_value()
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
    fn one_repeat_gives_no_interval_and_no_verdict() {
        assert!(sample(&[5.0]).estimate().interval.is_none());
        for (new, base) in [(&[5.0][..], &[9.0, 9.1][..]), (&[9.0, 9.1], &[5.0]), (&[5.0], &[9.0])]
        {
            let ratio = sample(new).ratio_to(&sample(base)).unwrap();
            assert!(ratio.p_value().is_none() && ratio.estimate().interval.is_none());
        }
    }

    #[test]
    fn repeats_without_spread_and_zeros_are_handled() {
        let steady = sample(&[5.0, 5.0]);
        assert_eq!(steady.ratio_to(&steady).unwrap().p_value(), Some(1.0));
        assert_eq!(steady.ratio_to(&sample(&[6.0, 6.0])).unwrap().p_value(), Some(0.0));
        assert!(steady.ratio_to(&sample(&[0.0, 0.0])).is_none());
    }

    #[test]
    fn a_ratios_interval_holds_the_truth_95_times_in_100() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = |mean, noise| (0..5).map(|_| noisy(&mut random, mean, noise)).collect();
        let held = (0..2000).filter(|_| {
            let (new, base): (Sample, Sample) = (draw(90.0, 0.1), draw(100.0, 0.03));
            let (low, high) = new.ratio_to(&base).unwrap().estimate().interval.unwrap();
            (low..high).contains(&0.9)
        });
        let held = held.count();
        assert!((1870..1940).contains(&held), "{held} of 2000");
    }
}
