//! What a result folder holds of cells that ran in a guest with the real drive.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a cell had its drives.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    Deserialize,
    Eq,
    Ord,
    PartialEq,
    PartialOrd,
    Serialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Assign {
    /// No guest
    #[default]
    None,
    /// A guest whose memory is all pinned
    Pinned,
    /// A guest behind QEMU's emulated IOMMU
    Viommu,
    /// A guest that asks nvfio lend for each pin
    Lent,
}

impl Assign {
    pub fn is_guest(self) -> bool {
        self != Self::None
    }

    pub(super) fn is_none(&self) -> bool {
        !self.is_guest()
    }
}

impl fmt::Display for Assign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What the host saw of its guest during one fio. The counts run from the first job's first I/O to
/// the last one's last, and `None` is what was not counted.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct HostView {
    /// From QEMU's start until the guest could run a job.
    pub vm_start_ns: u64,
    pub guest_memory_bytes: u64,
    /// Of the host's pages behind that memory. Before version 3 they were ordinary ones, whatever the cell's.
    #[serde(default)]
    pub page_size: Option<u64>,
    /// Milliseconds, and the most bytes that were seen pinned until the next point.
    pub pinned_timeline: Vec<(u64, u64)>,
    pub exits: Option<u64>,
    /// Those that KVM handed to QEMU.
    pub userspace_exits: Option<u64>,
    pub pin_calls: Option<u64>,
    /// Of QEMU and the lent drives' servers, outside the guest.
    pub cpu_ns: Option<u64>,
}
