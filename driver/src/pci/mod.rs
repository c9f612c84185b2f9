//! NVMe controllers as the kernel's PCI layer shows them: addresses, sysfs, binding.

mod address;
mod binding;
mod claim;
mod device;
mod function;
mod group;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub use address::PciAddress;
pub use binding::{Binding, Owner};
pub use claim::Claim;
pub use device::PciDevice;
pub(crate) use function::Function;
pub use group::IommuGroup;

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
         Unbind the group's other devices, or boot with iommu=pt for identity domains"
    )]
    Domain { address: PciAddress, group: u32, domain: String, cause: io::Error },
    #[error("{}: {cause}{}", path.display(), root_hint(cause))]
    Sysfs { path: PathBuf, cause: io::Error },
}

fn root_hint(cause: &io::Error) -> &'static str {
    if cause.kind() == io::ErrorKind::PermissionDenied { ". Run as root" } else { "" }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Sysfs { path: path.to_owned(), cause }
}

pub(crate) fn read_attribute(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn write_attribute(path: &Path, value: &str) -> Result<(), Error> {
    fs::write(path, value).map_err(at(path))
}

/// The last part of where a sysfs link points.
fn link_name(path: &Path) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_str()?.to_owned())
}

/// The names in a folder, sorted; none if it is missing.
pub(crate) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
    names.sort();
    names
}
