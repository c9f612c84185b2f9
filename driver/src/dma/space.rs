//! One address space, whichever mode provides it.

use std::sync::{Arc, Mutex, Weak};

use nvfio_util::lock;

use super::backend::iommu::IommuDomain;
use super::backend::lent::{self, LendingHosts};
use super::backend::{Backend, Merging, iommufd, physical, platform, vfio};
use super::memory::pages::{Memory, PageKind};
use super::region::{MappedMemory, Region};
use super::{Error, Mode, PageSize};
use crate::Drive;
use crate::pci::{Function, Owner, PciDevice};
use crate::spec::PAGE;
use crate::sys::process::{is_privileged, raise_memlock_limit};

/// The memory that a set of drives can reach. They all see it at the same addresses.
pub(crate) struct AddressSpace {
    backend: Arc<dyn Backend>,
    /// The same again, where it can map at run time.
    iommu: Option<Arc<IommuDomain>>,
    /// Of lent drives.
    hosts: Option<Arc<LendingHosts>>,
    /// `None` for the simulator.
    mode: Option<Mode>,
    /// Memory comes from the first one's NUMA node.
    drives: Vec<PciDevice>,
    shared_pages: Mutex<Vec<Weak<MappedMemory>>>,
}

impl Mode {
    /// The binding that the mode needs.
    pub fn owner(self) -> Owner {
        if self == Self::Phys { Owner::Physical } else { Owner::Vfio }
    }

    /// Whether this machine allows the mode on `device`, however that is bound and whoever asks.
    pub fn check_platform(self, device: &PciDevice) -> Result<(), Error> {
        match self {
            Self::Phys => physical::check_platform(device.address()),
            _ if device.is_lent() => Err(Error::Lent(device.address())),
            _ if device.iommu_group().is_none() => Err(Error::NoIommu(device.address())),
            _ => platform::check_interrupt_remapping(device, self),
        }
    }

    /// The sizes of page that buffers for `device` can have in this mode, smallest first.
    pub fn page_sizes(self, device: &PciDevice) -> Vec<PageSize> {
        match self {
            Self::Phys if device.is_lent() => vec![PageSize::base(), PageSize::HUGE],
            Self::Phys => PageSize::all().into_iter().filter(|size| size.is_huge()).collect(),
            Self::Vfio | Self::Iommufd => platform::page_sizes(device),
        }
    }

    /// Fails unless `page_size` is among them.
    pub fn check_page_size(self, device: &PciDevice, page_size: PageSize) -> Result<(), Error> {
        let offered = self.page_sizes(device);
        if offered.contains(&page_size) {
            return Ok(());
        }
        let offered = offered.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ");
        Err(Error::PageSizeNotOffered { address: device.address(), mode: self, page_size, offered })
    }

    /// Whether `device`, as it is bound now, can be opened in this mode by this process.
    pub fn check(self, device: &PciDevice) -> Result<(), Error> {
        let address = device.address();
        if self == Self::Phys && !is_privileged() {
            return Err(Error::NotRoot(address));
        }
        self.check_platform(device)?;
        if device.owner() != self.owner() {
            let driver = device.driver().unwrap_or_else(|| "no driver".to_owned());
            return Err(Error::WrongDriver { address, driver, mode: self });
        }
        match self {
            Self::Phys => physical::check_domain(device),
            Self::Vfio => vfio::check(device),
            Self::Iommufd => iommufd::check(device),
        }
    }
}

impl AddressSpace {
    /// Opens `devices`, none of which can do DMA yet.
    pub(crate) fn open(mode: Mode, devices: &[&PciDevice]) -> Result<(Self, Vec<Function>), Error> {
        devices.iter().try_for_each(|device| mode.check(device))?;
        raise_memlock_limit();
        let with_iommu = |(domain, functions)| (Self::behind(domain), functions);
        let (space, functions) = match mode {
            Mode::Phys => Self::open_physical(devices),
            Mode::Vfio => vfio::open(devices).map(with_iommu),
            Mode::Iommufd => iommufd::open(devices).map(with_iommu),
        }?;
        let drives = devices.iter().map(|&device| device.clone()).collect();
        Ok((Self { mode: Some(mode), drives, ..space }, functions))
    }

    fn open_physical(devices: &[&PciDevice]) -> Result<(Self, Vec<Function>), Error> {
        let (backend, functions) = physical::open(devices)?;
        let space = match lent::open(devices)? {
            Some((domain, hosts)) => Self { hosts: Some(hosts), ..Self::behind(domain) },
            None => Self::new(Arc::new(backend), None),
        };
        Ok((space, functions))
    }

    /// With no mode and no drive, as the simulator has it.
    pub(crate) fn behind(domain: IommuDomain) -> Self {
        let domain = Arc::new(domain);
        Self::new(Arc::clone(&domain) as Arc<dyn Backend>, Some(domain))
    }

    fn new(backend: Arc<dyn Backend>, iommu: Option<Arc<IommuDomain>>) -> Self {
        Self {
            backend,
            iommu,
            hosts: None,
            mode: None,
            drives: Vec::new(),
            shared_pages: Mutex::default(),
        }
    }

    pub(crate) fn mode(&self) -> Option<Mode> {
        self.mode
    }

