//! One address space, whichever mode provides it.

use std::sync::{Arc, Mutex, Weak};

use nvfio_util::lock;

use super::backend::iommu::IommuDomain;
use super::backend::{Backend, iommufd, physical, vfio};
use super::memory::pages::{Memory, PageKind};
use super::region::{MappedMemory, Region};
use super::{Error, Mode, PageSize};
use crate::Drive;
use crate::pci::{Function, Owner, PciDevice};
use crate::spec::PAGE;
use crate::sys::process::raise_memlock_limit;

/// The memory that a set of drives can reach. They all see it at the same addresses.
pub(crate) struct AddressSpace {
    backend: Arc<dyn Backend>,
    /// The same again, where it can map at run time.
    iommu: Option<Arc<IommuDomain>>,
    /// `None` for the simulator.
    mode: Option<Mode>,
    /// Memory comes from this drive's NUMA node.
    first_drive: Option<PciDevice>,
    shared_pages: Mutex<Vec<Weak<MappedMemory>>>,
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
        devices.iter().try_for_each(|device| mode.check(device))?;
        raise_memlock_limit();
        let with_iommu = |(domain, functions)| (Self::behind(domain), functions);
        let (space, functions) = match mode {
            Mode::Phys => physical::open(devices)
                .map(|(backend, functions)| (Self::new(Arc::new(backend), None), functions)),
            Mode::Vfio => vfio::open(devices).map(with_iommu),
            Mode::Iommufd => iommufd::open(devices).map(with_iommu),
        }?;
        let first_drive = devices.first().map(|&device| device.clone());
        Ok((Self { mode: Some(mode), first_drive, ..space }, functions))
    }

    /// With no mode and no drive, as the simulator has it.
    pub(crate) fn behind(domain: IommuDomain) -> Self {
        let domain = Arc::new(domain);
        Self::new(Arc::clone(&domain) as Arc<dyn Backend>, Some(domain))
    }

    fn new(backend: Arc<dyn Backend>, iommu: Option<Arc<IommuDomain>>) -> Self {
        Self { backend, iommu, mode: None, first_drive: None, shared_pages: Mutex::default() }
    }

    pub(crate) fn mode(&self) -> Option<Mode> {
        self.mode
    }

    /// Hears that `drive` could not be stopped, and so may write to memory at any time.
    pub(crate) fn note_unstopped(&self, drive: Drive) {
        self.backend.unstopped().add(drive);
    }

    pub(super) fn iommu(&self) -> Option<Arc<IommuDomain>> {
        self.iommu.clone()
    }

    /// Memory for I/O buffers. A 1 GiB page is too much for one user, so the users of one space share it.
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
        // SAFETY: the bytes are the new region's, and nobody else knows of them yet.
        unsafe { region.start().write_bytes(0, region.len()) };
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
        PageKind { source: self.backend.page_source(), size, node }
    }

    fn own_pages(&self, len: usize, page_size: PageSize) -> Result<Region, Error> {
        Ok(Region::whole(self.map(Arc::new(self.populated(len, page_size)?))?))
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
                let mapped = self.map(Arc::clone(slice.memory()))?;
                pages.push(Arc::downgrade(&mapped));
                mapped
            }
        };
        Ok(Region::part(mapped, slice, len.next_multiple_of(PAGE)))
    }

    fn map(&self, memory: Arc<Memory>) -> Result<Arc<MappedMemory>, Error> {
        let mapping = Arc::clone(&self.backend).map(&memory)?;
        Ok(Arc::new(MappedMemory { mapping, memory, backend: Arc::clone(&self.backend) }))
    }
}
