//! What sweeps and studies ask. Each question compares a *subject* with a *base*.

use serde::{Deserialize, Serialize};

/// In the order of the answer.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// A mode with an IOMMU compared with physical addresses.
    Iommu,
    /// IOMMUFD compared with legacy VFIO.
    Api,
    /// A page size compared with the next larger.
    PageSize,
    /// Buffers on a page each, compared with as many on few pages.
    Reach,
    /// A mapping policy compared with `static`.
    Policy,
    /// The engine compared with the kernel's fastest.
    Kernel,
    /// That engine in a translating domain compared with `identity`.
    Domain,
    /// A guest that has the drive compared with bare metal.
    Assign,
}

impl Question {
    pub(crate) const ALL: [Self; 8] = [
        Self::Iommu,
        Self::Api,
        Self::PageSize,
        Self::Reach,
        Self::Policy,
        Self::Kernel,
        Self::Domain,
        Self::Assign,
    ];
}
