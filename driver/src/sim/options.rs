use std::time::Duration;

use super::{DriveFormat, Fault, Profile};
use crate::pci::PciId;
use crate::spec::registers::version;

/// How the simulated controller behaves.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SimulatorOptions {
    /// The machine whose latencies, link and IOTLBs it has. The next three options override its
    /// parts. Without one it runs one command at a time.
    pub profile: Option<Profile>,
    /// The pages of each size that its IOTLB holds, least recently used first out. 0 is no IOTLB.
    pub iotlb_entries: Option<usize>,
    /// How much longer an I/O takes for each page that is not there.
    pub iotlb_miss_cost: Option<Duration>,
    /// The most commands that it takes in a second. 0 is no limit. Where the CPU keeps up with
    /// this, the rate does not depend on the CPU's speed.
    pub iops: usize,
    /// What goes wrong.
    pub fault: Option<Fault>,
    /// If false, reads and writes succeed and do nothing: for measuring the driver alone.
    pub moves_data: bool,
    /// If false, writes are checked and then forgotten. Storing a block for the first time can take
    /// longer than a profile allows a write.
    pub keeps_data: bool,
    /// What its namespaces have beyond plain blocks.
    pub format: DriveFormat,
    /// Works on a thread of its own, some time after the doorbell and in a random order, as a real
    /// drive may. Otherwise all is done within the doorbell write.
    pub(crate) is_late: bool,
    pub(crate) queue_pairs: u16,
    pub(crate) queue_entries: u16,
    /// A command moves up to `4096 << this` bytes.
    pub(crate) mdts: u8,
    pub(crate) doorbell_stride: u8,
    pub(crate) largest_deallocation: u32,
    /// The most ranges that one command deallocates.
    pub(crate) most_ranges: u8,
    /// NOIOB, in blocks. It refuses a read or write that crosses one.
    pub(crate) boundary: u16,
    /// The pages of host memory buffer that it prefers. It can do with a quarter.
    pub(crate) host_memory: u32,
    pub(crate) id: PciId,
    /// Before NVMe 2.0 it does not know what Identify gained with that.
    pub(crate) version: u32,
    /// It reports a largest queue of 0, whatever it has.
    pub(crate) hides_queue_entries: bool,
    /// It says that it has shadow doorbells, and then refuses them.
    pub(crate) claims_shadow_doorbells: bool,
}

impl Default for SimulatorOptions {
    fn default() -> Self {
        Self {
            profile: None,
            iotlb_entries: None,
            iotlb_miss_cost: None,
            iops: 0,
            fault: None,
            moves_data: true,
            keeps_data: true,
            format: DriveFormat::default(),
            is_late: false,
            queue_pairs: 64,
            queue_entries: 2048,
            mdts: 7,
            doorbell_stride: 0,
            largest_deallocation: 1 << 16,
            most_ranges: 128,
            boundary: 0,
            host_memory: 0,
            id: PciId::default(),
            version: version(2, 0),
            hides_queue_entries: false,
            claims_shadow_doorbells: false,
        }
    }
}
