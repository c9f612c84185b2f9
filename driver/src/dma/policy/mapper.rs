//! The map and unmap calls of one set of buffers: counted, timed and held to the quota.

use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::meter::{Meter, Uses};
use super::{Failure, MappingStatistics, Outcome};
use crate::dma::iommu::Window;
use crate::dma::memory::Memory;
use crate::dma::{Access, Iova};
use crate::lock::lock;
use crate::sys::clock::Moment;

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

    /// Maps buffer `pages`, the first of them at page `at` of the window.
    pub(super) fn map(&self, at: usize, pages: Range<usize>, access: Access) -> Outcome {
        let bytes = self.window.bytes(pages.len());
        (self.allowance)
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes))
            .map_err(|_| Failure::Full(io::ErrorKind::QuotaExceeded.into()))?;
        let began = Moment::now();
        // SAFETY: `memory` is dropped after `window`.
        match unsafe { self.window.map(at, &self.memory, pages, access) } {
            Ok(calls) => {
                lock(&self.meter).mapped(calls, bytes, began, Moment::now());
                Ok(())
            }
            Err(error) => {
                self.allowance.fetch_add(bytes, Ordering::Relaxed);
                Err(match error.raw_os_error() {
                    Some(libc::ENOSPC | libc::ENOMEM) => Failure::Full(error),
                    _ => Failure::Broken(error),
                })
            }
        }
    }

    /// Unmaps all of `range` in the window, in which `pages` pages are mapped. Returns when that
    /// was done.
    pub(super) fn unmap(&self, range: Range<usize>, pages: usize) -> Outcome<Moment> {
        let began = Moment::now();
        self.window.unmap(range, pages).map_err(Failure::Broken)?;
        let (bytes, ended) = (self.window.bytes(pages), Moment::now());
        lock(&self.meter).unmapped(bytes, began, ended);
        self.allowance.fetch_add(bytes, Ordering::Relaxed);
        Ok(ended)
    }

    /// Records when a buffer's I/O ended, and when it was then unmapped.
    pub(super) fn exposed(&self, finished: Moment, unmapped: Moment) {
        lock(&self.meter).exposures.add(finished, unmapped);
    }

    pub(super) fn statistics(&self, uses: &Uses) -> MappingStatistics {
        lock(&self.meter).statistics(uses)
    }
}
