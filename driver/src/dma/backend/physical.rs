//! `phys`: the device is given physical addresses, and nothing stands in its way.

use std::sync::Arc;
use std::time::Duration;

use nvfio_util::attribute;

use super::encryption::check_physical_addresses;
use super::{Backend, DeviceMapping, Merging, Unstopped};
use crate::dma::Error;
use crate::dma::memory::pages::{Memory, PageSource};
use crate::dma::memory::physical_pages::PhysicalPages;
use crate::dma::memory::retained::check_retention;
use crate::dma::memory::shared_page::PagePool;
use crate::pci::{Function, PciAddress, PciDevice};
use crate::sys::memory::Mmap;
use crate::sys::pin::Pin;
use crate::sys::process::{base_page_size, is_privileged};

pub(in crate::dma) struct Physical {
    drives: Vec<PciAddress>,
    unstopped: Unstopped,
}

pub(in crate::dma) fn check_platform(address: PciAddress) -> Result<(), Error> {
    let lockdown = attribute::<String>("/sys/kernel/security/lockdown");
    if lockdown.is_some_and(|levels| !levels.contains("[none]")) {
        return Err(Error::Lockdown(address));
    }
    check_physical_addresses(address)?;
    check_retention()?;
    // Only root is to pin, and the setting may allow it to nobody else.
    let trial = || Pin::new(&Mmap::small_pages(base_page_size())?).map(drop);
    if is_privileged() { trial().map_err(Error::NoIoUring) } else { Ok(()) }
}

pub(in crate::dma) fn check_domain(device: &PciDevice) -> Result<(), Error> {
    match device.binding().domain_type {
        Some(domain) if domain != "identity" => {
            Err(Error::Translating { address: device.address(), domain })
        }
        _ => Ok(()),
    }
}

pub(in crate::dma) fn open(devices: &[&PciDevice]) -> Result<(Physical, Vec<Function>), Error> {
    let open = |device: &&PciDevice| {
        let action = format!("open the registers of {}", device.address());
        Function::from_sysfs(device).map_err(Error::doing(action))
    };
    let drives = devices.iter().map(|device| device.address()).collect();
    let functions = devices.iter().map(open).collect::<Result<_, _>>()?;
    Ok((Physical { drives, unstopped: Unstopped::default() }, functions))
}

impl Backend for Physical {
    fn page_source(&self) -> PageSource {
        PageSource::Retained
    }

    /// One for the process: nothing keeps any such drive from any memory.
    fn page_pool(&self) -> &PagePool {
        static POOL: PagePool = PagePool::new();
        &POOL
    }

    fn unstopped(&self) -> &Unstopped {
        &self.unstopped
    }

    fn map(self: Arc<Self>, memory: &Memory, _: Merging) -> Result<DeviceMapping, Error> {
        let retained = memory.retained().ok_or(Error::SmallPhysicalPages)?;
        (self.drives.iter().try_for_each(|&drive| retained.retain_for(drive)))
            .map_err(Error::doing("retain the hugepages for their drives"))?;
        let pages = PhysicalPages::of(memory.mapping())?;
        let addresses = pages.addresses.clone();
        Ok(DeviceMapping { addresses, maps: 0, map_time: Duration::ZERO, _guard: Box::new(pages) })
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::dma::Iova;
    use crate::dma::memory::physical_pages::physical_addresses;
    use crate::dma::views::Dwords;
    use crate::spec::PAGE;

    /// A pinned page that is in no address space, for a test to aim a device at.
    pub(crate) struct UnmappedPage {
        _pin: Pin,
        page: Mmap,
    }

    impl UnmappedPage {
        pub(crate) fn new() -> Self {
            let page = Mmap::small_pages(PAGE).unwrap();
            Self { _pin: Pin::new(&page).unwrap(), page }
        }

        pub(crate) fn physical_address(&self) -> Iova {
            physical_addresses([self.page.start().addr().get()].into_iter()).unwrap()[0]
        }

        pub(crate) fn dwords(&self) -> Dwords<'_> {
            // SAFETY: the page is mapped, and this is the only way to it.
            unsafe { Dwords::new(self.page.start(), PAGE) }
        }
    }
}
