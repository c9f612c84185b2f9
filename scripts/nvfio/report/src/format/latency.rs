//! A distribution of latencies in fio's JSON.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::metric::Percentile;

/// The most by which a bucket of fio's histogram is wider at its top than at its bottom.
pub(crate) const BUCKET_WIDTH: f64 = 1.0 / 64.0;

#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Latency {
    mean: f64,
    #[serde(default)]
    pub(super) max: f64,
    #[serde(rename = "N")]
    pub(crate) samples: u64,
    #[serde(default)]
    percentile: BTreeMap<String, f64>,
    /// The middle of each bucket, and its I/Os. Before version 3, most runs have none.
    #[serde(default)]
    bins: BTreeMap<u64, u64>,
}

impl Latency {
    /// `None` where the job turned timing off.
    pub(crate) fn mean_ns(&self) -> Option<f64> {
        (self.samples > 0).then_some(self.mean)
    }

    /// The time that all the I/Os took together.
    pub(crate) fn total_ns(&self) -> f64 {
        self.mean * self.samples as f64
    }

    pub(crate) fn has_histogram(&self) -> bool {
        !self.bins.is_empty()
    }

    /// `None` also where there were too few I/Os for one to lie beyond it: fio would give the
    /// slowest, and pass it off as the tail.
    pub(crate) fn percentile_ns(&self, percentile: Percentile) -> Option<f64> {
        let percent = percentile.percent();
        let needed = if percent < 100.0 { (100.0 / (100.0 - percent)).round() } else { 1.0 };
        let fios = self.percentile.get(&format!("{percent:.6}")).copied();
        let refines = |ours: &f64| fios.is_none_or(|it| (ours / it - 1.0).abs() <= BUCKET_WIDTH);
        self.interpolated(percent)
            .filter(refines)
            .or(fios)
            .filter(|_| self.samples as f64 >= needed)
    }

    /// fio's own percentiles are the middles of buckets, which are wider than an IOTLB miss is long.
    fn interpolated(&self, percent: f64) -> Option<f64> {
        let mut rank = self.bins.values().map(|count| *count as f64).sum::<f64>() * percent / 100.0;
        for (&middle, &count) in self.bins.iter().filter(|(_, count)| **count > 0) {
            if rank <= count as f64 {
                let width = (1u64 << middle.checked_ilog2().unwrap_or(0)) as f64 * BUCKET_WIDTH;
                return Some(middle as f64 + width * (rank / count as f64 - 0.5));
            }
            rank -= count as f64;
        }
        None
    }

    /// Adds the I/Os of another thread or run. Percentiles then come from both histograms.
    pub(crate) fn take_in(&mut self, other: &Self) {
        let samples = self.samples.saturating_add(other.samples);
        self.mean = (self.total_ns() + other.total_ns()) / (samples as f64).max(1.0);
        (self.samples, self.max) = (samples, self.max.max(other.max));
        self.percentile.clear();
        for (&middle, &count) in &other.bins {
            let ours = self.bins.entry(middle).or_default();
            *ours = ours.saturating_add(count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_moves_by_less_than_a_bucket() {
        let median = |counts: [u64; 3]| {
            let bins = [9920, 10048, 10176].into_iter().zip(counts).collect();
            Latency { samples: 100, bins, ..Latency::default() }.percentile_ns(Percentile::P50)
        };
        assert_eq!(median([30, 40, 30]), Some(10048.0));
        assert_eq!(median([20, 40, 40]), Some(10080.0));
        assert_eq!(median([0, 0, 0]), None);
    }

    #[test]
    fn the_percentiles_of_two_threads_are_those_of_all_their_ios() {
        let thread = |ns: u64, samples| Latency {
            mean: ns as f64,
            samples,
            bins: [(ns, samples)].into(),
            ..Latency::default()
        };
        let mut both = thread(100, 95);
        both.take_in(&thread(2100, 5));
        let found = [Percentile::P90, Percentile::P99].map(|it| both.percentile_ns(it).unwrap());
        // Each lies within its bucket, which is 1 ns wide for the first and 32 ns for the second.
        assert!((found[0] - 100.0).abs() <= 0.5 && (found[1] - 2100.0).abs() <= 16.0, "{found:?}");
        assert_eq!(both.mean_ns(), Some(200.0));
    }
}
