//! Lays sets of files side by side on a drive.

use super::extent::FileExtent;
use super::files::{FileKind, FileRun, FileSet};

/// Ranges start on a MiB, as partitions do, or failing that on the largest common block.
const ALIGNMENTS: [u64; 2] = [1 << 20, 4096];

/// The room that a set of files takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Need {
    kind: FileKind,
    files: u64,
    /// The part of each file that is used.
    from: u64,
    to: u64,
    overhang: u64,
    /// Some job uses all that there is beyond.
    is_open: bool,
    is_written: bool,
    may_overlap: bool,
    /// The most threads of a section that uses it.
    threads: u32,
}

/// Where a set of files lies.
#[derive(Clone, Copy, Debug)]
pub(super) struct SetPosition {
    /// From an offset in its first file to that on the drive.
    pub(super) shift: i128,
    /// The size of each file.
    pub(super) slot: u64,
}

impl Need {
    pub(super) fn of(set: &FileSet) -> Self {
        Self {
            kind: set.kind,
            files: set.count,
            from: u64::MAX,
            to: 0,
            overhang: 0,
            is_open: false,
            is_written: false,
            may_overlap: set.kind == FileKind::WholeDrive,
            threads: 0,
        }
    }

    pub(super) fn take_in(&mut self, extent: FileExtent, writes: bool, threads: u32) {
        *self = self.widened(Self {
            from: extent.offset,
            to: extent.offset.saturating_add(extent.len.unwrap_or(0)),
            overhang: extent.overhang,
            is_open: extent.len.is_none(),
            ..*self
        });
        self.is_written |= writes;
        self.may_overlap &= !writes;
        self.threads = self.threads.max(threads);
    }

    /// With room for all that `other` has room for.
    pub(super) fn widened(self, other: Self) -> Self {
        Self {
            files: self.files.max(other.files),
            from: self.from.min(other.from),
            to: self.to.max(other.to),
            overhang: self.overhang.max(other.overhang),
            is_open: self.is_open || other.is_open,
            ..self
        }
    }

    pub(super) fn overlapping_if_unwritten(&self) -> Self {
        Self { may_overlap: !self.is_written, ..*self }
    }

    /// Where it ends if it stays where it is.
    pub(super) fn end(&self) -> u64 {
        self.to.saturating_mul(self.files)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.end() - self.start(1)
    }

    fn start(&self, alignment: u64) -> u64 {
        if self.files == 1 { self.from.min(self.to) / alignment * alignment } else { 0 }
    }

    fn padded_end(&self, alignment: u64) -> Option<u64> {
        self.end().checked_add(self.overhang)?.checked_next_multiple_of(alignment)
    }

    /// Its place if nothing is in its way.
    fn unmoved(&self, capacity: u64) -> Option<SetPosition> {
        let share = capacity / self.files;
        let share = if self.files == 1 { share } else { share / ALIGNMENTS[1] * ALIGNMENTS[1] };
        let slot = if self.is_open { share } else { self.to };
        (self.end() <= capacity && self.from < slot.max(1))
            .then_some(SetPosition { shift: 0, slot })
    }
}

impl SetPosition {
    /// Where a thread's range starts on the drive, and its length.
    pub(super) fn range(&self, run: FileRun, extent: FileExtent) -> (u64, u64) {
        let start = self.shift + i128::from(run.first * self.slot + extent.offset);
        let len = extent.len.unwrap_or(self.slot.saturating_sub(extent.offset));
        (start.try_into().unwrap_or(0), len * run.count)
    }
}

/// A place for each of `needs`, if they fit. Nothing moves unless something must.
pub(super) fn pack(needs: &[Need], capacity: u64) -> Option<Vec<SetPosition>> {
    let unmoved = needs.iter().map(|need| need.unmoved(capacity)).collect::<Option<Vec<_>>>()?;
    let mut apart: Vec<_> = (0..needs.len()).filter(|&set| !needs[set].may_overlap).collect();
    apart.sort_by_key(|&set| needs[set].start(1));
    let ends_before = |&one: &usize, &next: &usize| {
        let end = needs[one].padded_end(1).filter(|_| !needs[one].is_open);
        end.is_some_and(|end| end <= needs[next].start(1))
    };
    if apart.is_sorted_by(ends_before) {
        return Some(unmoved);
    }
    // A log's offsets stay, and the files of a section's threads follow each other.
    let rank = |need: &Need| (need.kind != FileKind::Replayed, std::cmp::Reverse(need.threads));
    apart.sort_by_key(|&set| (rank(&needs[set]), set));
    let in_turn = |alignment| in_turn(needs, &apart, unmoved.clone(), capacity, alignment);
    ALIGNMENTS.into_iter().find_map(in_turn)
}

/// Moves the sets in `order` to one after another, from the lowest offset that any of them uses.
/// Files that have no size share what is left.
fn in_turn(
    needs: &[Need],
    order: &[usize],
    mut places: Vec<SetPosition>,
    capacity: u64,
    alignment: u64,
) -> Option<Vec<SetPosition>> {
    let sets = || order.iter().map(|&set| &needs[set]);
    let mut next = sets().map(|need| need.from).min()? / alignment * alignment;
    let length = |need: &Need| Some(need.padded_end(alignment)? - need.start(alignment));
    let left = sets()
        .try_fold(capacity.checked_sub(next)?, |left, need| left.checked_sub(length(need)?))?;
    let open_files: u64 = sets().filter(|need| need.is_open).map(|need| need.files).sum();
    let share = left.checked_div(open_files).map(|share| share / alignment * alignment);
    for (&set, need) in order.iter().zip(sets()) {
        let extra = if need.is_open { share.filter(|&share| share > 0)? } else { 0 };
        let shift = i128::from(next) - i128::from(need.start(alignment));
        places[set] = SetPosition { shift, slot: need.to + extra };
        next += length(need)? + extra * need.files;
    }
    Some(places)
}
