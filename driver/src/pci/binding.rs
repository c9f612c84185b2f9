use std::fs;
use std::path::Path;

use super::drivers::{PCI_STUB, UIO_PCI_GENERIC, VFIO_PCI, driver_path, load_driver};
use super::error::at;
use super::{Error, PciDevice};

/// Who may drive a device, going by the driver bound to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// `nvme`, or any other driver that uses the device itself.
    Kernel,
    /// `vfio-pci`: the `vfio` and `iommufd` modes.
    Vfio,
    /// `pci-stub` or `uio_pci_generic`: the `phys` mode.
    Physical,
    /// No driver.
    Nobody,
}

/// How the kernel holds a device: all that [`rebind`](super::Claim::rebind) changes, and so all it takes to undo.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Binding {
    /// The bound driver.
    pub driver: Option<String>,
    /// The only driver that may bind.
    pub driver_override: Option<String>,
    /// The IOMMU group's domain type. Rebinding to `None` leaves it as it is.
    pub domain_type: Option<String>,
}

impl Binding {
    /// The binding for `vfio` and `iommufd`, which bring their own domain.
    pub fn vfio() -> Self {
        Self::only(VFIO_PCI, None)
    }

    /// The binding for `phys`, with whichever placeholder driver this kernel has.
    pub fn physical() -> Self {
        let uio_only = !load_driver(PCI_STUB) && load_driver(UIO_PCI_GENERIC);
        Self::only(if uio_only { UIO_PCI_GENERIC } else { PCI_STUB }, Some("identity"))
    }

    fn only(driver: &str, domain_type: Option<&str>) -> Self {
        Self {
            driver: Some(driver.to_owned()),
            driver_override: Some(driver.to_owned()),
            domain_type: domain_type.map(str::to_owned),
        }
    }
}

impl PciDevice {
    /// Who may drive it now.
    pub fn owner(&self) -> Owner {
        match self.driver().as_deref() {
            None => Owner::Nobody,
            Some(VFIO_PCI) => Owner::Vfio,
            Some(PCI_STUB | UIO_PCI_GENERIC) => Owner::Physical,
            Some(_) => Owner::Kernel,
        }
    }

    /// How the kernel holds it now.
    pub fn binding(&self) -> Binding {
        let driver_override = self.attribute("driver_override");
        Binding {
            driver: self.driver(),
            driver_override: driver_override.filter(|name| !name.is_empty() && name != "(null)"),
            domain_type: self.iommu_group().and_then(|group| group.domain_type()),
        }
    }
}

/// Moves the device to `target`, or leaves it as it was.
pub(super) fn rebind(device: &PciDevice, target: &Binding) -> Result<(), Error> {
    if let Some(driver) = target.driver.as_ref().filter(|driver| !load_driver(driver)) {
        return Err(Error::NoDriver { address: device.address(), driver: driver.clone() });
    }
    let before = device.binding();
    apply(device, target).inspect_err(|_| {
        // The first error is the one to report.
        let _ = apply(device, &before);
    })
}

fn write_attribute(path: &Path, value: &str) -> Result<(), Error> {
    fs::write(path, value).map_err(at(path))
}

fn apply(device: &PciDevice, target: &Binding) -> Result<(), Error> {
    let address = device.address();
    let now = device.binding();
    let set_override = |driver: Option<&str>| {
        write_attribute(&device.path().join("driver_override"), driver.unwrap_or("\n"))
    };
    let new_domain = (target.domain_type.as_ref())
        .filter(|&domain| now.domain_type.as_ref() != Some(domain))
        .zip(device.iommu_group());

    if now.driver != target.driver || new_domain.is_some() {
        if device.attribute("sriov_numvfs").is_some_and(|count| count != "0") {
            return Err(Error::VirtualFunctions(address));
        }
        if now.driver.is_some() {
            write_attribute(&device.path().join("driver/unbind"), &address.to_string())?;
        }
        // The kernel changes a domain's type only while no driver is bound.
        if let Some((domain, group)) = new_domain {
            fs::write(group.path().join("type"), domain).map_err(|cause| Error::Domain {
                address,
                group: group.number(),
                domain: domain.clone(),
                cause,
            })?;
        }
        if let Some(driver) = &target.driver {
            set_override(Some(driver))?;
            write_attribute(&driver_path(driver).join("bind"), &address.to_string())?;
        }
    }
    set_override(target.driver_override.as_deref())
}
