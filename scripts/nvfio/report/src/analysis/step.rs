//! Finding where latency steps up as I/O touches more pages: the IOTLB's size.

use std::ops::Range;

use statrs::statistics::Statistics;
use statrs::stats_tests::{Alternative, fishers_exact};

use super::labels::Variant;
use crate::format::run::{Mode, Probe, ProbePoint};
use crate::statistics::{Estimate, Sample, Uncertain};

/// A level needs this many points, so that one stray point makes no step.
const LEVEL_POINTS: usize = 2;
/// The chance of finding a step in noise alone, over all the places that are tried.
const FALSE_ALARMS: f64 = 0.01;
/// The same for the test of the single runs. A machine that flips between two speeds fools a t test.
const FALSE_ALARMS_OF_RUNS: f64 = 1e-4;
/// A miss costs at least a read from memory. Less than this is the work of the CPU's own caches.
const LEAST_RISE_NS: f64 = 30.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    /// The most pages that were still fast.
    pub(crate) entries: u64,
    /// The fewest that were slow.
    pub(crate) overflow: u64,
    pub(crate) miss_cost_ns: Estimate,
}

impl ProbePoint {
    /// The median of the repeats.
    pub(crate) fn typical_ns(&self) -> Option<f64> {
        (!self.latency_ns.is_empty()).then(|| Sample::from_iter(self.latency_ns.clone()).median())
    }
}

impl Probe {
    pub(crate) fn variant(&self) -> Variant {
        let page_size = Some(self.page_size);
        Variant {
            assign: Default::default(),
            mode: self.mode,
            page_size,
            policy: None,
            sidecore: false,
            domain: None,
        }
    }

    /// Physical addresses use no IOTLB.
    pub(crate) fn is_control(&self) -> bool {
        self.mode == Mode::Phys
    }

    fn measured(&self) -> Vec<&ProbePoint> {
        self.points.iter().filter(|point| !point.latency_ns.is_empty()).collect()
    }

    /// Whether even the cleanest of steps could be told from chance.
    pub(crate) fn has_enough_runs(&self) -> bool {
        let points = self.measured();
        splits(points.len()).any(|split| {
            let (fast, slow) = points.split_at(split);
            let table = [runs(fast).count(), 0, 0, runs(slow).count()];
            is_beyond_chance(table, splits(points.len()).len())
        })
    }

    /// Fits two levels by least squares. They are a step if they fit better than a steady climb,
    /// the second lies higher than noise would put it, and the single runs bear that out.
    pub(crate) fn step(&self) -> Option<Step> {
        let points = self.measured();
        let (pages, latency): (Vec<u64>, Vec<f64>) =
            points.iter().filter_map(|point| Some((point.pages, point.typical_ns()?))).unzip();
        let misfit = |split: usize| squares(&latency[..split]) + squares(&latency[split..]);
        let split = splits(points.len()).min_by(|a, b| misfit(*a).total_cmp(&misfit(*b)))?;

        let (fast, slow) = latency.split_at(split);
        let freedom = latency.len() as f64 - 2.0;
        let weight = 1.0 / fast.len() as f64 + 1.0 / slow.len() as f64;
        let standard_error = (misfit(split) / freedom * weight).sqrt();
        let rise = Uncertain { value: slow.mean() - fast.mean(), standard_error, freedom };

        let places = splits(points.len()).len();
        let found = rise.value > LEAST_RISE_NS
            && rise.p_value()? * (places as f64) < FALSE_ALARMS
            && misfit(split) < misfit_of_climb(&pages, &latency)
            && is_beyond_chance(
                sides(points.split_at(split), fast.mean().midpoint(slow.mean())),
                places,
            );
        found.then(|| Step {
            entries: pages[split - 1],
            overflow: pages[split],
            miss_cost_ns: rise.estimate(),
        })
    }

    /// The step, unless a control among `probes` shows much the same, as a CPU cache would make it.
    pub(crate) fn iotlb(&self, probes: &[Self]) -> Option<Step> {
        let step = self.step()?;
        let mut controls = probes.iter().filter(|other| other.is_control()).filter_map(Self::step);
        let shared = controls.any(|control| {
            control.entries == step.entries
                && control.miss_cost_ns.value > step.miss_cost_ns.value / 2.0
        });
        (!shared).then_some(step)
    }

    /// By exact counts: the most pages before most I/Os miss, and the fewest at which they do.
    pub(crate) fn counted_step(&self) -> Option<(u64, u64)> {
        let misses = |point: &ProbePoint| Some(point.misses_per_io? >= 0.5);
        let pairs = self.points.windows(2);
        let mut steps =
            pairs.filter(|pair| (misses(&pair[0]), misses(&pair[1])) == (Some(false), Some(true)));
        steps.next().map(|pair| (pair[0].pages, pair[1].pages))
    }
}

/// The places at which a step can lie among this many points.
fn splits(points: usize) -> Range<usize> {
    LEVEL_POINTS..(points + 1).saturating_sub(LEVEL_POINTS)
}

fn runs(level: &[&ProbePoint]) -> impl Iterator<Item = f64> {
    level.iter().flat_map(|point| point.latency_ns.iter().copied())
}

