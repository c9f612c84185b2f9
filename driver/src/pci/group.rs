use std::path::{Path, PathBuf};

use nvfio_util::{attribute, link_name, names_in};

use super::drivers::{PCI_STUB, VFIO_PCI};

/// Devices that the IOMMU cannot tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct IommuGroup {
    number: u32,
}

impl IommuGroup {
    pub(super) fn new(number: u32) -> Self {
        Self { number }
    }

    /// Its name in sysfs and under `/dev/vfio`.
    pub fn number(self) -> u32 {
        self.number
    }

    /// Its legacy VFIO node.
    pub fn vfio_node(self) -> PathBuf {
        Path::new("/dev/vfio").join(self.number.to_string())
    }

    /// The kernel's domain for it: `identity`, `DMA` (strict) or `DMA-FQ` (lazy).
    pub fn domain_type(self) -> Option<String> {
        attribute(self.path().join("type"))
    }

    /// The members, each with its driver, that do DMA for the kernel and so keep VFIO out.
    pub fn blockers(self) -> Vec<(String, String)> {
        let members = self.path().join("devices");
        let blocker = |member: String| {
            let driver = link_name(members.join(&member).join("driver"))?;
            let harmless = [VFIO_PCI, PCI_STUB, "pcieport"].contains(&driver.as_str());
            (!harmless).then_some((member, driver))
        };
        names_in(&members).into_iter().filter_map(blocker).collect()
    }

    pub(super) fn path(self) -> PathBuf {
        Path::new("/sys/kernel/iommu_groups").join(self.number.to_string())
    }
}
