//! What a mapping policy is asked, and what it answers.

use std::ops::Range;
use std::time::Duration;

use super::MappingStatistics;
use super::mapper::{Mapper, Outcome};
use crate::dma::Access;
use crate::sys::clock::Moment;

/// One I/O's need.
#[derive(Debug, Clone)]
pub(super) struct Request {
    /// Below the depth, and unique among the I/Os in flight.
    pub(super) tag: usize,
    pub(super) pages: Range<usize>,
    pub(super) access: Access,
}

/// How that need was met.
#[derive(Debug, Clone, Copy)]
pub(super) struct Placement {
    /// Where in the mapper's window the first page lies. The others follow it.
    pub(super) at: usize,
    /// No call was needed.
    pub(super) reused: bool,
    /// The end of the buffer's last I/O, if it has stood open since.
    pub(super) open_since: Option<Moment>,
}

impl Placement {
    pub(super) fn fresh(at: usize) -> Self {
        Self { at, reused: false, open_since: None }
    }
}

/// A mapping policy. `acquire` and `release` are called on the I/O thread, `tend` on a thread of
/// its own, and `evict` on any.
pub(super) trait Strategy: Send + Sync + 'static {
    /// How many pages of IOVA space it uses.
    fn window(&self) -> usize;

    /// Makes the pages reachable until `release`, or changes nothing.
    fn acquire(&self, mapper: &Mapper, request: &Request) -> Outcome<Placement>;

    /// Hears that the device has finished with the pages.
    fn release(&self, mapper: &Mapper, request: &Request, at: usize) -> Outcome;

    /// Unmaps something that no I/O uses. False if there is no such thing.
    fn evict(&self, _mapper: &Mapper) -> Outcome<bool> {
        Ok(false)
    }

    /// Does what is due in the background, and says how long that can rest. `None` is for ever.
    fn tend(&self, _mapper: &Mapper) -> Outcome<Option<Duration>> {
        Ok(None)
    }

    /// See [`MappingStatistics::evictions`].
    fn evictions(&self) -> u64 {
        0
    }

    /// At the end: adds what was done without the mapper.
    fn amend(&self, _statistics: &mut MappingStatistics) -> Outcome {
        Ok(())
    }

    /// Whether `tend` has work after every release.
    fn is_eager(&self) -> bool {
        false
    }
}

/// Joins sorted ranges that touch.
pub(super) fn runs(sorted: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for range in sorted {
        match runs.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => runs.push(range),
        }
    }
    runs
}
