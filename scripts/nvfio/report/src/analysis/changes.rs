//! The steps and drifts in one figure over many runs.
//!
//! The noise is that from run to run, so it takes in all that the repeats of one sweep share. The
//! work is done on logarithms.

use std::f64::consts::SQRT_2;
use std::ops::Range;

use statrs::distribution::{ContinuousCDF, DiscreteCDF, Hypergeometric, Normal};

use super::segments::{SHORTEST, Segment, Segmenter};
use super::verdict::Rules;
use crate::format::metric::Metric;
use crate::statistics::{RISK, Sample, Uncertain};

pub(crate) const LEAST_RUNS: usize = 2 * SHORTEST;
/// A level that has come and gone must have lasted this many runs.
const SHORTEST_SPELL: usize = 5;
/// The distances that a step and two wild runs make.
const FEW: usize = 5;
/// For figures that repeat exactly.
const LEAST_NOISE: f64 = 0.001;
/// A run is held to this many standard deviations from the median of the five around it.
const WILD: f64 = 3.0;
/// In standard deviations.
const CLEARANCE: f64 = 4.0;

/// A figure's value in the run with this index.
pub(crate) type RunValue = (usize, f64);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum MovementKind {
    Step,
    Drift,
    /// The last run lies apart. Only further runs can tell a step from a wild run.
    LatestRun,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Movement {
    pub(crate) kind: MovementKind,
    pub(crate) from: RunValue,
    pub(crate) to: RunValue,
}

/// What a figure has done.
#[derive(Default)]
pub(crate) struct Course {
    /// The two ends of each piece of the fitted line.
    pub(crate) lines: Vec<[RunValue; 2]>,
    pub(crate) findings: Vec<Movement>,
}

impl Course {
    /// `None` for fewer than [`LEAST_RUNS`].
    pub(crate) fn of(runs: &[RunValue], metric: Metric, rules: &Rules) -> Option<Self> {
        if runs.len() < LEAST_RUNS {
            return None;
        }
        let history = History::new(runs, metric, rules);
        let segments = history.segments();
        let lines: Vec<_> = segments.iter().map(|segment| history.ends(segment)).collect();
        let matters = |finding: &Movement| {
            let (from, to) = (finding.from.1, finding.to.1);
            (to - from).abs() > (from * rules.threshold).max(metric.least_change())
        };
        let mut findings = join_small(history.movements(&segments), matters);
        findings.extend(history.latest_run(&segments));
        findings.retain(matters);
        Some(Self { lines, findings })
    }
}

/// Slopes, and steps that are too small to matter, add up to a drift while they go one way.
fn join_small(movements: Vec<Movement>, matters: impl Fn(&Movement) -> bool) -> Vec<Movement> {
    let is_gradual = |it: &Movement| it.kind == MovementKind::Drift || !matters(it);
    let rises = |it: &Movement| it.to.1 > it.from.1;
    let runs = movements.chunk_by(|a, b| is_gradual(a) && is_gradual(b) && rises(a) == rises(b));
    let join = |run: &[Movement]| match run {
        [first, .., last] => Movement { kind: MovementKind::Drift, from: first.from, to: last.to },
        _ => run[0],
    };
    runs.map(join).collect()
}

/// The standard deviation of one run, by the distances from each to the next, which are all but
/// blind to steps. The longest few are of steps and wild runs. Where there are more than a few, as
/// on a machine with two speeds, they are its noise.
fn noise_between(logs: &[f64]) -> f64 {
    let mut distances: Vec<_> = logs.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect();
    distances.sort_by(f64::total_cmp);
    let count = distances.len();
    let by_rank = |rank: usize| {
        let share = (rank as f64 + 0.5) / count as f64;
        distances[rank] / (SQRT_2 * Normal::standard().inverse_cdf((1.0 + share) / 2.0))
    };
    let longest_kept = (count - 1).saturating_sub((count / 10).max(FEW)).max(count / 2);
    by_rank(count / 2).max(by_rank(longest_kept)).max(LEAST_NOISE)
}

struct History<'a> {
    runs: &'a [RunValue],
    /// Added before the logarithm is taken, since a figure may be zero.
    offset: f64,
    xs: Vec<f64>,
    logs: Vec<f64>,
    /// The same with wild runs pulled in.
    ys: Vec<f64>,
    segmenter: Segmenter,
    /// Of a false finding in this figure.
    risk: f64,
}

impl<'a> History<'a> {
    fn new(runs: &'a [RunValue], metric: Metric, rules: &Rules) -> Self {
        let offset = metric.least_change().max(1e-3);
        let xs: Vec<_> = runs.iter().map(|(run, _)| *run as f64).collect();
        let logs: Vec<_> = runs.iter().map(|(_, value)| (value + offset).ln()).collect();
        let noise = noise_between(&logs);
        let tame = |(index, log): (usize, &f64)| {
            let start = index.saturating_sub(2).min(logs.len() - 5);
            let middle = Sample::from_iter(logs[start..start + 5].iter().copied()).median();
            log.clamp(middle - WILD * noise, middle + WILD * noise)
        };
        let ys: Vec<_> = logs.iter().enumerate().map(tame).collect();
        let penalty = 3.0 * (runs.len() as f64).ln() * noise * noise;
        let (segmenter, risk) =
            (Segmenter::new(&xs, &ys, penalty), RISK / rules.figures.max(1) as f64);
        Self { runs, offset, xs, logs, ys, segmenter, risk }
    }

    fn place(&self, index: usize, y: f64) -> RunValue {
        (self.runs[index].0, (y.exp() - self.offset).max(0.0))
    }