    /// The mode whose limits on policies and page sizes hold. A lent drive has none of `phys`'s.
    pub(crate) fn limiting_mode(&self) -> Option<Mode> {
        self.mode.filter(|_| self.hosts.is_none())
    }

    pub(super) fn hosts(&self) -> Option<Arc<LendingHosts>> {
        self.hosts.clone()
    }

    /// Fails unless buffers on such pages would be mapped as such for every drive.
    pub(crate) fn check_page_size(&self, size: PageSize) -> Result<(), Error> {
        let check = |drive| self.mode.map_or(Ok(()), |mode| mode.check_page_size(drive, size));
        self.drives.iter().try_for_each(check)
    }

    /// Hears that `drive` could not be stopped, and so may write to memory at any time.
    pub(crate) fn note_unstopped(&self, drive: Drive) {
        self.backend.unstopped().add(drive);
    }

    pub(crate) fn iommu(&self) -> Option<Arc<IommuDomain>> {
        self.iommu.clone()
    }

    /// Memory for I/O buffers. A gigantic page is too much for one user, so the users of one space share it.
    pub(crate) fn buffers(&self, len: usize, page_size: PageSize) -> Result<Region, Error> {
        if page_size.is_gigantic() && len < page_size.bytes() {
            self.part_of_page(len, page_size)
        } else {
            self.own_pages(len, page_size, Merging::Forbidden)
        }
    }

    /// Zeroed memory for rings and lists. Up to 2 MiB of it are contiguous to the device.
    pub(crate) fn queue_memory(&self, len: usize) -> Result<Region, Error> {
        let region = match self.mode {
            Some(Mode::Phys) if len <= PageSize::HUGE.bytes() => {
                self.part_of_page(len, PageSize::HUGE)
            }
            Some(Mode::Phys) => self.own_pages(len, PageSize::HUGE, Merging::Allowed),
            _ => self.own_pages(len, PageSize::base(), Merging::Allowed),
        }?;
        // SAFETY: the bytes are the new region's, and nobody else knows of them yet.
        unsafe { region.start().write_bytes(0, region.len()) };
        Ok(region)
    }

    /// Memory that is neither faulted in nor mapped.
    pub(super) fn allocate(&self, len: usize, page_size: PageSize) -> Result<Memory, Error> {
        let mut drives = self.drives.iter().map(PciDevice::address);
        let memory = Memory::new(self.kind(page_size), len, drives.next())?;
        if let Some(pages) = memory.retained().filter(|_| self.hosts.is_some()) {
            (drives.try_for_each(|drive| pages.retain_for(drive)))
                .map_err(Error::doing("retain the hugepages for their drives"))?;
        }
        Ok(memory)
    }

    /// Memory that is faulted in, and not mapped.
    pub(super) fn populated(&self, len: usize, page_size: PageSize) -> Result<Memory, Error> {
        let memory = self.allocate(len, page_size)?;
        memory.populate()?;
        Ok(memory)
    }

    fn kind(&self, size: PageSize) -> PageKind {
        let node = self.drives.first().and_then(PciDevice::memory_node);
        PageKind { source: self.backend.page_source(), size, node }
    }

    fn own_pages(
        &self,
        len: usize,
        page_size: PageSize,
        merging: Merging,
    ) -> Result<Region, Error> {
        Ok(Region::whole(self.map(Arc::new(self.populated(len, page_size)?), merging)?))
    }

    fn part_of_page(&self, len: usize, page_size: PageSize) -> Result<Region, Error> {
        let slice = self
            .backend
            .page_pool()
            .take(self.kind(page_size), len, || self.populated(1, page_size))?;
        let mut pages = lock(&self.shared_pages);
        pages.retain(|page| page.strong_count() > 0);
        let is_sliced = |page: &Arc<MappedMemory>| Arc::ptr_eq(&page.memory, slice.memory());
        let mapped = match pages.iter().filter_map(Weak::upgrade).find(is_sliced) {
            Some(mapped) => mapped,
            None => {
                let mapped = self.map(Arc::clone(slice.memory()), Merging::Forbidden)?;
                pages.push(Arc::downgrade(&mapped));
                mapped
            }
        };
        Ok(Region::part(mapped, slice, len.next_multiple_of(PAGE)))
    }

    fn map(&self, memory: Arc<Memory>, merging: Merging) -> Result<Arc<MappedMemory>, Error> {
        let mapping = Arc::clone(&self.backend).map(&memory, merging)?;
        Ok(Arc::new(MappedMemory { mapping, memory, backend: Arc::clone(&self.backend) }))
    }
}

#[cfg(test)]
mod tests {
    use nvfio_testkit::{bind, in_guest};

    use super::*;

    #[test]
    fn no_part_of_a_page_is_handed_out_again_under_a_drive_that_was_not_stopped() {
        in_guest(&["--drive=null"], || {
            bind(1, "phys");
            let device = PciDevice::find("01:00.0".parse().unwrap()).unwrap();
            let (space, _functions) = AddressSpace::open(Mode::Phys, &[&device]).unwrap();
            let _keeps_the_page = space.queue_memory(PAGE).unwrap();
            let next_part = || space.queue_memory(PAGE).unwrap().iova(0);
            assert_eq!(next_part(), next_part());
            space.note_unstopped(Drive::Pci(device.address()));
            assert_ne!(next_part(), next_part());
        });
    }
}
