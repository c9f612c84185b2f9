//! Where pages lie in this machine's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::dma::{AddressMap, Error, Iova};
use crate::sys::memory::Mmap;
use crate::sys::pin::Pin;
use crate::sys::process::base_page_size;

const PAGEMAP_PRESENT: u64 = 1 << 63;
const PAGEMAP_FRAME: u64 = (1 << 55) - 1;

/// The physical addresses of some hugepages, which stay true for as long as this exists.
#[derive(Debug)]
pub(in crate::dma) struct PhysicalPages {
    pub(in crate::dma) addresses: AddressMap,
    _pin: Pin,
}

impl PhysicalPages {
    pub(in crate::dma) fn of(pages: &Mmap) -> Result<Self, Error> {
        // Pin first: until then the kernel may still move the pages.
        let pin = Pin::new(pages).map_err(Error::doing("pin hugepages through io_uring"))?;
        let start = pages.start().addr().get();
        let runs = physical_addresses((start..start + pages.len()).step_by(AddressMap::RUN))
            .map_err(Error::doing("read physical addresses from /proc/self/pagemap"))?;
        Ok(Self { addresses: AddressMap::from_runs(runs), _pin: pin })
    }
}

/// Looks each page up by itself: hugepages are not contiguous with each other.
pub(in crate::dma) fn physical_addresses(
    pages: impl Iterator<Item = usize>,
) -> io::Result<Box<[Iova]>> {
    let pagemap = File::open("/proc/self/pagemap")?;
    let look_up = |page: usize| {
        let mut entry = [0; 8];
        pagemap.read_exact_at(&mut entry, (page / base_page_size() * size_of::<u64>()) as u64)?;
        let entry = u64::from_ne_bytes(entry);
        // The kernel gives frame 0 to those who may not know.
        match entry & PAGEMAP_FRAME {
            frame if frame != 0 && entry & PAGEMAP_PRESENT != 0 => {
                Ok(Iova(frame * base_page_size() as u64))
            }
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    };
    pages.map(look_up).collect()
}
