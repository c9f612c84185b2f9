//! What a mapping policy is asked, and what it answers.

use std::ops::Range;
use std::ptr::NonNull;
use std::time::Duration;

use super::MappingStatistics;
use super::mapper::{MapResult, Mapper};
use crate::dma::views::{Dwords, IdleBytes};
use crate::dma::{Access, Error, Iova};
use crate::sys::clock::Moment;

/// Buffer memory that the devices can reach only between `acquire` and `release`, give or take what
/// the policy allows.
pub(crate) trait StreamingBuffers: Send {
    fn start(&self) -> NonNull<u8>;

    fn dwords(&self) -> Dwords<'_>;

    fn idle_bytes(&mut self) -> IdleBytes<'_> {
        self.dwords().into_idle()
    }

    /// Lets the devices reach `bytes` of the buffer, and returns where they find the first. `tag`
    /// must hold nothing, and the I/O must be within the [`BufferUsage`](super::BufferUsage).
    fn acquire(
        &mut self,
        tag: usize,
        bytes: Range<usize>,
        access: Access,
    ) -> Result<Iova, Box<Error>>;

    /// Tells the policy that `bytes`, which `tag` holds for the devices to read, have changed since.
    fn update(&mut self, _tag: usize, _bytes: Range<usize>) {}

    /// Tells the policy that the devices are done with what `tag` holds.
    fn release(&mut self, tag: usize) -> Result<(), Box<Error>>;

    /// Unmaps what the policy still holds, and says what it all came to.
    fn finish(self: Box<Self>) -> Result<MappingStatistics, Error>;
}

/// One I/O's need.
#[derive(Debug, Clone)]
pub(super) struct PageRequest {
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
    fn acquire(&self, mapper: &Mapper, request: &PageRequest) -> MapResult<Placement>;

    /// Hears that the device has finished with the pages.
    fn release(&self, mapper: &Mapper, request: &PageRequest, at: usize) -> MapResult;

    /// Unmaps something that no I/O uses. False if there is no such thing.
    fn evict(&self, _mapper: &Mapper) -> MapResult<bool> {
        Ok(false)
    }

    /// Does what is due in the background, and says how long that can rest. `None` is for ever.
    fn tend(&self, _mapper: &Mapper) -> MapResult<Option<Duration>> {
        Ok(None)
    }

    /// See [`MappingStatistics::evictions`].
    fn evictions(&self) -> u64 {
        0
    }

    /// At the end: adds what was done without the mapper.
    fn amend(&self, _statistics: &mut MappingStatistics) -> MapResult {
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
