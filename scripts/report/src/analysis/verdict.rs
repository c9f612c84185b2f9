//! Whether a figure got worse.

use anyhow::{Context, Result, ensure};

use super::rows::Row;
use crate::statistics::{RISK, Ratio, Sample};
use crate::text;

/// Doorbells and misses must also rise by this much per I/O. They may be all but zero, and with
/// shadow doorbells their number moves by a few hundredths with the drive's timing.
const LEAST_EVENTS: f64 = 0.05;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Metric {
    Iops,
    TailLatency,
    Instructions,
    Doorbells,
    IotlbMisses,
}

impl Metric {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Iops => "IOPS",
            Self::TailLatency => "p99 latency",
            Self::Instructions => "instructions per I/O",
            Self::Doorbells => "doorbells per I/O",
            Self::IotlbMisses => "IOTLB misses per I/O",
        }
    }

    pub(crate) fn format(self, value: f64) -> String {
        match self {
            Self::Iops => text::count(value),
            Self::TailLatency => text::time(value),
            Self::Instructions => format!("{value:.0}"),
            Self::Doorbells | Self::IotlbMisses => format!("{value:.3}"),
        }
    }
}

/// A figure before and after.
pub(crate) struct Change {
    pub(crate) metric: Metric,
    pub(crate) base: f64,
    pub(crate) new: f64,
    /// `None` for exact figures.
    pub(crate) test: Option<Ratio>,
}

impl Change {
    pub(crate) fn timed(base: &Row, new: &Row) -> Result<Vec<Self>> {
        if base.remarks.is_idle && new.remarks.is_idle {
            return Ok(Vec::new());
        }
        let (old_rate, new_rate) =
            base.iops.as_ref().zip(new.iops.as_ref()).with_context(|| {
                let job = text::printable(&new.condition.job);
                format!("job {job} has no rate to compare: `nvfio report` on each folder says why")
            })?;
        ensure!(
            base.repeats > 1 && new.repeats > 1,
            "one repeat cannot be told from noise: sweep with --repeat 5, or with --vm --count"
        );
        let tails = base.latency.at(99.0).zip(new.latency.at(99.0));
        let tail = tails.map(|(base, new)| Self::sampled(Metric::TailLatency, base, new));
        Ok([Self::sampled(Metric::Iops, old_rate, new_rate)].into_iter().chain(tail).collect())
    }

    fn sampled(metric: Metric, base: &Sample, new: &Sample) -> Self {
        Self { metric, base: base.mean(), new: new.mean(), test: new.ratio_to(base) }
    }

    pub(crate) fn counted(base: &Row, new: &Row) -> Result<Vec<Self>> {
        let counts = base.counts.zip(new.counts);
        let (base, new) = counts.context("a counted cell has no counts: run its sweep again")?;
        let figures = [
            (Metric::Instructions, Some(base.instructions), Some(new.instructions)),
            (Metric::Doorbells, base.doorbells, new.doorbells),
            (Metric::IotlbMisses, base.iotlb_misses, new.iotlb_misses),
        ];
        let mut changes = Vec::new();
        for (metric, base, new) in figures {
            let name = metric.name();
            ensure!(
                base.is_some() == new.is_some(),
                "only one folder has {name}: make both the same way"
            );
            changes.extend(base.zip(new).map(|(base, new)| Self { metric, base, new, test: None }));
        }
        Ok(changes)
    }

    pub(crate) fn ratio(&self) -> Option<f64> {
        Some(self.new / self.base).filter(|ratio| ratio.is_finite())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Same,
    Better,
    /// Worse by more than the threshold, but inside the noise.
    Unclear,
    Regression,
}

impl Verdict {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Same => "ok",
            Self::Better => "better",
            Self::Unclear => "inside the noise",
            Self::Regression => "REGRESSION",
        }
    }
}

pub(crate) struct Rules {
    /// The share by which a figure may get worse.
    pub(crate) threshold: f64,
    /// How many figures are judged together.
    pub(crate) figures: usize,
}

impl Rules {
    pub(crate) fn verdict(&self, change: &Change) -> Verdict {
        let Change { metric, base, new, test } = *change;
        let loss = if metric == Metric::Iops { base - new } else { new - base };
        let least = if matches!(metric, Metric::Doorbells | Metric::IotlbMisses) {
            LEAST_EVENTS
        } else {
            0.0
        };
        let matters = loss.abs() > (base * self.threshold).max(least);
        // Bonferroni's correction: the risk of a false alarm is that of the whole grid.
        let is_clear = test.and_then(Ratio::p_value).is_none_or(|p| p < RISK / self.figures as f64);
        match (matters, loss > 0.0, is_clear) {
            (true, true, true) => Verdict::Regression,
            (true, true, false) => Verdict::Unclear,
            (true, false, true) => Verdict::Better,
            _ => Verdict::Same,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::statistics::tests::noisy;

    /// In how many of 1000 grids of 24 cells, with 3% noise and 5 repeats, there is a regression.
    fn alarms(threshold: f64, first_cell_keeps: f64) -> usize {
        let mut random = fastrand::Rng::with_seed(4);
        let mut draw = |mean| (0..5).map(|_| noisy(&mut random, mean, 0.03)).collect::<Sample>();
        let rules = Rules { threshold, figures: 48 };
        let mut cell_regresses = |cell| {
            let keeps = if cell == 0 { first_cell_keeps } else { 1.0 };
            let iops = Change::sampled(Metric::Iops, &draw(1e5), &draw(1e5 * keeps));
            let tail = Change::sampled(Metric::TailLatency, &draw(9e4), &draw(9e4));
            [iops, tail].iter().any(|change| rules.verdict(change) == Verdict::Regression)
        };
        (0..1000).filter(|_| (0..24).any(&mut cell_regresses)).count()
    }

    #[test]
    fn noise_seldom_raises_an_alarm_and_a_drop_in_one_cell_does() {
        let (false_alarms, without_threshold, caught) =
            (alarms(0.05, 1.0), alarms(0.0, 1.0), alarms(0.05, 0.8));
        println!(
            "of 1000: {false_alarms} false alarms, {without_threshold} at threshold 0, {caught} caught"
        );
        assert!(false_alarms <= 50 && without_threshold <= 50 && caught >= 900);
    }

    #[test]
    fn exact_figures_need_no_test_but_must_move_enough() {
        let rules = Rules { threshold: 0.02, figures: 3 };
        let verdict = |metric, base, new| rules.verdict(&Change { metric, base, new, test: None });
        assert_eq!(verdict(Metric::Instructions, 1700.0, 1717.0), Verdict::Same);
        assert_eq!(verdict(Metric::Instructions, 1700.0, 1750.0), Verdict::Regression);
        assert_eq!(verdict(Metric::Instructions, 1750.0, 1700.0), Verdict::Better);
        assert_eq!(verdict(Metric::IotlbMisses, 0.001, 0.004), Verdict::Same);
        assert_eq!(verdict(Metric::IotlbMisses, 0.0, 1.0), Verdict::Regression);
        assert_eq!(verdict(Metric::Doorbells, 0.931, 0.952), Verdict::Same);
        assert_eq!(verdict(Metric::Doorbells, 1.03, 2.0), Verdict::Regression);
    }
}
