//! A KVM guest that has this machine's real drives.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::kernel::Kernel;
use crate::{Accelerator, Guest, cache, session};

impl Guest {
    /// Fetches what a guest with assigned drives needs, unless the cache has it.
    pub fn fetch_for_assignment(kernel: Option<&Path>) -> Result<()> {
        Kernel::choose(kernel)?;
        cache::fetch("qemu-x86").map(drop)
    }

    /// Runs `command` under KVM, which the caller has found to be allowed. `started` gets QEMU's
    /// process ID.
    pub fn run_under_kvm(
        &self,
        command: &[OsString],
        started: impl FnOnce(u32),
        must_stop: impl FnMut() -> bool,
    ) -> Result<u8> {
        self.check()?;
        let kernel = Kernel::choose(self.kernel.as_deref())?;
        let qemu = self.machine(&kernel, Accelerator::Kvm, command)?;
        session::run(qemu, Duration::MAX, started, must_stop)
    }
}
