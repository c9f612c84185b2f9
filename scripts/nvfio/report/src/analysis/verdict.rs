//! Whether a figure got worse.
//!
//! Repeats are compared as logarithms, which evens out skewed figures, and signed so that more is
//! worse. A *loss* is a difference on that scale.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal};

use super::metrics::Reading;
use crate::format::metric::Metric;
use crate::statistics::{Estimate, RISK, Sample, Uncertain, trimmed_mean};

/// Stands in for zero, which has no logarithm, and for what floating point loses.
const TINY: f64 = 1e-9;
/// A folder holds no more.
const MOST_REPEATS: usize = 1000;
/// To advise where one repeat shows no spread to go by.
const USUAL_REPEATS: usize = 5;
/// The advised repeats leave this many standard errors to spare, which suffices four times in five.
const SPARE_ERRORS: f64 = 0.84;

/// A wild repeat lies this many times as far from the median as the repeats typically do.
const WILD: f64 = 3.0;

/// From best to worst.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It was shown to be within the threshold, or better.
    NotWorse,
    /// Neither was shown.
    Undecided,
    Worse,
}

/// What there is to add to a verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Note {
    /// It would be worse if the folders changed places.
    Better,
    /// Only this shows the loss. The tests alone would not.
    InEveryRepeat,
    /// About this many on each side would settle it.
    NeedsRepeats(usize),
    /// No number of repeats that a folder holds would.
    OutOfReach,
    Withheld,
    OnOneSide,
}

/// A figure before and after.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) base: Option<f64>,
    pub(crate) new: Option<f64>,
    /// New over base. Each end of its interval holds with 95% confidence.
    pub(crate) ratio: Option<Estimate>,
    pub(crate) verdict: Verdict,
    pub(crate) note: Option<Note>,
}

impl Reading {
    /// Of repeats, the geometric mean without the highest and lowest fifth.
    pub(crate) fn typical(&self) -> Option<f64> {
        match self {
            Self::Sampled(sample) if sample.least() == sample.most() => Some(sample.least()),
            Self::Sampled(sample) => Some(Logs::of(sample, 1.0).mean(true).value.exp()),
            Self::Exact(value) => Some(*value),
            Self::Withheld => None,
        }
    }
}

/// Two wild repeats in five get past trimming. They are left out if they alone make a change larger.
fn estimates(base: Option<&Reading>, new: Option<&Reading>) -> [Option<f64>; 2] {
    let typical = [base, new].map(|side| side?.typical());
    let (Some(Reading::Sampled(base)), Some(Reading::Sampled(new)), [Some(from), Some(to)]) =
        (base, new, typical)
    else {
        return typical;
    };
    let tame = [base, new].map(|sample| Logs::of(sample, 1.0).tame_mean());
    let is_less = (tame[1] - tame[0]).abs() < (to / from).ln().abs() - TINY;
    if is_less { tame.map(|log| Some(log.exp())) } else { typical }
}

pub(crate) struct Rules {
    /// The share by which a figure may get worse.
    pub(crate) threshold: f64,
    /// How many noisy figures are judged together.
    pub(crate) figures: usize,
}

impl Rules {
    /// A side is `None` if it does not have the figure.
    pub(crate) fn judge(
        &self,
        metric: Metric,
        base: Option<&Reading>,
        new: Option<&Reading>,
    ) -> Change {
        let values = estimates(base, new);
        let ratio = values[0].zip(values[1]).map(|(base, new)| new / base);
        let mut ratio = ratio.filter(|ratio| ratio.is_finite()).map(Estimate::exact);
        let (verdict, note) = match (base, new, values) {
            (Some(Reading::Sampled(base)), Some(Reading::Sampled(new)), _) => {
                let [base, new] = [base, new].map(|sample| Logs::of(sample, metric.sign()));
                if let Some(ratio) = &mut ratio {
                    let value = ratio.value;
                    ratio.interval = interval(&base, &new, RISK).map(|(low, high)| {
                        let [a, b] = [low, high].map(|loss| (loss * metric.sign()).exp());
                        (a.min(b).min(value), a.max(b).max(value))
                    });
                }
                self.sampled(metric, &base, &new)
            }
            (_, _, [Some(base), Some(new)]) => self.exact(metric, base, new),
            (Some(Reading::Withheld), ..) | (_, Some(Reading::Withheld), _) => {
                (Verdict::Undecided, Some(Note::Withheld))
            }
            _ => (Verdict::Undecided, Some(Note::OnOneSide)),
        };
        Change { base: values[0], new: values[1], ratio, verdict, note }
    }

