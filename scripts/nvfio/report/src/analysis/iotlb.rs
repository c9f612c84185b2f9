//! What the probe shows of an IOTLB: how many entries it has, and what a miss costs.

use super::labels::Variant;
use crate::format::cell::Mode;
use crate::format::probe::{Probe, ProbePoint};
use crate::statistics::{Estimate, RISK, Sample, Uncertain, trimmed_mean};

/// The clock's steps and the state of the CPU's caches can shift a result by this much, however
/// many pairs there are. Each interval is that much wider.
const SYSTEMATIC_ERROR_NS: f64 = 5.0;
/// A miss costs at least a read from memory, which takes longer than this.
const LEAST_MISS_NS: f64 = 20.0;
/// A cost is known well enough once its interval reaches no further than this, or than this share.
const PRECISION: (f64, f64) = (17.0, 0.03);
/// Of a step in noise alone, and of a point on its wrong side. The probe looks many times.
const FALSE_ALARMS: f64 = 1e-3;
/// A point with fewer blocks than this goes by the spread of all points.
const ENOUGH_BLOCKS: usize = 10;

#[derive(Clone, Copy, Debug)]
pub struct IotlbEstimate {
    /// The most pages that were tried.
    pub largest: u64,
    /// How much longer an I/O took there, with its 95% interval. With a step, that is a miss.
    pub extra_ns: Estimate,
    pub step: Option<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// The most pages that were shown to fit, and the fewest that were shown not to.
    pub fits: u64,
    pub outgrows: u64,
}

impl IotlbEstimate {
    /// Once they are known to within a factor of two.
    pub fn entries(&self) -> Option<u64> {
        self.step.filter(|step| step.outgrows <= 2 * step.fits).map(|step| step.fits)
    }

    pub fn is_precise(&self) -> bool {
        let Estimate { value, interval } = self.extra_ns;
        interval.is_some_and(|(_, high)| high - value <= PRECISION.0.max(PRECISION.1 * value))
    }

    /// The most that a miss can have cost.
    pub(crate) fn most_ns(&self) -> Option<f64> {
        self.extra_ns.interval.map(|(_, high)| high.max(SYSTEMATIC_ERROR_NS))
    }
}

impl ProbePoint {
    /// The median of the blocks.
    pub(crate) fn typical_ns(&self) -> Option<f64> {
        (!self.latency_ns.is_empty()).then(|| Sample::from_iter(self.latency_ns.clone()).median())
    }

    fn mean(&self) -> Option<Uncertain> {
        let mut sorted = Some(self.extra_ns.clone()).filter(|blocks| !blocks.is_empty())?;
        sorted.sort_by(f64::total_cmp);
        Some(trimmed_mean(
            &sorted,
            sorted.len() / if sorted.len() < ENOUGH_BLOCKS { 5 } else { 10 },
        ))
    }
}

fn interval(extra: Uncertain, risk: f64) -> Option<(f64, f64)> {
    extra.interval(risk).map(|(low, high)| (low - SYSTEMATIC_ERROR_NS, high + SYSTEMATIC_ERROR_NS))
}

impl Probe {
    pub(crate) fn variant(&self) -> Variant {
        Variant {
            assign: Default::default(),
            mode: self.mode,
            page_size: Some(self.page_size),
            policy: None,
            sidecore: false,
            domain: None,
        }
    }

    /// Physical addresses use no IOTLB.
    pub(crate) fn is_control(&self) -> bool {
        self.mode == Mode::Phys
    }

    /// How much longer an I/O took at each number of pages.
    fn extras(&self) -> Vec<(u64, Uncertain)> {
        let means = self.points.iter().filter_map(|it| Some((it, it.mean()?, it.extra_ns.len())));
        let (mut squares, mut freedom) = (0.0, 0.0);
        for (_, mean, blocks) in means.clone().filter(|(_, mean, _)| mean.freedom > 0.0) {
            squares += mean.standard_error.powi(2) * blocks as f64 * mean.freedom;
            freedom += mean.freedom;
        }
        let pooled = |(point, mean, blocks): (&ProbePoint, Uncertain, usize)| {
            let standard_error = (squares / freedom / blocks as f64).sqrt();
            let pooled = Uncertain { standard_error, freedom, ..mean };
            (point.pages, if blocks < ENOUGH_BLOCKS { pooled } else { mean })
        };
        means.map(pooled).collect()
    }

    /// The same with 95% intervals.
    pub(crate) fn curve(&self) -> impl Iterator<Item = (u64, Estimate)> {
        let estimate = |it: Uncertain| Estimate { value: it.value, interval: interval(it, RISK) };
        self.extras().into_iter().map(move |(pages, extra)| (pages, estimate(extra)))
    }

    /// `None` before its first block.
    pub fn estimate(&self) -> Option<IotlbEstimate> {
        let ((largest, top), step) = (self.curve().last()?, self.step());
        let rise = step.filter(|_| !self.is_paired).map(|step| self.rise(step.fits));
        let extra_ns = top.map(|ns| rise.map_or(ns, |rise| ns - top.value + rise));
        Some(IotlbEstimate { largest, extra_ns, step })
    }

