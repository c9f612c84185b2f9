//! Ending well: hearing of an interruption, and children that do not outlive the command.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// The shell's status for a command ended by Ctrl-C.
pub const INTERRUPTED: u8 = 130;

/// Turns the signals that would end the command into a flag, so that it can put things back.
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let flag = Arc::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&flag))?;
        }
        Ok(Self(flag))
    }

    pub fn happened(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Has the kernel send `signal` to the child when the thread that starts it ends, even by SIGKILL.
pub fn signal_when_orphaned(command: &mut Command, signal: Signal) {
    let parent = getpid();
    let arm = move || {
        set_pdeathsig(signal)?;
        // The parent may have died before the signal was armed.
        if getppid() == parent { Ok(()) } else { Err(io::Error::from(Errno::ESRCH)) }
    };
    // SAFETY: `arm` makes two async-signal-safe system calls and allocates nothing.
    unsafe { command.pre_exec(arm) };
}
