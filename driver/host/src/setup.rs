//! Who is to drive a drive, and the binding that takes.

use std::fmt;

use nvfio_driver::Mode;
use nvfio_driver::pci::{Binding, Owner, PciDevice};

pub(crate) const KERNEL_DRIVER: &str = "nvme";

/// The IOMMU domain in which the kernel's driver runs.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Domain {
    Identity,
    Strict,
    Lazy,
}

impl Domain {
    /// The domain that the drive's group has now. Without an IOMMU, all is identity.
    pub fn of(device: &PciDevice) -> Option<Self> {
        let Some(group) = device.iommu_group() else { return Some(Self::Identity) };
        let current = group.domain_type()?;
        [Self::Identity, Self::Strict, Self::Lazy].into_iter().find(|d| d.sysfs_name() == current)
    }

    fn sysfs_name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Strict => "DMA",
            Self::Lazy => "DMA-FQ",
        }
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Identity => "identity",
            Self::Strict => "strict",
            Self::Lazy => "lazy",
        })
    }
}

/// Who is to drive a drive.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Setup {
    Engine(Mode),
    Kernel(Domain),
}

impl Setup {
    pub(crate) fn holds_for(self, device: &PciDevice) -> bool {
        let (owner, domain) = match self {
            Self::Engine(Mode::Vfio | Mode::Iommufd) => return device.owner() == Owner::Vfio,
            Self::Engine(Mode::Phys) => (Owner::Physical, Domain::Identity),
            Self::Kernel(domain) => (Owner::Kernel, domain),
        };
        device.owner() == owner && Domain::of(device) == Some(domain)
    }

    pub(crate) fn binding(self) -> Binding {
        match self {
            Self::Engine(Mode::Phys) => Binding::physical(),
            Self::Engine(Mode::Vfio | Mode::Iommufd) => Binding::vfio(),
            Self::Kernel(domain) => kernel_binding(domain.sysfs_name()),
        }
    }
}

pub(crate) fn kernel_binding(domain_type: &str) -> Binding {
    Binding {
        driver: Some(KERNEL_DRIVER.to_owned()),
        driver_override: None,
        domain_type: Some(domain_type.to_owned()),
    }
}