    fn ends(&self, segment: &Segment) -> [RunValue; 2] {
        [segment.range.start, segment.range.end - 1]
            .map(|it| self.place(it, segment.at(self.xs[it])))
    }

    /// The best division, less the slopes and steps that do not pass their tests.
    fn segments(&self) -> Vec<Segment> {
        let mut segments = self.segmenter.divide();
        loop {
            let noise = self.noise(&segments);
            let is_unfounded = |pair: &[Segment]| {
                let is_bend = pair.iter().any(|segment| self.has_slope(segment, noise));
                !is_bend && !self.has_step(&pair[0], &pair[1], noise)
            };
            let unfounded = segments.windows(2).enumerate().filter(|(_, pair)| is_unfounded(pair));
            let shortest =
                unfounded.min_by_key(|(_, pair)| pair[0].range.len().min(pair[1].range.len()));
            let Some((index, pair)) = shortest else {
                let checked = |it: Segment| {
                    if self.has_slope(&it, noise) { it } else { self.segmenter.level(it.range) }
                };
                return segments.into_iter().map(checked).collect();
            };
            let joined = self.segmenter.fit(pair[0].range.start..pair[1].range.end);
            segments.splice(index..index + 2, [joined]);
        }
    }

    /// That of one run, as its `standard_error`.
    fn noise(&self, segments: &[Segment]) -> Uncertain {
        let fitted: usize = segments.iter().map(|it| 1 + usize::from(it.is_sloped())).sum();
        let freedom = (self.ys.len() - fitted) as f64;
        let squares: f64 = segments.iter().map(|segment| segment.residual_squares).sum();
        Uncertain {
            value: 0.0,
            standard_error: (squares / freedom).sqrt().max(LEAST_NOISE),
            freedom,
        }
    }

    /// Whether `estimate` passes a t test, corrected for the number of places that were tried.
    /// Pulling wild runs in makes the noise seem smaller, for which the risk is divided further.
    fn is_clear(&self, estimate: Uncertain, places: usize) -> bool {
        estimate.p_value().is_some_and(|p| p * (places as f64) < self.risk / 8.0)
    }

    fn has_slope(&self, segment: &Segment, noise: Uncertain) -> bool {
        let places = if segment.range.len() == self.ys.len() { 2 } else { self.ys.len() };
        segment.is_sloped() && self.is_clear(segment.uncertain_slope(noise), places)
    }

    fn has_step(&self, before: &Segment, after: &Segment, noise: Uncertain) -> bool {
        let x = self.xs[after.range.start];
        let value = after.at(x) - before.at(x);
        let standard_error = noise.standard_error * (before.leverage(x) + after.leverage(x)).sqrt();
        self.is_clear(Uncertain { value, standard_error, ..noise }, self.ys.len() - LEAST_RUNS + 1)
            && self.runs_bear_out(before, after, value)
            && self.stays_clear(before, -value, noise)
            && self.stays_clear(after, value, noise)
    }

    /// A few runs make a level only if each is well away from the other, which is `step` below it.
    fn stays_clear(&self, segment: &Segment, step: f64, noise: Uncertain) -> bool {
        let distance = |index: usize| self.ys[index] - segment.at(self.xs[index]) + step;
        let is_clear = |index| distance(index) * step.signum() > CLEARANCE * noise.standard_error;
        let Range { start, end } = segment.range;
        let is_brief = start > 0 && end < self.ys.len() && end - start < SHORTEST_SPELL;
        end - start >= LEAST_RUNS || !is_brief && (start..end).all(is_clear)
    }

    /// Skewed noise can fool a t test. So the single runs must also fall on their own side of the
    /// step's middle, by Fisher's exact test, or in a short history nearly as well as they can.
    fn runs_bear_out(&self, before: &Segment, after: &Segment, step: f64) -> bool {
        let beyond = |segment: &Segment, middle: f64| {
            let share = |index: usize| (self.logs[index] - segment.at(self.xs[index])) / step;
            segment.range.clone().filter(|&index| share(index) > middle).count() as u64
        };
        let (early, late) = (before.range.len() as u64, after.range.len() as u64);
        let chance = |beyond_before: u64, beyond_after: u64| {
            let draws = Hypergeometric::new(early + late, beyond_before + beyond_after, late);
            draws.map_or(1.0, |draws| beyond_after.checked_sub(1).map_or(1.0, |it| draws.sf(it)))
        };
        let enough = (self.risk / RISK / self.ys.len() as f64).max(8.0 * chance(0, late));
        chance(beyond(before, 0.5), beyond(after, -0.5)) <= enough
    }

    /// Every slope and step, in order.
    fn movements(&self, segments: &[Segment]) -> Vec<Movement> {
        let (noise, mut movements) = (self.noise(segments), Vec::new());
        for (index, segment) in segments.iter().enumerate() {
            let [from, to] = self.ends(segment);
            let before = segments[..index].last().filter(|it| self.has_step(it, segment, noise));
            movements.extend(before.map(|it| Movement {
                kind: MovementKind::Step,
                from: self.ends(it)[1],
                to: from,
            }));
            movements.extend(segment.is_sloped().then_some(Movement {
                kind: MovementKind::Drift,
                from,
                to,
            }));
        }
        movements
    }

    fn latest_run(&self, segments: &[Segment]) -> Option<Movement> {
        let (last, to) = (self.runs.len() - 1, *self.runs.last()?);
        let expected = segments.last()?.at(self.xs[last]);
        let value = self.logs[last] - expected;
        let from = self.place(last - 1, expected);
        let finding = Movement { kind: MovementKind::LatestRun, from, to };
        self.is_clear(Uncertain { value, ..self.noise(segments) }, 1).then_some(finding)
    }
}

#[cfg(test)]
mod tests;
