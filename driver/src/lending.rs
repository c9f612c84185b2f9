//! What `nvfio lend` and the study take from the driver. It is no part of the public API, and may change.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::dma::backend::iommu::IommuDomain;
pub use crate::dma::policy::BufferUsage;
pub use crate::dma::policy::mapper::{MapFailure, MapResult, PageMapper};
pub use crate::dma::policy::tracked::manager::Manager;
pub use crate::dma::policy::tracked::page_table::{Leaf, PageTable};
use crate::dma::{self, Access, AddressSpace, MappingTimer, TimedMemory};
use crate::pci::{Claim, Function};
pub use crate::sys::clock::Moment;
pub use crate::sys::memory::Mmap;
use crate::sys::vfio;
use crate::transport::Transport;
use crate::{Mode, PageSize};

/// The pin channel's protocol.
pub mod channel {
    pub use crate::pin_channel::*;
}

/// A drive in an empty IOMMU domain, for somebody else to drive.
pub struct BareDevice {
    function: Function,
    domain: Arc<IommuDomain>,
    _claim: Claim,
}

impl BareDevice {
    /// `mode` must have an IOMMU. The drive can do no DMA yet.
    pub fn open(claim: Claim, mode: Mode) -> Result<Self, dma::Error> {
        let (space, mut functions) = AddressSpace::open(mode, &[claim.device()])?;
        let domain = space.iommu().ok_or(dma::Error::NoIommu(claim.device().address()))?;
        Ok(Self { function: functions.remove(0), domain, _claim: claim })
    }

    /// The VFIO device, and the bytes of it that are the drive's registers.
    pub fn registers(&self) -> io::Result<(File, Range<u64>)> {
        let device = self.function.vfio_device();
        let (offset, len) = vfio::region(device, vfio::BAR0_REGION)?;
        Ok((device.try_clone()?, offset..offset + len))
    }

    /// The longest run of IOVAs that can be mapped.
    pub fn iovas(&self) -> Range<u64> {
        self.domain.longest_free_range()
    }

    /// The most pages that one call maps as pages of their size.
    pub fn pages_per_call(&self) -> usize {
        self.domain.pages_per_call
    }

    /// A timer for calls of up to `largest` bytes. DMA must not be allowed while it exists.
    pub fn timer(&self, kind: TimedMemory, largest: usize) -> Result<MappingTimer, dma::Error> {
        MappingTimer::new(&self.domain, kind, largest)
    }

    /// Pins `len` bytes at `start`, and maps them at `iova`.
    ///
    /// # Safety
    /// The drive may change the memory until it is unmapped, so it must hold no Rust value.
    pub unsafe fn map(
        &self,
        iova: u64,
        start: NonNull<u8>,
        len: u64,
        access: Access,
    ) -> io::Result<()> {
        let mapping = access.mapping(start.as_ptr().expose_provenance() as u64, iova, len);
        // SAFETY: the caller's promise is the one that is needed.
        unsafe { self.domain.ops().map(mapping, PageSize::base()) }
    }

    /// Unmaps the whole mappings in a range, and returns how many bytes they held.
    pub fn unmap(&self, iova: u64, len: u64) -> io::Result<u64> {
        self.domain.ops().unmap(iova, len)
    }

    /// Lets the drive do DMA, or cuts it off.
    pub fn allow_dma(&self, allowed: bool) -> io::Result<()> {
        self.function.allow_dma(allowed)
    }

    /// Cuts the drive off, and resets it.
    pub fn stop(&self) -> io::Result<()> {
        self.allow_dma(false).and(self.function.reset_function())
    }
}
