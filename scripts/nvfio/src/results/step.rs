//! Finding where latency steps up as I/O touches more pages: the IOTLB's size.

use statrs::statistics::Statistics;

use super::labels::Variant;
use super::record::{Mode, Probe, ProbePoint};
use super::statistics::{Estimate, Sample, Uncertain};

/// A level needs this many points, so that one stray point makes no step.
const LEVEL_POINTS: usize = 2;
/// The chance of finding a step in noise alone, over all the places that are tried.
const FALSE_ALARMS: f64 = 0.01;
/// A miss costs at least a read from memory. Less than this is the work of the CPU's own caches.
const LEAST_RISE_NS: f64 = 30.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    /// The most pages that were still fast.
    pub(super) entries: u64,
    /// The fewest that were slow.
    pub(super) overflow: u64,
    pub(super) miss_cost_ns: Estimate,
}

impl ProbePoint {
    /// The median of the repeats.
    pub(super) fn typical_ns(&self) -> Option<f64> {
        (!self.latency_ns.is_empty()).then(|| Sample::from_iter(self.latency_ns.clone()).median())
    }
}

impl Probe {
    pub(super) fn variant(&self) -> Variant {
        let page_size = Some(self.page_size);
        Variant { mode: self.mode, page_size, policy: None, sidecore: false, domain: None }
    }

    /// Physical addresses use no IOTLB.
    pub(super) fn is_control(&self) -> bool {
        self.mode == Mode::Phys
    }

    fn curve(&self) -> (Vec<u64>, Vec<f64>) {
        self.points.iter().filter_map(|point| Some((point.pages, point.typical_ns()?))).unzip()
    }

    pub(super) fn has_enough_points(&self) -> bool {
        self.curve().0.len() >= 2 * LEVEL_POINTS
    }

    /// Fits two levels by least squares. They are a step if they fit better than a steady climb,
    /// and the second lies higher than noise would put it.
    pub(super) fn step(&self) -> Option<Step> {
        let (pages, latency) = self.curve();
        let splits = LEVEL_POINTS..(latency.len() + 1).saturating_sub(LEVEL_POINTS);
        let misfit = |split: usize| squares(&latency[..split]) + squares(&latency[split..]);
        let split = splits.clone().min_by(|a, b| misfit(*a).total_cmp(&misfit(*b)))?;

        let (fast, slow) = latency.split_at(split);
        let freedom = latency.len() as f64 - 2.0;
        let weight = 1.0 / fast.len() as f64 + 1.0 / slow.len() as f64;
        let standard_error = (misfit(split) / freedom * weight).sqrt();
        let rise = Uncertain { value: slow.mean() - fast.mean(), standard_error, freedom };

        let found = rise.value > LEAST_RISE_NS
            && rise.p_value()? * (splits.len() as f64) < FALSE_ALARMS
            && misfit(split) < misfit_of_climb(&pages, &latency);
        found.then(|| Step {
            entries: pages[split - 1],
            overflow: pages[split],
            miss_cost_ns: rise.estimate(),
        })
    }

    /// The step, unless a control among `probes` shows much the same, as a CPU cache would make it.
    pub(super) fn iotlb(&self, probes: &[Self]) -> Option<Step> {
        let step = self.step()?;
        let mut controls = probes.iter().filter(|other| other.is_control()).filter_map(Self::step);
        let shared = controls.any(|control| {
            control.entries == step.entries
                && control.miss_cost_ns.value > step.miss_cost_ns.value / 2.0
        });
        (!shared).then_some(step)
    }

    /// By exact counts: the most pages before most I/Os miss, and the fewest at which they do.
    pub(super) fn counted_step(&self) -> Option<(u64, u64)> {
        let misses = |point: &ProbePoint| Some(point.misses_per_io? >= 0.5);
        let pairs = self.points.windows(2);
        let mut steps =
            pairs.filter(|pair| (misses(&pair[0]), misses(&pair[1])) == (Some(false), Some(true)));
        steps.next().map(|pair| (pair[0].pages, pair[1].pages))
    }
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
    use crate::results::statistics::tests::noisy;

    /// 1 to 2048 pages with 5 repeats, 2% noise, and one repeat in 30 disturbed.
    fn probe(random: &mut fastrand::Rng, latency: impl Fn(u64) -> f64) -> Probe {
        let mut measure = |pages| {
            let disturbed = if random.u32(..30) == 0 { 3.0 } else { 1.0 };
            noisy(random, latency(pages) * disturbed, 0.02)
        };
        let point = |pages| ProbePoint {
            pages,
            latency_ns: (0..5).map(|_| measure(pages)).collect(),
            misses_per_io: None,
        };
        let points = (0..12).map(|doublings| 1 << doublings).map(point).collect();
        Probe { mode: Mode::Vfio, page_size: 4096, points, problem: None }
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
    fn a_step_that_the_control_shares_is_not_the_iotlb() {
        let mut random = fastrand::Rng::with_seed(3);
        let stepped = probe(&mut random, |pages| if pages > 64 { 3000.0 } else { 2000.0 });
        let flat = probe(&mut random, |_| 2000.0);
        assert!(stepped.iotlb(&[Probe { mode: Mode::Phys, ..stepped.clone() }]).is_none());
        assert!(stepped.iotlb(&[Probe { mode: Mode::Phys, ..flat }, stepped.clone()]).is_some());
    }
}
