//! What is pinned. Every map call comes through here, and is held to the quota.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use nix::errno::Errno;
use nvfio_driver::dma::Access;

use crate::device::Device;
use crate::guest_memory::GuestBytes;

pub(crate) struct Pins {
    pub(crate) device: Box<dyn Device>,
    /// In bytes. A page that is mapped twice counts twice.
    pub(crate) quota: u64,
    pinned: u64,
    /// By IOVA.
    mappings: BTreeMap<u64, GuestBytes>,
}

/// The guest's fault.
pub(crate) fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl Pins {
    pub(crate) fn new(device: Box<dyn Device>) -> Self {
        Self { device, quota: 0, pinned: 0, mappings: BTreeMap::new() }
    }

    pub(crate) fn room(&self) -> u64 {
        self.quota.saturating_sub(self.pinned)
    }

    /// The end of the last mapping that starts below `iova`.
    fn end_below(&self, iova: u64) -> u64 {
        self.mappings.range(..iova).next_back().map_or(0, |(start, bytes)| start + bytes.len())
    }

    pub(crate) fn is_free(&self, iovas: &Range<u64>) -> bool {
        self.end_below(iovas.end) <= iovas.start
    }

    /// Makes one mapping of whole pages, or none. Returns the calls that it took.
    pub(crate) fn map(
        &mut self,
        iova: u64,
        bytes: GuestBytes,
        page_size: u64,
        access: Access,
    ) -> io::Result<u64> {
        let len = bytes.len();
        if !self.is_free(&(iova..iova + len)) {
            return Err(invalid("it maps over a mapping"));
        }
        if len > self.room() {
            return Err(Errno::EDQUOT.into());
        }
        let most = page_size * self.device.pages_per_call() as u64;
        let calls = len.div_ceil(most);
        for done in (0..calls).map(|call| call * most) {
            let part = bytes.part(done, most.min(len - done)).expect("it lies within them");
            if let Err(error) = self.device.map(iova + done, &part, access) {
                if done > 0 {
                    // Recorded first, so that it still counts if it cannot be undone.
                    self.record(iova, bytes.part(0, done).expect("it lies within them"));
                    self.unmap(iova..iova + done)?;
                }
                return Err(error);
            }
        }
        self.record(iova, bytes);
        Ok(calls)
    }

    fn record(&mut self, iova: u64, bytes: GuestBytes) {
        self.pinned += bytes.len();
        self.mappings.insert(iova, bytes);
    }

    /// Unmaps the mappings in `iovas` in one call, and returns how many bytes they held.
    pub(crate) fn unmap(&mut self, iovas: Range<u64>) -> io::Result<u64> {
        if self.end_below(iovas.start) > iovas.start || self.end_below(iovas.end) > iovas.end {
            return Err(invalid("it unmaps a part of a mapping"));
        }
        let starts: Vec<_> = self.mappings.range(iovas.clone()).map(|(&start, _)| start).collect();
        if !starts.is_empty() {
            self.device.unmap(iovas.start, iovas.end - iovas.start)?;
        }
        let bytes = starts.iter().filter_map(|start| self.mappings.remove(start));
        let len = bytes.map(|bytes| bytes.len()).sum();
        self.pinned -= len;
        Ok(len)
    }
}