/// How many runs of the fast level lie below `middle` and above it, then those of the slow level.
fn sides((fast, slow): (&[&ProbePoint], &[&ProbePoint]), middle: f64) -> [usize; 4] {
    [(fast, false), (fast, true), (slow, false), (slow, true)]
        .map(|(level, above)| runs(level).filter(|&run| (run > middle) == above).count())
}

/// Fisher's exact test of such a table. It needs only that the runs were made in a random order.
fn is_beyond_chance(sides: [usize; 4], places_tried: usize) -> bool {
    fishers_exact(&sides.map(|runs| runs as u64), Alternative::Greater)
        .is_ok_and(|chance| chance * (places_tried as f64) < FALSE_ALARMS_OF_RUNS)
}

/// The sum of squares about the mean.
fn squares(values: &[f64]) -> f64 {
    values.population_variance() * values.len() as f64
}

/// What is left over by a straight line against the logarithm of the page count.
fn misfit_of_climb(pages: &[u64], latency: &[f64]) -> f64 {
    let doublings = pages.iter().map(|pages| (*pages as f64).log2()).collect::<Vec<_>>();
    let products = doublings.iter().population_covariance(latency.iter()) * pages.len() as f64;
    squares(latency) - products.powi(2) / squares(&doublings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::statistics::tests::noisy;

    /// `run` gives the latency for a number of pages and a repeat.
    fn probe_of((points, repeats): (u32, u32), mut run: impl FnMut(u64, u32) -> f64) -> Probe {
        let point = |pages| ProbePoint {
            pages,
            latency_ns: (0..repeats).map(|repeat| run(pages, repeat)).collect(),
            misses_per_io: None,
        };
        let points = (0..points).map(|doublings| 1 << doublings).map(point).collect();
        Probe { mode: Mode::Vfio, page_size: 4096, points, problem: None }
    }

    /// 1 to 2048 pages with 5 repeats, 2% noise, and one repeat in 30 disturbed.
    fn probe(random: &mut fastrand::Rng, latency: impl Fn(u64) -> f64) -> Probe {
        probe_of((12, 5), |pages, _| {
            let disturbed = if random.u32(..30) == 0 { 3.0 } else { 1.0 };
            noisy(random, latency(pages) * disturbed, 0.02)
        })
    }

    fn steps(latency: impl Fn(u64) -> f64 + Copy) -> Vec<Step> {
        let mut random = fastrand::Rng::with_seed(2);
        (0..200).filter_map(|_| probe(&mut random, latency).step()).collect()
    }

    #[test]
    fn a_step_is_found_with_its_place_and_height() {
        for entries in [2, 64, 256, 512] {
            let found = steps(|pages| if pages > entries { 2250.0 } else { 2000.0 });
            let right = |step: &&Step| {
                (step.entries, step.overflow) == (entries, 2 * entries)
                    && (step.miss_cost_ns.value - 250.0).abs() < 75.0
            };
            assert!(found.iter().filter(right).count() >= 194, "{entries}: {found:?}");
        }
    }

    #[test]
    fn what_is_not_a_step_up_is_not_called_one() {
        assert!(steps(|_| 2000.0).len() <= 2, "noise");
        assert!(steps(|pages| 2000.0 + 60.0 * (pages as f64).log2()).len() <= 2, "a climb");
        assert!(steps(|pages| if pages > 64 { 2000.0 } else { 3000.0 }).is_empty(), "a fall");
        assert!(steps(|pages| if pages == 2048 { 9000.0 } else { 2000.0 }).is_empty(), "a stray");
    }

    #[test]
    fn a_machine_with_two_speeds_makes_no_step() {
        let mut random = fastrand::Rng::with_seed(4);
        for share_of_slow_runs in [0.3, 0.5, 0.7] {
            let mut run = |_, _| {
                let level = if random.f64() < share_of_slow_runs { 1200.0 } else { 1100.0 };
                level + 10.0 * random.f64()
            };
            let found = (0..10_000).filter_map(|_| probe_of((11, 3), &mut run).step()).count();
            assert!(found <= 1, "{found} in 10,000 at {share_of_slow_runs}");
        }
    }

    #[test]
    fn a_clean_step_is_found_just_when_there_are_enough_runs() {
        for (size, is_enough) in [((3, 9), false), ((5, 3), false), ((4, 5), true), ((6, 3), true)]
        {
            let level = |pages: u64| if pages.ilog2() < size.0 / 2 { 2000.0 } else { 3000.0 };
            let probe = probe_of(size, |pages, repeat| level(pages) + f64::from(repeat));
            assert_eq!(
                [probe.has_enough_runs(), probe.step().is_some()],
                [is_enough; 2],
                "{size:?}"
            );
        }
    }

    #[test]
    fn a_step_that_the_control_shares_is_not_the_iotlb() {
        let mut random = fastrand::Rng::with_seed(3);
        let stepped = probe(&mut random, |pages| if pages > 64 { 3000.0 } else { 2000.0 });
        let flat = probe(&mut random, |_| 2000.0);
        assert!(stepped.iotlb(&[Probe { mode: Mode::Phys, ..stepped.clone() }]).is_none());
        assert!(stepped.iotlb(&[Probe { mode: Mode::Phys, ..flat }, stepped.clone()]).is_some());
    }
}
