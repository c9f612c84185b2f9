//! Keeps the writes to a zone in order while one of them is split.
//!
//! A drive may run commands in any order, so the pieces of a split write go one at a time. Writes
//! that come for the same zone meanwhile would overtake the later pieces, and so stand in line.

/// A namespace's index, and a zone's.
pub(super) type ZoneId = (usize, u64);

pub(super) struct ZoneOrder {
    /// For each line, the zone in which its last write ends, and that write's tag.
    lines: Vec<(ZoneId, usize)>,
    /// By tag, the write that stands behind it.
    behind: Box<[Option<usize>]>,
}

impl ZoneOrder {
    pub(super) fn new(tags: usize) -> Self {
        Self { lines: Vec::with_capacity(tags), behind: vec![None; tags].into() }
    }

    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.lines.is_empty()
    }

    /// Notes a write that starts and ends in these zones. False if it must wait for its turn.
    pub(super) fn admit(&mut self, tag: usize, [start, end]: [ZoneId; 2], is_split: bool) -> bool {
        let Some(line) = self.lines.iter_mut().find(|(zone, _)| *zone == start) else {
            self.lines.extend(is_split.then_some((end, tag)));
            return true;
        };
        self.behind[line.1] = Some(tag);
        *line = (end, tag);
        false
    }

    /// Notes that an I/O has ended, and returns the write whose turn has come.
    pub(super) fn next_after(&mut self, tag: usize) -> Option<usize> {
        self.lines.retain(|&(_, last)| last != tag);
        self.behind[tag].take()
    }
}
