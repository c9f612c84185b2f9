//! Comparing two set-ups by the ratios of their runs in the same round.
//!
//! What a round's runs have in common, such as a warm drive or a busy neighbour, drops out of their
//! ratio. The ratios are averaged as logarithms, without the highest and the lowest.

use std::collections::BTreeMap;

use serde::Serialize;
use statrs::statistics::Statistics;

use crate::format::metric::{Metric, Percentile};
use crate::statistics::{Estimate, RISK, Uncertain, trimmed_mean};

/// Half of the margin within which two set-ups are alike, unless more precision is asked for.
pub const DEFAULT_PRECISION: f64 = 0.025;
/// A run that stops by its results first looks at them after this many rounds.
pub const FIRST_LOOK: usize = 6;
/// Each look is a chance of a false finding. They are correlated, and there are at most 14.
const LOOKS: f64 = 10.0;
/// With fewer rounds than this, trimming leaves too few to go by alone.
const ENOUGH_TO_TRIM: usize = 10;
/// How many times as wide the margin is for a tail, and for CPU time.
const NOISY_MARGIN: f64 = 5.0;
const MOST_ROUNDS_FORETOLD: usize = 1_000_000;

/// After how many rounds the next look is due.
pub fn next_look(rounds: usize) -> usize {
    (rounds + rounds.div_ceil(2)).max(FIRST_LOOK)
}

/// What a comparison is held to.
#[derive(Clone, Copy, Debug)]
pub struct Criteria {
    /// The chance that its interval misses the truth.
    pub risk: f64,
    /// Two set-ups are alike if they are shown to be within this share of each other.
    pub margin: f64,
    /// 1 where a rise is a loss, and -1 where a fall is.
    pub sign: f64,
}

impl Criteria {
    /// For one of several `comparisons`, which share the risk (Bonferroni). An interval that is
    /// within the precision always gives a verdict, up to [`DEFAULT_PRECISION`].
    pub fn new(comparisons: usize, precision: Option<f64>, stops_early: bool) -> Self {
        let looks = if stops_early { LOOKS } else { 1.0 };
        let precision = precision.map_or(DEFAULT_PRECISION, |asked| asked.min(DEFAULT_PRECISION));
        Self { risk: RISK / looks / comparisons.max(1) as f64, margin: 2.0 * precision, sign: -1.0 }
    }

    /// Those for IOPS, made to suit another metric and its noise.
    pub fn for_metric(self, metric: Metric) -> Self {
        let is_noisy = metric > Metric::Latency(Percentile::P90);
        let margin = if is_noisy { NOISY_MARGIN * self.margin } else { self.margin };
        Self { margin, sign: metric.sign(), ..self }
    }
}

/// One metric of a set-up, in each round that it ran in.
#[derive(Clone, Debug, Default)]
pub struct Measurements {
    pub by_round: BTreeMap<usize, f64>,
    /// The share of a value that fio's rounding may account for.
    pub resolution: f64,
}

impl Measurements {
    pub(crate) fn mean(&self) -> Option<f64> {
        (!self.by_round.is_empty()).then(|| self.by_round.values().mean())
    }

    pub fn median(&self) -> Option<f64> {
        let rates: crate::statistics::Sample = self.by_round.values().copied().collect();
        (rates.len() > 0).then(|| rates.median())
    }

    /// `None` if the two have no round in common.
    pub fn over(&self, base: &Self) -> Option<Ratios> {
        let log = |(round, rate): (&usize, &f64)| {
            let base = base.by_round.get(round)?;
            Some((*round, [(rate / base).ln(), base.ln()])).filter(|it| it.1[0].is_finite())
        };
        let logs = self.by_round.iter().filter_map(log).collect();
        Ratios::new(logs, self.resolution.max(base.resolution))
    }
}

/// The logarithms of one set-up's value over its base's and of the base's, in at least one round.
#[derive(Clone, Debug)]
pub struct Ratios {
    logs: BTreeMap<usize, [f64; 2]>,
    resolution: f64,
}

impl Ratios {
    fn new(logs: BTreeMap<usize, [f64; 2]>, resolution: f64) -> Option<Self> {
        (!logs.is_empty()).then_some(Self { logs, resolution })
    }

