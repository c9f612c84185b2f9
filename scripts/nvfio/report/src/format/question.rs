//! What sweeps and studies ask. Each question compares a *subject* with a *base*.

use serde::{Deserialize, Serialize};

/// In the order of the answer.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// The kernel's engine in a translating domain compared with `identity`.
    Domain,
    /// A page size compared with a larger one.
    PageSize,
    /// The same on the spans around an IOTLB's size. Only studies before version 3 ask it.
    Reach,
    /// A mode with an IOMMU compared with physical addresses.
    Iommu,
    /// The engine compared with the kernel's fastest.
    Kernel,
    /// A mapping policy compared with `static`.
    Policy,
    /// The policy `copy` compared with `strict`.
    Copy,
    /// It compares no cells: single calls are timed, and the estimates set beside cells.
    Mapping,
    /// IOMMUFD compared with legacy VFIO.
    Api,
    /// A guest that has the drive compared with bare metal.
    Assign,
}

impl Question {
    pub(crate) const ALL: [Self; 10] = [
        Self::Domain,
        Self::PageSize,
        Self::Reach,
        Self::Iommu,
        Self::Kernel,
        Self::Policy,
        Self::Copy,
        Self::Mapping,
        Self::Api,
        Self::Assign,
    ];
}
