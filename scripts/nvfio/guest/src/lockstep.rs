//! Keeps a counting guest from running ahead of its devices.
//!
//! QEMU's main thread does the drives' work. Whatever the guest polls while that thread waits for
//! a host CPU would count as instructions, so both get the same CPU, and the guest only what the
//! main thread leaves of it.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::{SCHED_IDLE, sched_param, sched_setscheduler};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::{Pid, setsid};
use nvfio_util::wait_until;

const START_LIMIT: Duration = Duration::from_secs(60);

/// Call before QEMU starts.
pub(crate) fn prepare(qemu: &mut Command) -> Result<()> {
    let mut cpu = CpuSet::new();
    cpu.set(sched_getcpu()?)?;
    let confine = move || -> io::Result<()> {
        // Where the kernel shares the CPU among sessions, other programs cannot starve the guest.
        setsid()?;
        Ok(sched_setaffinity(Pid::from_raw(0), &cpu)?)
    };
    // SAFETY: `confine` makes two async-signal-safe system calls and allocates nothing.
    unsafe { qemu.pre_exec(confine) };
    Ok(())
}

/// Call once QEMU has started, with a way to find the thread of the guest's CPU.
/// If it ends at once, its own message is the one to report.
pub(crate) fn engage(
    find: impl Fn() -> Option<i32>,
    mut has_exited: impl FnMut() -> bool,
) -> Result<()> {
    wait_until(START_LIMIT, || has_exited() || find().is_some());
    if has_exited() {
        return Ok(());
    }
    let thread = find().context("QEMU shows no thread that runs the guest's CPU")?;
    // SAFETY: the parameter is valid for the whole call.
    let status =
        unsafe { sched_setscheduler(thread, SCHED_IDLE, &sched_param { sched_priority: 0 }) };
    Errno::result(status).map(drop).context("cannot lower the priority of the guest's CPU")
}
