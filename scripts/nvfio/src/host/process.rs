//! Children that do not outlive the command.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid};

/// Has the kernel send `signal` to the child when the thread that starts it ends, even by SIGKILL.
pub(crate) fn signal_when_orphaned(command: &mut Command, signal: Signal) {
    let parent = getpid();
    let arm = move || {
        set_pdeathsig(signal)?;
        // The parent may have died before the signal was armed.
        if getppid() == parent { Ok(()) } else { Err(io::Error::from(Errno::ESRCH)) }
    };
    // SAFETY: `arm` makes two async-signal-safe system calls and allocates nothing.
    unsafe { command.pre_exec(arm) };
}
