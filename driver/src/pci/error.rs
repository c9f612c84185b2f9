use std::io;
use std::path::{Path, PathBuf};

use super::PciAddress;

/// Why a drive cannot be found, claimed or rebound.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{0}: no such PCI device. `nvfio list` shows the NVMe drives")]
    Absent(PciAddress),
    #[error(
        "{address}: not an NVMe controller (PCI class {class}). `nvfio list` shows the NVMe drives"
    )]
    NotNvme { address: PciAddress, class: String },
    #[error("{address}: open in another process{holder}. Wait for it to end, or stop it")]
    Busy { address: PciAddress, holder: String },
    #[error("{address}: the kernel has no {driver} driver. Load it: sudo modprobe {driver}")]
    NoDriver { address: PciAddress, driver: String },
    #[error(
        "{address}: cannot give IOMMU group {group} a domain of type {domain}: {cause}. \
         Move the drive to a slot with a group of its own, or boot with iommu=pt for identity domains"
    )]
    Domain { address: PciAddress, group: u32, domain: String, cause: io::Error },
    #[error("{}: {cause}{}", path.display(), root_hint(cause))]
    Sysfs { path: PathBuf, cause: io::Error },
    #[error("{0}: its controller is attached. Drop that, and its namespaces and queues, first")]
    Attached(PciAddress),
    #[error(
        "{0}: has SR-IOV virtual functions, which a rebind would take from their users. \
         Choose another drive"
    )]
    VirtualFunctions(PciAddress),
}

fn root_hint(cause: &io::Error) -> &'static str {
    if cause.kind() == io::ErrorKind::PermissionDenied { ". Run as root" } else { "" }
}

pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Sysfs { path: path.to_owned(), cause }
}
