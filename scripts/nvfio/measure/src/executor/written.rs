//! Which bytes of the drives are known to hold data. A drive answers for others without its media.

use std::ops::Range;

use nvfio_report::{Prepared, Repeat};
use rangemap::RangeSet;

use crate::fio::invocation::Invocation;
use crate::fio::placement::{PlacedSection, TargetDrive};
use crate::job::succession;
use crate::workload::Capacity;

/// By drive.
#[derive(Clone)]
pub(super) struct WrittenRanges(Vec<RangeSet<u64>>);

impl WrittenRanges {
    pub(super) fn none(drives: usize) -> Self {
        Self(vec![RangeSet::new(); drives])
    }

    pub(super) fn all(drives: usize) -> Self {
        Self(vec![std::iter::once(0..u64::MAX).collect(); drives])
    }

    /// What the last of the `stages` left.
    pub(super) fn by(stages: &[Prepared], drives: usize) -> Self {
        let written = stages.last().map_or(&[][..], |stage| &stage.written);
        let of =
            |drive: usize| written.get(drive).into_iter().flatten().filter(|it| !it.is_empty());
        Self((0..drives).map(|drive| of(drive).cloned().collect()).collect())
    }

    pub(super) fn lists(&self) -> Vec<Vec<Range<u64>>> {
        self.0.iter().map(|ranges| ranges.iter().cloned().collect()).collect()
    }

    pub(super) fn cover(&self, drives: &[TargetDrive]) -> bool {
        drives.iter().enumerate().all(|(index, drive)| {
            let end = if let Capacity::Known(bytes) = drive.capacity { bytes } else { u64::MAX };
            !self.has_gap(index, 0..end)
        })
    }

    fn has_gap(&self, drive: usize, range: Range<u64>) -> bool {
        self.0[drive].gaps(&range).next().is_some()
    }

    /// Leaves out what the section may trim, reset or deallocate.
    pub(super) fn forget(&mut self, placed: &PlacedSection) {
        if placed.section.may_empty() || placed.workload.replays_trims() {
            // A reset may take every zone.
            let (all, is_reset) = (0..u64::MAX, placed.section.is_on("initial_zone_reset"));
            for (drive, range) in ranges_of(placed) {
                self.0[drive].remove(if is_reset { all.clone() } else { range });
            }
        }
    }

    /// What is written once all of a run has ended.
    pub(super) fn after(&self, run: &Invocation, repeat: &Repeat) -> Self {
        self.during(None, run, repeat)
    }

    /// The run's sections that read what may hold no data. Those that verify would notice.
    pub(super) fn unwritten_readers(&self, run: &Invocation, repeat: &Repeat) -> Vec<usize> {
        let reads_unwritten = |&index: &usize| {
            let placed = &run.sections[index];
            placed.workload.reads() && !placed.section.verifies() && {
                let written = self.during(Some(index), run, repeat);
                ranges_of(placed).any(|(drive, range)| written.has_gap(drive, range))
            }
        };
        (0..run.sections.len()).filter(reads_unwritten).collect()
    }

    /// What is written all the while that a section runs, or without one at the run's end.
    fn during(&self, section: Option<usize>, run: &Invocation, repeat: &Repeat) -> Self {
        let order = succession(run.sections.iter().map(|placed| &placed.section));
        let has_begun =
            |&(other, _): &(usize, _)| section.is_none_or(|it| !order.precedes(it, other));
        let begun = || run.sections.iter().enumerate().filter(has_begun);
        let mut written = self.clone();
        begun().for_each(|(_, placed)| written.forget(placed));
        for (index, (placed, bytes)) in
            run.sections.iter().zip(repeat.fio.written_by_job()).enumerate()
        {
            if section.is_none_or(|it| order.precedes(index, it)) && fills(placed, bytes) {
                let mut own = Self::none(self.0.len());
                ranges_of(placed).for_each(|(drive, range)| own.0[drive].insert(range));
                let not_before =
                    |&(other, _): &(usize, _)| other != index && !order.precedes(other, index);
                begun().filter(not_before).for_each(|(_, other)| own.forget(other));
                written.0.iter_mut().zip(own.0).for_each(|(all, own)| all.extend(own));
            }
        }
        written
    }
}

/// Each thread's range on each of the section's drives.
fn ranges_of(placed: &PlacedSection) -> impl Iterator<Item = (usize, Range<u64>)> {
    let ranges = placed.ranges.iter().filter(|range| !range.is_empty());
    ranges.flat_map(|range| placed.targets.iter().map(|&drive| (drive, range.clone())))
}

/// Whether a section that wrote these `bytes` has left data in every whole block of its ranges.
fn fills(placed: &PlacedSection, bytes: f64) -> bool {
    let (workload, block) = (&placed.workload, placed.workload.all_sizes().least);
    let whole_blocks =
        |(_, range): (_, Range<u64>)| ((range.end - range.start) / block * block) as f64;
    // Threads that a time ends may have come unequally far.
    let are_even = workload.numjobs == 1 || !workload.time_based;
    workload.writes_each_block(&placed.section)
        && are_even
        && bytes >= ranges_of(placed).map(whole_blocks).sum()
}
