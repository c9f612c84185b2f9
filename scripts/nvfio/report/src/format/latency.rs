//! A distribution of latencies in fio's JSON.

use std::collections::BTreeMap;

use serde::Deserialize;

/// The latency percentiles that every run records.
pub(crate) const PERCENTILES: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 99.99];

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Latency {
    mean: f64,
    #[serde(default)]
    pub(super) max: f64,
    #[serde(rename = "N")]
    pub(crate) samples: u64,
    #[serde(default)]
    percentile: BTreeMap<String, f64>,
    /// The middle of each bucket, and its I/Os.
    #[serde(default)]
    bins: BTreeMap<u64, u64>,
}

impl Latency {
    /// fio's own median is the middle of a bucket, and those are up to 1.6% wide: more than an
    /// IOTLB miss adds on a real drive. This one is interpolated within the bucket.
    pub(super) fn median(&self) -> Option<f64> {
        const BUCKETS_PER_DOUBLING: u64 = 64;
        let mut rank = self.bins.values().map(|count| *count as f64).sum::<f64>() / 2.0;
        for (&middle, &count) in &self.bins {
            if rank < count as f64 {
                let width = (1 << middle.checked_ilog2().unwrap_or(0)) / BUCKETS_PER_DOUBLING;
                return Some(middle as f64 + width as f64 * (rank / count as f64 - 0.5));
            }
            rank -= count as f64;
        }
        None
    }

    /// `None` where the job turned timing off.
    pub(crate) fn mean_ns(&self) -> Option<f64> {
        (self.samples > 0).then_some(self.mean)
    }

    /// The time that all the I/Os took together.
    pub(crate) fn total_ns(&self) -> f64 {
        self.mean * self.samples as f64
    }

    /// `None` also where there were too few I/Os for one to lie beyond `percent`: fio would give
    /// the slowest, and pass it off as the tail.
    pub(crate) fn percentile_ns(&self, percent: f64) -> Option<f64> {
        let needed = (100.0 / (100.0 - percent)).round();
        let value = self.percentile.get(&key(percent))?;
        (self.samples as f64 >= needed).then_some(*value)
    }

    /// Adds another thread's I/Os. Percentiles take both histograms.
    pub(super) fn take_in(&mut self, other: Self) {
        let samples = self.samples.saturating_add(other.samples);
        self.mean = (self.total_ns() + other.total_ns()) / (samples as f64).max(1.0);
        (self.samples, self.max) = (samples, self.max.max(other.max));
        for (middle, count) in other.bins {
            let ours = self.bins.entry(middle).or_default();
            *ours = ours.saturating_add(count);
        }
        let at = |percent: f64| {
            let mut left = percent / 100.0 * samples as f64;
            let (middle, _) = self.bins.iter().find(|(_, count)| {
                left -= **count as f64;
                left <= 0.0
            })?;
            Some((key(percent), *middle as f64))
        };
        self.percentile = PERCENTILES.into_iter().filter_map(at).collect();
    }
}

fn key(percent: f64) -> String {
    format!("{percent:.6}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_moves_by_less_than_a_bucket() {
        let median = |counts: [u64; 3]| {
            let bins = [9920, 10048, 10176].into_iter().zip(counts).collect();
            Latency { max: 0.0, mean: 0.0, samples: 100, percentile: BTreeMap::new(), bins }
                .median()
        };
        assert_eq!(median([30, 40, 30]), Some(10048.0));
        assert_eq!(median([20, 40, 40]), Some(10080.0));
        assert_eq!(median([0, 0, 0]), None);
    }

    #[test]
    fn the_percentiles_of_two_threads_are_those_of_all_their_ios() {
        let thread = |ns: u64, samples| Latency {
            max: 0.0,
            mean: ns as f64,
            samples,
            percentile: BTreeMap::new(),
            bins: [(ns, samples)].into(),
        };
        let mut both = thread(100, 95);
        both.take_in(thread(2100, 5));
        assert_eq!([90.0, 99.0].map(|p| both.percentile_ns(p)), [Some(100.0), Some(2100.0)]);
        assert_eq!(both.mean_ns(), Some(200.0));
    }
}
