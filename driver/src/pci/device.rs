use std::path::{Path, PathBuf};

use nvfio_util::{attribute, link_name, names_in};

use super::{Error, IommuGroup, PciAddress};

const DEVICES: &str = "/sys/bus/pci/devices";
const NODES: &str = "/sys/devices/system/node";
const NVME_CLASS: &str = "0x010802";
/// Red Hat's IDs, which QEMU gives its emulated devices as vendor or subsystem vendor.
const QEMU_VENDORS: [&str; 2] = ["0x1b36", "0x1af4"];

/// An NVMe controller in sysfs. Every fact is read when asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PciDevice {
    address: PciAddress,
    path: PathBuf,
}

impl PciDevice {
    /// The NVMe controller at `address`.
    pub fn find(address: PciAddress) -> Result<Self, Error> {
        let device = Self { address, path: Path::new(DEVICES).join(address.to_string()) };
        match device.attribute("class") {
            None => Err(Error::Absent(address)),
            Some(class) if class != NVME_CLASS => Err(Error::NotNvme { address, class }),
            Some(_) => Ok(device),
        }
    }

    /// Every NVMe controller, by address.
    pub fn all() -> Vec<Self> {
        let names = names_in(Path::new(DEVICES));
        names.iter().filter_map(|name| Self::find(name.parse().ok()?).ok()).collect()
    }

    /// Where it sits.
    pub fn address(&self) -> PciAddress {
        self.address
    }

    /// Its folder in sysfs.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// One of its sysfs attributes, trimmed.
    pub fn attribute(&self, name: &str) -> Option<String> {
        attribute(self.path.join(name))
    }

    /// The kernel driver bound to it.
    pub fn driver(&self) -> Option<String> {
        link_name(self.path.join("driver"))
    }

    /// The NUMA node it hangs on, where the platform says.
    pub fn numa_node(&self) -> Option<u32> {
        self.attribute("numa_node")?.parse().ok()
    }

    /// The node that its DMA memory comes from: its own, or the nearest if that has no memory.
    pub fn memory_node(&self) -> Option<u32> {
        let folder = |node: u32| Path::new(NODES).join(format!("node{node}"));
        let mut nodes: Vec<u32> = names_in(NODES)
            .iter()
            .filter_map(|name| name.strip_prefix("node")?.parse().ok())
            .collect();
        nodes.sort_unstable();
        let has_memory = |node: &u32| {
            let sizes = attribute::<String>(folder(*node).join("meminfo")).unwrap_or_default();
            sizes.split_whitespace().nth(3).is_some_and(|total| total != "0")
        };
        let own = self.numa_node()?;
        let distances = attribute::<String>(folder(own).join("distance")).unwrap_or_default();
        let distances = distances.split(' ').filter_map(|distance| distance.parse::<u32>().ok());
        let nearest = distances.zip(nodes).filter(|(_, node)| has_memory(node)).min();
        nearest.map(|(_, node)| node)
    }

    /// Its IOMMU group; `None` without an IOMMU.
    pub fn iommu_group(&self) -> Option<IommuGroup> {
        Some(IommuGroup::new(link_name(self.path.join("iommu_group"))?.parse().ok()?))
    }

    /// Its VFIO character device, which exists under `vfio-pci` on kernels with IOMMUFD.
    pub fn vfio_node(&self) -> Option<PathBuf> {
        let folder = self.path.join("vfio-dev");
        let name = names_in(&folder).pop()?;
        folder.join(&name).join("dev").exists().then(|| Path::new("/dev/vfio/devices").join(name))
    }

    /// Whether QEMU emulates it. A real drive passed through to a guest keeps its own IDs.
    pub fn is_emulated(&self) -> bool {
        let is_qemu = |name| self.attribute(name).is_some_and(|id| QEMU_VENDORS.contains(&&*id));
        is_qemu("vendor") || is_qemu("subsystem_vendor")
    }
}

/// What a function calls itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct PciId {
    pub(crate) vendor: u16,
    pub(crate) device: u16,
}

impl PciId {
    pub(crate) fn of(function: &PciDevice) -> Self {
        let read = |name| u16::from_str_radix(function.attribute(name)?.get(2..)?, 16).ok();
        Self { vendor: read("vendor").unwrap_or(0), device: read("device").unwrap_or(0) }
    }
}
