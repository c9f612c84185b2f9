//! When buffers are mapped, and for how long they stay so.
//!
//! `static` maps once and does not come through here. Every other policy is a [`Strategy`], which
//! a [`Gate`] drives with one [`Mapper`] for its calls.

mod asynchronous;
mod cells;
mod deferred;
mod extents;
mod gate;
mod mapper;
mod meter;
mod optimistic;
mod options;
mod page_state;
mod page_table;
mod shared;
mod sidecore;
mod strict;
#[cfg(test)]
mod tests;
mod tracked;
mod worker;

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

pub(crate) use gate::{Gate, Tenants};
use mapper::Mapper;
pub use meter::MappingStatistics;
pub use options::{Policy, Protection};

use super::{Access, PageSize};
use crate::sys::clock::Moment;

/// The I/O that a policy must be ready for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Load {
    pub(crate) page_size: PageSize,
    /// The pages of buffer memory.
    pub(crate) pages: usize,
    /// The most I/Os in flight.
    pub(crate) depth: usize,
    /// The most pages that one I/O touches.
    pub(crate) pages_per_io: usize,
    /// Every direction that occurs.
    pub(crate) access: Access,
}

/// One I/O's need.
#[derive(Debug, Clone)]
struct Request {
    /// Below the depth, and unique among the I/Os in flight.
    tag: usize,
    pages: Range<usize>,
    access: Access,
}

/// How that need was met.
#[derive(Debug, Clone, Copy)]
struct Placement {
    /// Where in the mapper's window the first page lies. The others follow it.
    at: usize,
    /// No call was needed.
    reused: bool,
    /// The end of the buffer's last I/O, if it has stood open since.
    open_since: Option<Moment>,
}

impl Placement {
    fn fresh(at: usize) -> Self {
        Self { at, reused: false, open_since: None }
    }
}

#[derive(Debug)]
enum Failure {
    /// The quota or one of the kernel's limits is reached. Evicting a mapping may help.
    Full(io::Error),
    Broken(io::Error),
}

type Outcome<T = ()> = Result<T, Failure>;

/// A mapping policy. `acquire` and `release` are called on the I/O thread, `tend` on a thread of
/// its own, and `evict` on any.
trait Strategy: Send + Sync {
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

    /// Whether `tend` has work after every release.
    fn is_eager(&self) -> bool {
        false
    }
}

/// Joins sorted ranges that touch.
fn runs(sorted: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for range in sorted {
        match runs.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => runs.push(range),
        }
    }
    runs
}