    fn exact(&self, metric: Metric, base: f64, new: f64) -> (Verdict, Option<Note>) {
        let is_worse = |base: f64, new: f64| {
            (new - base) * metric.sign() > (base * self.threshold).max(metric.least_change())
        };
        if is_worse(base, new) {
            (Verdict::Worse, None)
        } else {
            (Verdict::NotWorse, is_worse(new, base).then_some(Note::Better))
        }
    }

    fn sampled(&self, metric: Metric, base: &Logs, new: &Logs) -> (Verdict, Option<Note>) {
        let limit = self.limit(metric);
        let Some((_, at_most)) = interval(base, new, RISK) else {
            return (Verdict::Undecided, Some(Note::NeedsRepeats(USUAL_REPEATS)));
        };
        if self.tests_show_loss(limit, base, new) {
            (Verdict::Worse, None)
        } else if self.every_repeat_shows_loss(metric, base, new) {
            (Verdict::Worse, Some(Note::InEveryRepeat))
        } else if at_most <= limit {
            // The risk is not divided here: a grid passes only if each of its figures does.
            (Verdict::NotWorse, self.tests_show_loss(limit, new, base).then_some(Note::Better))
        } else {
            let needed = self.repeats_needed(limit, base, new);
            (Verdict::Undecided, Some(needed.map_or(Note::OutOfReach, Note::NeedsRepeats)))
        }
    }

    /// The threshold as a loss.
    fn limit(&self, metric: Metric) -> f64 {
        (self.threshold * metric.sign()).ln_1p().abs() + TINY
    }

    /// Bonferroni's correction: the risk of a false alarm is that of the whole grid, and is halved
    /// because there is more than one test.
    fn alarm_risk(&self) -> f64 {
        RISK / 2.0 / self.figures.max(1) as f64
    }

    /// By Welch's test, or by ranks, which wild repeats do not blunt but which take many. Trimmed
    /// means will not do: where a machine has two speeds, they often differ by chance.
    fn tests_show_loss(&self, limit: f64, base: &Logs, new: &Logs) -> bool {
        let (plain, risk) = (loss(base, new, false), self.alarm_risk());
        loss(base, new, true).value > limit
            && (plain.value > reach(plain, risk) || chance_of_ranks(base, new) < risk)
    }

    /// A loss that differs from repeat to repeat widens the means' interval, and so hides itself.
    /// These three signs of one do not depend on the new side's spread.
    fn every_repeat_shows_loss(&self, metric: Metric, base: &Logs, new: &Logs) -> bool {
        let limit = self.limit(metric);
        let is_at_least = |loss: f64, factor: f64| loss > limit && loss >= factor.ln() - TINY;
        let from_median = new.sorted[0] - base.sorted[base.len() / 2];
        // The base's repeat at the same share of its ranks, or the next worse.
        let peer = |rank: usize| (rank * (base.len() - 1)).div_ceil(new.len() - 1);
        let mut from_peers = (0..new.len()).map(|rank| new.sorted[rank] - base.sorted[peer(rank)]);
        let base_noise = || {
            let mean = base.mean(false);
            let widening = (1.0 + base.len() as f64 / new.len() as f64).sqrt();
            let standard_error = mean.standard_error * widening;
            reach(Uncertain { standard_error, ..mean }, self.alarm_risk())
        };
        let (of_median, of_peers) = metric.large_losses();
        is_at_least(from_median, of_median)
            || from_peers.all(|loss| is_at_least(loss, of_peers))
            || from_median > limit && from_median > base_noise()
    }

    /// If further repeats were like those so far.
    fn repeats_needed(&self, limit: f64, base: &Logs, new: &Logs) -> Option<usize> {
        let estimate = loss(base, new, true).value;
        let (room, risk) =
            if estimate > limit { (estimate, self.alarm_risk()) } else { (limit - estimate, RISK) };
        let suffices = |&repeats: &usize| {
            let [base, new] = [base, new].map(|side| side.foreseen_mean(repeats));
            let loss = new.minus(base);
            reach(loss, risk / 2.0) + SPARE_ERRORS * loss.standard_error <= room
        };
        let more = |&repeats: &usize| Some(repeats + repeats.div_ceil(5));
        let counts = std::iter::successors(Some(base.len().min(new.len())), more);
        counts.skip(1).take_while(|&repeats| repeats <= MOST_REPEATS).find(suffices)
    }
}

