//! Which of several folders stands out in a figure.

use super::collection::{FigureSeries, FolderValue};
use super::verdict::{Rules, Verdict};
use crate::format::metric::Metric;

/// An outlier is this many times further from the median than half of the folders are. For normal
/// noise that is four standard deviations.
const OUTLIER_FACTOR: f64 = 6.0;

/// How a folder's figure stands against the reference.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Deviation {
    Ordinary,
    Worse,
    Better,
    /// It lies apart, but its repeats do not show that this is more than noise.
    Undecided,
}

impl FigureSeries {
    /// The median, or of two folders the first.
    pub(crate) fn reference(&self) -> &FolderValue {
        let mut points: Vec<_> = self.points.iter().collect();
        if points.len() > 2 {
            points.sort_by(|a, b| a.value.total_cmp(&b.value));
        }
        points[(points.len() - 1) / 2]
    }

    /// One for each point.
    pub(crate) fn deviations(&self, metric: Metric, rules: &Rules) -> Vec<Deviation> {
        let reference = self.reference();
        let distance = |point: &FolderValue| (point.value - reference.value).abs();
        let mut distances: Vec<_> = self.points.iter().map(distance).collect();
        distances.sort_by(f64::total_cmp);
        let ordinary = (OUTLIER_FACTOR * distances[(distances.len() - 1) / 2])
            .max(rules.threshold * reference.value)
            .max(metric.least_change());
        let is_worse = |base: &FolderValue, new: &FolderValue| {
            rules.judge(metric, Some(&base.reading), Some(&new.reading)).verdict == Verdict::Worse
        };
        let deviation = |point: &FolderValue| match distance(point) {
            distance if distance <= ordinary => Deviation::Ordinary,
            _ if is_worse(reference, point) => Deviation::Worse,
            _ if is_worse(point, reference) => Deviation::Better,
            _ => Deviation::Undecided,
        };
        self.points.iter().map(deviation).collect()
    }
}
