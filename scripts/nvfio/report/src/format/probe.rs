//! What `run.json` holds of the IOTLB probe.

use serde::{Deserialize, Serialize};

use super::cell::{Mode, Problem};
use crate::statistics::Sample;

/// The IOTLB probe in one mode and page size.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Probe {
    pub mode: Mode,
    pub page_size: u64,
    /// By rising page count.
    pub points: Vec<ProbePoint>,
    pub problem: Option<Problem>,
    /// Before version 3, each point came from runs of its own, with nothing beside them.
    #[serde(default)]
    pub is_paired: bool,
    /// The median latency of a read.
    pub read_ns: Option<f64>,
    /// It wrote if this is above 0, and otherwise read.
    #[serde(default)]
    pub written_bytes: u64,
    /// It is not to go on.
    #[serde(default)]
    pub has_ended: bool,
}

/// Pairs of I/Os. One of each goes to the next of some pages, and the other always to the first.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct ProbePoint {
    pub pages: u64,
    /// For each block of pairs, the median latency of the I/Os that went from page to page.
    pub latency_ns: Vec<f64>,
    /// For each block, how much longer those took than the others.
    #[serde(default)]
    pub extra_ns: Vec<f64>,
    /// QEMU's exact count for those I/Os, and for the others.
    pub misses_per_io: Option<f64>,
    pub base_misses_per_io: Option<f64>,
}

impl Probe {
    pub fn new(mode: Mode, page_size: u64) -> Self {
        Self {
            mode,
            page_size,
            points: Vec::new(),
            problem: None,
            is_paired: true,
            read_ns: None,
            written_bytes: 0,
            has_ended: false,
        }
    }

    /// The point for this many pages, which is added if it is new.
    pub fn point(&mut self, pages: u64) -> &mut ProbePoint {
        let index = self.points.partition_point(|point| point.pages < pages);
        if self.points.get(index).is_none_or(|point| point.pages != pages) {
            self.points.insert(index, ProbePoint { pages, ..ProbePoint::default() });
        }
        &mut self.points[index]
    }

    /// Compares the runs of a probe that has no pairs with those on its fewest pages.
    pub(super) fn upgrade(&mut self) {
        let fewest: Sample =
            self.points.iter().take(2).flat_map(|it| it.latency_ns.clone()).collect();
        for point in self.points.iter_mut().filter(|_| !self.is_paired && fewest.len() > 0) {
            point.extra_ns = point.latency_ns.iter().map(|ns| ns - fewest.median()).collect();
        }
    }
}