    /// The geometric mean of `all`, round by round, in the rounds that each of them has.
    pub(crate) fn pooled(all: &[&Self]) -> Option<Self> {
        let mean = |round: &usize| {
            let logs: Vec<_> = all.iter().map(|it| it.logs.get(round)).collect::<Option<_>>()?;
            Some((*round, [0, 1].map(|part| logs.iter().map(|it| it[part]).mean())))
        };
        let logs = all.first()?.logs.keys().filter_map(mean).collect();
        Self::new(logs, all.iter().map(|ratios| ratios.resolution).mean())
    }

    pub fn effect(&self, criteria: Criteria) -> Effect {
        let mut sorted = Vec::from_iter(self.logs.values());
        sorted.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let logs = Vec::from_iter(sorted.iter().map(|[ratio, _]| *ratio));
        let rounds = logs.len();
        let trim = if rounds < 3 { 0 } else { (rounds / 5).max(1) };
        let [plain, trimmed] = [0, trim].map(|trim| trimmed_mean(&logs, trim));
        let both = |risk| {
            let (plain, trimmed) = plain.interval(risk).zip(trimmed.interval(risk))?;
            Some((plain.0.max(trimmed.0), plain.1.min(trimmed.1)))
        };
        let (interval, error) = match rounds {
            ..=3 => (plain.interval(criteria.risk), plain),
            // One is narrow without a wild run and the other with one, and they share the risk.
            4..ENOUGH_TO_TRIM => (both(criteria.risk / 2.0), trimmed),
            _ => (trimmed.interval(criteria.risk), trimmed),
        };
        let value = trimmed.value;
        let rounded = |(low, high): (f64, f64)| {
            (low.min(value - self.resolution), high.max(value + self.resolution))
        };
        let base = sorted[trim..rounds - trim].iter().map(|[_, base]| base).mean();
        Effect {
            ratio: Estimate { value, interval: interval.map(rounded) }.map(f64::exp),
            values: [base + value, base].map(f64::exp),
            rounds,
            criteria,
            noise: interval.map(|(low, high)| (value - low).max(high - value)),
            deviation: error.standard_error * (rounds as f64).sqrt(),
            resolution: self.resolution,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The interval leaves out no change, and the estimate is at least half of the margin.
    Differs,
    /// Otherwise, the whole interval lies within the margin.
    Alike,
    /// Neither was shown.
    Unknown,
}

/// How one set-up compares with another.
#[derive(Clone, Copy, Debug)]
pub struct Effect {
    pub ratio: Estimate,
    /// Those of the set-up and of its base, over the rounds that the ratio is from. So they give it.
    pub values: [f64; 2],
    pub rounds: usize,
    pub criteria: Criteria,
    /// How far the noise alone takes the interval. This and the rest are on the scale of logarithms.
    noise: Option<f64>,
    deviation: f64,
    resolution: f64,
}

impl Effect {
    pub fn outcome(&self) -> Outcome {
        let margin = self.criteria.margin;
        let matters = (self.ratio.value - 1.0).abs() >= margin / 2.0;
        match self.ratio.interval {
            Some((low, high)) if matters && (low > 1.0 || high < 1.0) => Outcome::Differs,
            Some((low, high)) if low >= 1.0 - margin && high <= 1.0 + margin => Outcome::Alike,
            _ => Outcome::Unknown,
        }
    }

    pub fn is_loss(&self) -> bool {
        self.outcome() == Outcome::Differs && (self.ratio.value - 1.0) * self.criteria.sign > 0.0
    }

    /// Whether the noise is within this share of the ratio. More rounds would not mend the rounding.
    pub fn is_within(&self, precision: f64) -> bool {
        self.noise.is_some_and(|noise| noise <= precision.ln_1p())
    }

    /// About how many rounds in all would give a verdict, if they were like those so far.
    pub fn rounds_needed(&self) -> Option<usize> {
        let distance = self.ratio.value.ln().abs();
        let room = distance.max(self.criteria.margin.ln_1p() - distance);
        if self.resolution >= room {
            return None;
        }
        let suffices = |rounds: &usize| {
            let standard_error = self.deviation / (*rounds as f64).sqrt();
            let error = Uncertain { value: 0.0, standard_error, freedom: *rounds as f64 * 0.6 };
            // One round shows no spread to go by.
            error.interval(self.criteria.risk).is_none_or(|(_, reach)| reach <= room)
        };
        let looks = std::iter::successors(Some(self.rounds), |&rounds| Some(next_look(rounds)));
        looks.skip(1).take_while(|&rounds| rounds < MOST_ROUNDS_FORETOLD).find(suffices)
    }
}

#[cfg(test)]
mod tests;