    /// Without pairs, the cost is the rise from all points that fit to all that do not.
    fn rise(&self, fits: u64) -> f64 {
        let [low, high] = [true, false].map(|side| {
            let points = self.points.iter().filter(|point| (point.pages <= fits) == side);
            Sample::from_iter(points.filter_map(ProbePoint::typical_ns)).mean()
        });
        high - low
    }

    fn step(&self) -> Option<Step> {
        let extras = self.extras();
        let (&(largest, top), below) = extras.split_last()?;
        let cost = top.value;
        interval(top, FALSE_ALARMS).filter(|(low, _)| *low > 0.0 && cost >= LEAST_MISS_NS)?;
        // Each side is called once a quarter of the cost on the other side is ruled out. A point in
        // the middle third is on neither, so that a gradual climb does not pass for a size.
        let is_on_side = |misses: bool, extra: Uncertain| {
            let (low, high) = extra.interval(FALSE_ALARMS).unwrap_or((f64::MIN, f64::MAX));
            match misses {
                true => low > cost / 4.0 && extra.value > cost * 2.0 / 3.0,
                false => high < cost * 3.0 / 4.0 && extra.value < cost / 3.0,
            }
        };
        let last_fit = below.iter().rev().find(|(_, extra)| is_on_side(false, *extra));
        let fits = last_fit.map_or(1, |(pages, _)| *pages);
        let miss = below.iter().find(|(pages, extra)| *pages > fits && is_on_side(true, *extra));
        // Without pairs, the CPU's own caches make a steady climb, which is no step.
        let rise = miss.map_or(cost, |it| it.1.value) - last_fit.map_or(0.0, |it| it.1.value);
        let is_step = self.is_paired || miss.is_some() && rise > cost * 2.0 / 3.0;
        is_step.then_some(Step { fits, outgrows: miss.map_or(largest, |(pages, _)| *pages) })
    }

    /// Its estimate, without a step that a control among `probes` shows too.
    pub(crate) fn iotlb(&self, probes: &[Self]) -> Option<IotlbEstimate> {
        let own = self.estimate().filter(|_| self.problem.is_none())?;
        let mut controls = probes.iter().filter(|it| it.is_control()).filter_map(Self::estimate);
        let is_shared = controls.any(|control| {
            control.step == own.step && control.extra_ns.value > own.extra_ns.value / 2.0
        });
        Some(IotlbEstimate { step: own.step.filter(|_| !is_shared), ..own })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::statistics::tests::noisy;

    /// 1 to 2048 pages with 5 blocks, 40 ns of noise, and one block in 30 disturbed.
    fn probe(random: &mut fastrand::Rng, is_paired: bool, extra: impl Fn(u64) -> f64) -> Probe {
        let mut probe = Probe { is_paired, ..Probe::new(Mode::Vfio, 4096) };
        for pages in (0..12).flat_map(|doublings| [1 << doublings; 5]) {
            let disturbance = if random.u32(..30) == 0 { 4000.0 } else { 0.0 };
            let block = noisy(random, 2000.0, 0.02) - 2000.0 + extra(pages) + disturbance;
            probe.point(pages).extra_ns.push(block);
            probe.point(pages).latency_ns.push(2000.0 + block);
        }
        probe
    }

    fn steps(is_paired: bool, extra: impl Fn(u64) -> f64 + Copy) -> Vec<IotlbEstimate> {
        let mut random = fastrand::Rng::with_seed(2);
        let all = (0..200).filter_map(|_| probe(&mut random, is_paired, extra).estimate());
        all.filter(|it| it.entries().is_some()).collect()
    }

    #[test]
    fn a_step_is_found_with_its_place_and_height() {
        for entries in [2, 64, 256, 512] {
            let found = steps(true, |pages| if pages > entries { 250.0 } else { 0.0 });
            let right = |it: &&IotlbEstimate| {
                it.entries() == Some(entries) && (it.extra_ns.value - 250.0).abs() < 75.0
            };
            let right = found.iter().filter(right).count();
            assert!(
                right >= 170 && found.len() - right <= 4,
                "{entries}: {right} of {}",
                found.len()
            );
        }
    }

    #[test]
    fn what_is_not_a_step_up_is_not_called_one() {
        assert!(steps(true, |_| 0.0).len() <= 2, "noise");
        assert!(steps(true, |pages| if pages > 64 { -1000.0 } else { 0.0 }).is_empty(), "a fall");
        assert!(steps(false, |pages| 60.0 * (pages as f64).log2()).len() <= 2, "a climb");
        assert!(steps(false, |pages| if pages == 2048 { 7e3 } else { 0.0 }).is_empty(), "a stray");
    }

    /// As in QEMU, whose own caches slow it long before its IOTLB is full.
    #[test]
    fn a_steady_climb_gives_no_number_of_entries() {
        assert!(steps(true, |pages| 60.0 * (pages as f64).log2()).len() <= 2);
    }

    #[test]
    fn a_step_that_the_control_shares_is_not_the_iotlb() {
        let mut random = fastrand::Rng::with_seed(3);
        let stepped = probe(&mut random, false, |pages| if pages > 64 { 3000.0 } else { 0.0 });
        let flat = probe(&mut random, false, |_| 0.0);
        let beside = |control| stepped.iotlb(&[Probe { mode: Mode::Phys, ..control }]).unwrap();
        assert_eq!(
            [beside(stepped.clone()), beside(flat)].map(|it| it.entries()),
            [None, Some(64)]
        );
    }
}
