//! What the host needs of a drive and its IOMMU domain.

use std::io;
use std::ops::Range;

use nvfio_driver::dma::Access;
use nvfio_driver::lending::BareDevice;

use crate::guest_memory::GuestBytes;

/// See [`BareDevice`].
pub(crate) trait Device: Send {
    fn iovas(&self) -> Range<u64>;
    fn pages_per_call(&self) -> usize;
    fn map(&self, iova: u64, bytes: &GuestBytes, access: Access) -> io::Result<()>;
    fn unmap(&self, iova: u64, len: u64) -> io::Result<u64>;
    fn allow_dma(&self, allowed: bool) -> io::Result<()>;
    fn stop(&self) -> io::Result<()>;
}

impl Device for BareDevice {
    fn iovas(&self) -> Range<u64> {
        self.iovas()
    }

    fn pages_per_call(&self) -> usize {
        self.pages_per_call()
    }

    fn map(&self, iova: u64, bytes: &GuestBytes, access: Access) -> io::Result<()> {
        // SAFETY: it is the guest's memory, which this process only ever sees as atomics.
        unsafe { self.map(iova, bytes.start(), bytes.len(), access) }
    }

    fn unmap(&self, iova: u64, len: u64) -> io::Result<u64> {
        self.unmap(iova, len)
    }

    fn allow_dma(&self, allowed: bool) -> io::Result<()> {
        self.allow_dma(allowed)
    }

    fn stop(&self) -> io::Result<()> {
        self.stop()
    }
}
