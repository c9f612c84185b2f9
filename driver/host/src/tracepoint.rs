//! Counting the kernel's tracepoints. It needs root, and tracefs in its usual place.

use std::ffi::CStr;
use std::os::fd::AsRawFd;

use nix::libc::c_char;
use nvfio_util::attribute;
use perf_event::events::Tracepoint;
use perf_event::{Builder, Counter};

nix::ioctl_write_ptr_bad!(
    /// `PERF_EVENT_IOC_SET_FILTER`.
    set_filter,
    nix::request_code_write!(b'$', 6, size_of::<*const c_char>()),
    c_char
);

/// Counts one event, such as `iommu/map`, from its creation on.
pub struct TracepointCounter(Vec<Counter>);

fn builder(event: &str) -> Option<Builder<'static>> {
    let id = attribute(format!("/sys/kernel/tracing/events/{event}/id"))?;
    let mut builder = Builder::new(Tracepoint::with_id(id));
    builder.include_kernel().enabled(true);
    Some(builder)
}

impl TracepointCounter {
    /// In the calling thread and all that it starts. `None` where the kernel does not offer it.
    pub fn in_children(event: &str, filter: Option<&CStr>) -> Option<Self> {
        let counter = builder(event)?.inherit(true).build().ok()?;
        if let Some(filter) = filter {
            // SAFETY: the request reads a C string.
            unsafe { set_filter(counter.as_raw_fd(), filter.as_ptr()) }.ok()?;
        }
        Some(Self(vec![counter]))
    }

    /// On every CPU that is online, for what interrupts and the kernel's threads do.
    pub fn everywhere(event: &str) -> Option<Self> {
        let cpus = nvfio_util::names_in("/sys/bus/cpu/devices");
        let cpus = cpus.iter().filter_map(|name| name.strip_prefix("cpu")?.parse().ok());
        let is_online =
            |cpu: &usize| attribute(format!("/sys/bus/cpu/devices/cpu{cpu}/online")) != Some(0);
        let mut builder = builder(event)?;
        let counters =
            cpus.filter(is_online).map(|cpu| builder.any_pid().one_cpu(cpu).build().ok());
        counters.collect::<Option<_>>().map(Self)
    }

    pub fn read(&mut self) -> Option<u64> {
        self.0.iter_mut().map(|counter| counter.read().ok()).sum()
    }
}
