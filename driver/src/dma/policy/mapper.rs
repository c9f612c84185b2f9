//! The map and unmap calls of one set of buffers: counted, timed and held to the quota.

use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use nvfio_util::lock;

use super::meter::{MappingStatistics, Meter, Uses};
use crate::dma::backend::iommu::Window;
use crate::dma::memory::pages::Memory;
use crate::dma::{Access, Iova};
use crate::sys::clock::Moment;

/// Why a call failed.
#[derive(Debug)]
pub enum MapFailure {
    /// A quota or one of the kernel's limits is reached. Evicting a mapping may help.
    Full(io::Error),
    /// Anything else.
    Broken(io::Error),
}

impl From<io::Error> for MapFailure {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ENOSPC | libc::ENOMEM | libc::EDQUOT) => Self::Full(error),
            _ => Self::Broken(error),
        }
    }
}

/// What comes of a call.
pub type MapResult<T = ()> = Result<T, MapFailure>;

/// Maps a buffer's pages into a window of IOVAs, which is counted in the same pages.
pub trait PageMapper {
    /// Maps buffer `pages`, the first of them at page `at` of the window, all or none.
    fn map(&self, at: usize, pages: Range<usize>, access: Access) -> MapResult;

    /// Unmaps all of `range` in the window, in which `pages` pages are mapped. Returns when that
    /// was done.
    fn unmap(&self, range: Range<usize>, pages: usize) -> MapResult<Moment>;
}

/// The fields' order is the rule: unmap, then free.
pub(super) struct Mapper {
    window: Window,
    memory: Memory,
    /// The bytes that may still be pinned.
    allowance: AtomicU64,
    meter: Mutex<Meter>,
}

impl Mapper {
    pub(super) fn new(window: Window, memory: Memory, quota: Option<u64>) -> Self {
        let allowance = AtomicU64::new(quota.unwrap_or(u64::MAX));
        Self { window, memory, allowance, meter: Mutex::new(Meter::new()) }
    }

    pub(super) fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(super) fn first_iova(&self) -> Iova {
        self.window.iova(0)
    }

    /// Records when a buffer's I/O ended, and when it was then unmapped.
    pub(super) fn exposed(&self, finished: Moment, unmapped: Moment) {
        lock(&self.meter).exposures.add(finished, unmapped);
    }

    pub(super) fn statistics(&self, uses: &Uses) -> MappingStatistics {
        lock(&self.meter).statistics(uses)
    }
}

impl PageMapper for Mapper {
    fn map(&self, at: usize, pages: Range<usize>, access: Access) -> MapResult {
        let bytes = self.window.bytes(pages.len());
        (self.allowance)
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes))
            .map_err(|_| MapFailure::Full(io::ErrorKind::QuotaExceeded.into()))?;
        let began = Moment::now();
        // SAFETY: `memory` is dropped after `window`.
        match unsafe { self.window.map(at, &self.memory, pages, access) } {
            Ok(calls) => {
                lock(&self.meter).mapped(calls, bytes, began, Moment::now());
                Ok(())
            }
            Err(error) => {
                self.allowance.fetch_add(bytes, Ordering::Relaxed);
                Err(error.into())
            }
        }
    }

    fn unmap(&self, range: Range<usize>, pages: usize) -> MapResult<Moment> {
        let began = Moment::now();
        self.window.unmap(range, pages).map_err(MapFailure::Broken)?;
        let (bytes, ended) = (self.window.bytes(pages), Moment::now());
        lock(&self.meter).unmapped(bytes, began, ended);
        self.allowance.fetch_add(bytes, Ordering::Relaxed);
        Ok(ended)
    }
}

impl Drop for Mapper {
    fn drop(&mut self) {
        self.window.unstopped().abandon(&self.memory);
    }
}
