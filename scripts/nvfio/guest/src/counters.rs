//! The host kernel's own counts of what a guest costs, from its tracepoints.

use std::ffi::CStr;
use std::os::fd::AsRawFd;

use nix::libc::c_char;
use nvfio_util::attribute;
use perf_event::events::Tracepoint;
use perf_event::{Builder, Counter};

/// `VFIO_IOMMU_MAP_DMA` and `IOMMU_IOAS_MAP`.
const MAP_CALLS: &CStr = c"cmd == 0x3b71 || cmd == 0x3b85";

nix::ioctl_write_ptr_bad!(
    /// `PERF_EVENT_IOC_SET_FILTER`.
    set_filter,
    nix::request_code_write!(b'$', 6, size_of::<*const c_char>()),
    c_char
);

/// Counts the guests' exits, those of them that reach QEMU, and the calls that pin memory. Each is
/// absent where the kernel does not offer it.
pub struct Counters([Option<Counter>; 3]);

impl Counters {
    /// For all processes that the calling thread starts from now on.
    pub fn for_children() -> Self {
        Self([
            count("kvm/kvm_exit", None),
            count("kvm/kvm_userspace_exit", None),
            count("syscalls/sys_enter_ioctl", Some(MAP_CALLS)),
        ])
    }

    pub fn read(&mut self) -> [Option<u64>; 3] {
        self.0.each_mut().map(|counter| counter.as_mut()?.read().ok())
    }
}

fn count(event: &str, filter: Option<&CStr>) -> Option<Counter> {
    let id = attribute(format!("/sys/kernel/tracing/events/{event}/id"))?;
    let mut builder = Builder::new(Tracepoint::with_id(id));
    let counter = builder.include_kernel().inherit(true).enabled(true).build().ok()?;
    if let Some(filter) = filter {
        // SAFETY: the request reads a C string.
        unsafe { set_filter(counter.as_raw_fd(), filter.as_ptr()) }.ok()?;
    }
    Some(counter)
}