/// The repeats of one side.
struct Logs {
    sorted: Vec<f64>,
    /// The standard error that rounding alone leaves, however many repeats there are.
    rounding: f64,
}

impl Logs {
    fn of(sample: &Sample, sign: f64) -> Self {
        let mut sorted: Vec<_> =
            sample.values().iter().map(|it| sign * it.max(TINY).ln()).collect();
        sorted.sort_by(f64::total_cmp);
        Self { sorted, rounding: sample.resolution() / 12f64.sqrt() }
    }

    fn len(&self) -> usize {
        self.sorted.len()
    }

    /// How many repeats at each end a trimmed mean leaves out.
    fn trim(&self) -> usize {
        self.len() / 5
    }

    fn mean(&self, is_trimmed: bool) -> Uncertain {
        let mean = trimmed_mean(&self.sorted, if is_trimmed { self.trim() } else { 0 });
        Uncertain { standard_error: mean.standard_error.max(self.rounding), ..mean }
    }

    /// The trimmed mean, or the mean without the wild repeats where those are more than it trims.
    fn tame_mean(&self) -> f64 {
        let middle = Sample::from_iter(self.sorted.iter().copied()).median();
        let distance = |log: &f64| (log - middle).abs();
        let fence = WILD * Sample::from_iter(self.sorted.iter().map(distance)).median();
        let tame: Sample =
            self.sorted.iter().copied().filter(|log| distance(log) <= fence).collect();
        let is_trimming_enough = self.len() - tame.len() <= self.trim().max(1);
        if is_trimming_enough { self.mean(true).value } else { tame.mean() }
    }

    fn foreseen_mean(&self, repeats: usize) -> Uncertain {
        let (mean, growth) = (self.mean(true), repeats as f64 / self.len() as f64);
        Uncertain {
            standard_error: (mean.standard_error / growth.sqrt()).max(self.rounding),
            freedom: repeats as f64 - 1.0,
            ..mean
        }
    }
}

/// By Welch's method, or for trimmed means by Yuen's.
fn loss(base: &Logs, new: &Logs, is_trimmed: bool) -> Uncertain {
    let sides = [base, new].map(|side| side.mean(is_trimmed));
    let loss = sides[1].minus(sides[0]);
    // Two or three repeats can agree by chance, so they are held to the spread of both sides.
    let sum = |term: fn(Uncertain) -> f64| sides.map(term).iter().sum::<f64>();
    let squares = sum(|it| it.standard_error.powi(2) * it.freedom * (it.freedom + 1.0));
    let pooled = squares / sum(|it| it.freedom) * sum(|it| (it.freedom + 1.0).recip());
    Uncertain { standard_error: loss.standard_error.max(pooled.sqrt()), ..loss }
}

/// Of the loss, with this `risk` at each end. `None` where a side ran only once.
fn interval(base: &Logs, new: &Logs, risk: f64) -> Option<(f64, f64)> {
    if base.len().min(new.len()) < 2 {
        return None;
    }
    let [plain, trimmed] = [false, true].map(|is_trimmed| loss(base, new, is_trimmed));
    if base.trim() + new.trim() == 0 {
        return plain.interval(2.0 * risk);
    }
    // One is narrow without a wild repeat and the other with one, and they share the risk.
    let (one, other) = plain.interval(risk).zip(trimmed.interval(risk))?;
    Some((one.0.max(other.0).min(trimmed.value), one.1.min(other.1).max(trimmed.value)))
}

/// That so many new repeats are worse than the base's by chance, by Mann and Whitney's test. Its
/// normal approximation errs on the safe side at small risks.
fn chance_of_ranks(base: &Logs, new: &Logs) -> f64 {
    let beats = |log: &f64| base.sorted.partition_point(|other| other < log) as f64;
    let (pairs, all) = ((base.len() * new.len()) as f64, (base.len() + new.len()) as f64);
    let excess = new.sorted.iter().map(beats).sum::<f64>() - pairs / 2.0;
    Normal::standard().sf(excess / (pairs * (all + 1.0) / 12.0).sqrt())
}

/// How far noise takes an estimate in one direction, but for this `risk`.
fn reach(estimate: Uncertain, risk: f64) -> f64 {
    estimate.interval(2.0 * risk).map_or(f64::INFINITY, |(_, high)| high - estimate.value)
}

#[cfg(test)]
mod tests;
