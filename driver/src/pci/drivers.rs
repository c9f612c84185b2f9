//! The kernel's PCI drivers.

use std::path::{Path, PathBuf};

use crate::sys;

pub(super) const VFIO_PCI: &str = "vfio-pci";
pub(super) const PCI_STUB: &str = "pci-stub";
pub(super) const UIO_PCI_GENERIC: &str = "uio_pci_generic";

pub(super) fn driver_path(driver: &str) -> PathBuf {
    Path::new("/sys/bus/pci/drivers").join(driver)
}

pub(super) fn load_driver(driver: &str) -> bool {
    if !driver_path(driver).exists() {
        sys::process::modprobe(driver);
    }
    driver_path(driver).exists()
}
