//! `phys`: the device is given physical addresses, and nothing stands in its way.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::iommu::Iommu;
use super::memory::{Memory, Source};
use super::region::{AddressMap, Exposure};
use super::space::Backend;
use super::{Error, Iova};
use crate::lock::lock;
use crate::pci::{Function, PciAddress, PciDevice, read_attribute};
use crate::spec::PAGE;
use crate::sys::pin::Pin;
use crate::sys::process::is_privileged;

const PAGEMAP_PRESENT: u64 = 1 << 63;
const PAGEMAP_FRAME: u64 = (1 << 55) - 1;

struct Physical {
    drives: Vec<PciAddress>,
    unstopped: Mutex<Vec<PciAddress>>,
}

pub(super) fn check_privileges(address: PciAddress) -> Result<(), Error> {
    let lockdown = read_attribute(Path::new("/sys/kernel/security/lockdown"));
    if !is_privileged() {
        Err(Error::NotRoot(address))
    } else if lockdown.is_some_and(|levels| !levels.contains("[none]")) {
        Err(Error::Lockdown(address))
    } else {
        Ok(())
    }
}

pub(super) fn check_domain(device: &PciDevice) -> Result<(), Error> {
    match device.binding().domain_type {
        Some(domain) if domain != "identity" => {
            Err(Error::Translating { address: device.address(), domain })
        }
        _ => Ok(()),
    }
}

pub(super) fn open(devices: &[&PciDevice]) -> Result<(Arc<dyn Backend>, Vec<Function>), Error> {
    let open = |device: &&PciDevice| {
        let action = format!("open the registers of {}", device.address());
        Function::from_sysfs(device).map_err(Error::doing(action))
    };
    let drives = devices.iter().map(|device| device.address()).collect();
    let functions = devices.iter().map(open).collect::<Result<_, _>>()?;
    Ok((Arc::new(Physical { drives, unstopped: Mutex::default() }), functions))
}

impl Backend for Physical {
    fn source(&self) -> Source {
        Source::Named
    }

    fn expose(self: Arc<Self>, memory: &Memory) -> Result<Exposure, Error> {
        let file = memory.file().ok_or(Error::SmallPhysicalPages)?;
        (self.drives.iter().try_for_each(|&drive| file.link_for(drive)))
            .map_err(Error::doing("name the hugepages after their drives"))?;
        // Pin first: until then the kernel may still move the pages.
        let pin = Pin::new(memory.mapping()).map_err(Error::doing(
            "pin hugepages through io_uring (is kernel.io_uring_disabled set?)",
        ))?;
        let start = memory.start().addr().get();
        let pages = physical_addresses((start..start + memory.len()).step_by(AddressMap::RUN))
            .map_err(Error::doing("read physical addresses from /proc/self/pagemap"))?;
        let addresses = AddressMap::from_runs(pages);
        Ok(Exposure { addresses, maps: 0, map_time: Duration::ZERO, _guard: Box::new(pin) })
    }

    fn before_unmap(&self, memory: &Memory) {
        if let Some(file) = memory.file() {
            lock(&self.unstopped).iter().for_each(|&drive| file.abandon_to(drive));
        }
    }

    fn distrust(&self, drive: PciAddress) {
        lock(&self.unstopped).push(drive);
    }

    fn iommu(self: Arc<Self>) -> Option<Arc<Iommu>> {
        None
    }
}

/// Looks each page up by itself: hugepages are not contiguous with each other.
pub(crate) fn physical_addresses(pages: impl Iterator<Item = usize>) -> io::Result<Box<[Iova]>> {
    let pagemap = File::open("/proc/self/pagemap")?;
    let look_up = |page: usize| {
        let mut entry = [0; 8];
        pagemap.read_exact_at(&mut entry, (page / PAGE * size_of::<u64>()) as u64)?;
        let entry = u64::from_ne_bytes(entry);
        // The kernel gives frame 0 to those who may not know.
        match entry & PAGEMAP_FRAME {
            frame if frame != 0 && entry & PAGEMAP_PRESENT != 0 => Ok(Iova(frame * PAGE as u64)),
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    };
    pages.map(look_up).collect()
}
