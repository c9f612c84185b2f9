//! What the general path remembers of each tag's I/O.

use std::collections::VecDeque;
use std::ops::Range;

use super::Io;
use crate::nvme::IoError;

pub(super) struct Request {
    /// These three are meaningful while it has commands in the state `General`, or waits its turn.
    pub(super) io: Io,
    /// The blocks that no command was sent for yet. Only a trim has several ranges.
    pub(super) unsent: VecDeque<Range<u64>>,
    /// The first thing that went wrong.
    pub(super) error: Option<IoError>,
    /// Where its buffer lay when the tag's PRPs were last worked out.
    pub(super) offset: usize,
    /// The same if they hold for good, which they never do under a policy. Otherwise `NOWHERE`.
    pub(super) described: usize,
    /// How many of its buffer's first bytes follow one another for the drive.
    pub(super) contiguous: usize,
    /// Where the drive finds its metadata: for data that goes to the drive, and that comes from it.
    pub(super) metadata: [u64; 2],
    /// Dwords 12 and 13 of its writes' directive.
    pub(super) placement: u64,
}

pub(super) const NOWHERE: usize = usize::MAX;

impl Request {
    pub(super) fn unused(io: Io, ranges: usize) -> Self {
        Self {
            io,
            unsent: VecDeque::with_capacity(ranges),
            error: None,
            offset: 0,
            described: NOWHERE,
            contiguous: 0,
            metadata: [0; 2],
            placement: 0,
        }
    }
}
