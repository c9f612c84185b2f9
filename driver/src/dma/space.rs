//! One address space, whichever mode provides it.

use std::sync::{Arc, Mutex, Weak};

use super::iommu::Iommu;
use super::memory::{Memory, PageKind, Source};
use super::region::{Exposure, Mapped, Region};
use super::shared_page::Lease;
use super::{Error, Mode, PageSize, iommufd, physical, vfio};
use crate::lock::lock;
use crate::pci::{Function, Owner, PciAddress, PciDevice};
use crate::spec::PAGE;
use crate::sys::process::{base_page_size, raise_memlock_limit};

/// What the three modes, and the simulator, each do in their own way.
pub(crate) trait Backend: Send + Sync {
    fn source(&self) -> Source;

    /// Pins `memory` and lets every device in the space read and write it.
    fn expose(self: Arc<Self>, memory: &Memory) -> Result<Exposure, Error>;

    /// The last look at `memory` before its exposure is undone.
    fn before_unmap(&self, _memory: &Memory) {}

    /// Hears that `drive` could not be stopped, and so may write to memory at any time.
    fn distrust(&self, _drive: PciAddress) {}

    /// The IOMMU, for mapping at run time.
    fn iommu(self: Arc<Self>) -> Option<Arc<Iommu>>;
}

/// The memory that a set of drives can reach. They all see it at the same addresses.
pub(crate) struct AddressSpace {
    backend: Arc<dyn Backend>,
    /// `None` for the simulator.
    mode: Option<Mode>,
    /// Memory comes from this drive's NUMA node.
    first_drive: Option<PciDevice>,
    shared_pages: Mutex<Vec<Weak<Mapped>>>,
}

impl Mode {
    /// The binding that the mode needs.
    pub fn owner(self) -> Owner {
        if self == Self::Phys { Owner::Physical } else { Owner::Vfio }
    }

    /// Whether `device`, as it is bound now, can be opened in this mode by this process.
    pub fn check(self, device: &PciDevice) -> Result<(), Error> {
        let address = device.address();
        if self != Self::Phys && device.iommu_group().is_none() {
            return Err(Error::NoIommu(address));
        }
        if self == Self::Phys {
            physical::check_privileges(address)?;
        }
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
        if usize::try_from(base_page_size()) != Ok(PAGE) {
            return Err(Error::BasePageSize(base_page_size()));
        }
        devices.iter().try_for_each(|device| mode.check(device))?;
        raise_memlock_limit();
        let (backend, functions) = match mode {
            Mode::Phys => physical::open(devices),
            Mode::Vfio => vfio::open(devices),
            Mode::Iommufd => iommufd::open(devices),
        }?;
        let first_drive = devices.first().map(|&device| device.clone());
        Ok((
            Self { backend, mode: Some(mode), first_drive, shared_pages: Mutex::default() },
            functions,
        ))
    }

    pub(crate) fn simulated(iommu: Iommu) -> Self {
        let backend = Arc::new(iommu);
        Self { backend, mode: None, first_drive: None, shared_pages: Mutex::default() }
    }

    pub(crate) fn mode(&self) -> Option<Mode> {
        self.mode
    }

    pub(crate) fn distrust(&self, drive: PciAddress) {
        self.backend.distrust(drive);
    }

    pub(super) fn iommu(&self) -> Option<Arc<Iommu>> {
        Arc::clone(&self.backend).iommu()
    }

    /// Memory for I/O buffers. A 1 GiB page is too much for one user, so those are shared.
    pub(crate) fn buffers(&self, len: usize, page_size: PageSize) -> Result<Region, Error> {
        if page_size == PageSize::Gigantic && len < page_size.bytes() {
            self.part_of_page(len, page_size)
        } else {
            self.own_pages(len, page_size)
        }
    }

    /// Zeroed memory for rings and lists. Up to 2 MiB of it are contiguous to the device.
    pub(crate) fn queue_memory(&self, len: usize) -> Result<Region, Error> {
        let region = match self.mode {
            Some(Mode::Phys) if len <= PageSize::Huge.bytes() => {
                self.part_of_page(len, PageSize::Huge)
            }
            Some(Mode::Phys) => self.own_pages(len, PageSize::Huge),
            _ => self.own_pages(len, PageSize::Small),
        }?;
        region.clear();
        Ok(region)
    }

    /// Memory that is neither faulted in nor mapped.
    pub(super) fn allocate(&self, len: usize, page_size: PageSize) -> Result<Memory, Error> {
        Memory::new(self.kind(page_size), len, self.first_drive.as_ref().map(PciDevice::address))
    }

    /// Memory that is faulted in, and not mapped.
    pub(super) fn populated(&self, len: usize, page_size: PageSize) -> Result<Memory, Error> {
        // AMD's IOMMU has pages of every power of two, into which the kernel merges any neighbours
        // that happen to be contiguous.
        let is_amd = |drive: &PciDevice| drive.path().join("iommu/amd-iommu").exists();
        let scattered = self.mode != Some(Mode::Phys) && self.first_drive.iter().any(is_amd);
        let memory = self.allocate(len, page_size)?;
        memory.populate(scattered)?;
        Ok(memory)
    }

    fn kind(&self, size: PageSize) -> PageKind {
        let node = self.first_drive.as_ref().and_then(PciDevice::numa_node);
        PageKind { source: self.backend.source(), size, node }
    }

    fn own_pages(&self, len: usize, page_size: PageSize) -> Result<Region, Error> {
        Ok(Region::whole(self.map(Arc::new(self.populated(len, page_size)?))?))
    }

    fn part_of_page(&self, len: usize, page_size: PageSize) -> Result<Region, Error> {
        let lease = Lease::take(self.kind(page_size), len, || self.populated(1, page_size))?;
        let mut pages = lock(&self.shared_pages);
        pages.retain(|page| page.strong_count() > 0);
        let is_leased = |page: &Arc<Mapped>| Arc::ptr_eq(&page.memory, lease.memory());
        let mapped = match pages.iter().filter_map(Weak::upgrade).find(is_leased) {
            Some(mapped) => mapped,
            None => {
                let mapped = self.map(Arc::clone(lease.memory()))?;
                pages.push(Arc::downgrade(&mapped));
                mapped
            }
        };
        Ok(Region::part(mapped, lease, len))
    }

    fn map(&self, memory: Arc<Memory>) -> Result<Arc<Mapped>, Error> {
        let exposure = Arc::clone(&self.backend).expose(&memory)?;
        Ok(Arc::new(Mapped { exposure, memory, backend: Arc::clone(&self.backend) }))
    }
}
