//! Finds the depth, batches and threads that fill the drive.

use std::collections::BTreeSet;
use std::ops::ControlFlow::Continue;

use nvfio_report::{Peak, Saturation, Settings, StudyRecord};

use super::cells::{Cells, Choice, Limits};

const DEPTHS: [u32; 5] = [1, 4, 16, 64, 256];
/// A load is full if it reaches this share of the highest rate.
const FULL: f64 = 0.9;
/// Two batches of 16, so that the drive has one while the other is made.
const DEPTH_FOR_BATCHES: u32 = 32;
const MOST_THREADS: u32 = 16;

/// The loads to compare set-ups under, each as a cell that has it.
pub(super) struct Loads {
    /// Depth 1, the job's own depth, and the one that saturates a thread.
    pub(super) ends: Vec<Settings>,
    pub(super) between: Vec<Settings>,
    /// If batches or threads have gained anything.
    pub(super) peak: Option<Settings>,
}

pub(super) struct LoadSearch {
    pub(super) limits: Limits,
    /// Of each cell that it tries.
    pub(super) rounds: usize,
}

fn at(cell: &Settings, depth: u32) -> Settings {
    Settings { iodepth: Some(depth), ..cell.clone() }
}

impl LoadSearch {
    /// Tries depths four times apart, and then the one between the two that it lies between.
    pub(super) fn saturation(
        &self,
        engine: &Settings,
        cells: &mut Cells,
    ) -> Choice<Option<Saturation>> {
        let Limits { stride, largest_span, .. } = self.limits;
        let fits = |depth: &u32| *depth == 1 || 4 * u64::from(*depth) * stride <= largest_span;
        let mut depths: Vec<_> = DEPTHS.into_iter().filter(fits).collect();
        let mut among = |depths: &[u32]| {
            let tried: Vec<_> = depths.iter().map(|&it| cells.index(at(engine, it))).collect();
            let medians = cells.medians(&tried, self.rounds)?;
            let highest = medians.iter().map(|(_, iops)| *iops).fold(0.0, f64::max);
            let depth = |cell: usize| cells.settings(cell).iodepth.unwrap_or(1);
            let deepest = medians.iter().map(|(cell, _)| depth(*cell)).max().unwrap_or(1);
            let full = medians.into_iter().filter(|(_, iops)| *iops >= FULL * highest);
            let full = full.map(|(cell, _)| Saturation { depth: depth(cell), cell, deepest });
            Continue(full.min_by_key(|saturation| saturation.depth))
        };
        depths.extend(among(&depths)?.map(|coarse| coarse.depth.div_ceil(2)).filter(|&it| it > 1));
        among(&depths)
    }

    /// Adds batches, and then doubles the threads for as long as that gains anything.
    pub(super) fn peak(&self, saturation: Saturation, cells: &mut Cells) -> Choice<Peak> {
        let depth = saturation.depth.max(DEPTH_FOR_BATCHES).min(saturation.deepest);
        let options = Settings::BATCHES.map(|(name, value)| (name.into(), value.into())).into();
        let batched = Settings { options, ..at(cells.settings(saturation.cell), depth) };
        let mut peak = Peak { cell: saturation.cell, lacks_cpus: false };
        for threads in (0..=self.limits.spare_threads.min(MOST_THREADS).ilog2()).map(|it| 1 << it) {
            let numjobs = (threads > 1).then_some(threads);
            let cell = cells.index(Settings { numjobs, ..batched.clone() });
            let medians = cells.medians(&[peak.cell, cell], self.rounds)?;
            peak.lacks_cpus =
                matches!(medians[..], [(_, before), (_, after)] if before < FULL * after);
            if peak.lacks_cpus {
                peak.cell = cell;
            } else if threads > 1 {
                break;
            }
        }
        Continue(peak)
    }

    /// A job that limits its own rate keeps its own load, which is `full`.
    pub(super) fn loads(&self, study: &StudyRecord, full: &Settings, cells: &Cells) -> Loads {
        let Some(Saturation { depth, cell, deepest }) = study.saturation else {
            return Loads { ends: vec![full.clone()], between: Vec::new(), peak: None };
        };
        let own = self.limits.own_depth.filter(|&own| own <= deepest);
        let ends = BTreeSet::from_iter([1, depth].into_iter().chain(own));
        let between = BTreeSet::from([2, 4, 8].map(|part| depth.div_ceil(part)));
        let peak = study.peak.filter(|peak| peak.cell != cell && !study.has_own_job);
        Loads {
            between: between.difference(&ends).map(|&depth| at(full, depth)).collect(),
            ends: ends.into_iter().map(|depth| at(full, depth)).collect(),
            peak: peak.map(|peak| cells.settings(peak.cell).clone()),
        }
    }
}
