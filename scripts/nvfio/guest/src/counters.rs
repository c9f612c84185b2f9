//! The host kernel's own counts of what a guest costs, from its tracepoints.

use std::ffi::CStr;

use nvfio_host::tracepoint::TracepointCounter;

/// `VFIO_IOMMU_MAP_DMA` and `IOMMU_IOAS_MAP`.
const MAP_CALLS: &CStr = c"cmd == 0x3b71 || cmd == 0x3b85";

/// Counts the guests' exits, those of them that reach QEMU, and the calls that pin memory. Each is
/// absent where the kernel does not offer it.
pub struct Counters([Option<TracepointCounter>; 3]);

impl Counters {
    /// For all processes that the calling thread starts from now on.
    pub fn for_children() -> Self {
        Self([
            TracepointCounter::in_children("kvm/kvm_exit", None),
            TracepointCounter::in_children("kvm/kvm_userspace_exit", None),
            TracepointCounter::in_children("syscalls/sys_enter_ioctl", Some(MAP_CALLS)),
        ])
    }

    pub fn read(&mut self) -> [Option<u64>; 3] {
        self.0.each_mut().map(|counter| counter.as_mut()?.read())
    }
}
