//! Ending well: hearing of an interruption, and children that do not outlive the command.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, getpid, getppid};
use nvfio_util::wait_until;
use procfs::process::Process;

/// The shell's status for a command ended by Ctrl-C.
pub const INTERRUPTED: u8 = 130;

const ENDINGS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];

/// Whether whoever started the command wants `signal` ignored, as `nohup` does SIGHUP.
fn is_ignored(signal: Signal) -> bool {
    let status = Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign >> (signal as u32 - 1) & 1 != 0)
}

/// A signal that reaches a child of [`signal_when_orphaned`], and lets fio and QEMU end in order.
pub fn stop_signal() -> Signal {
    let mut orderly = [Signal::SIGTERM, Signal::SIGINT].into_iter();
    orderly.find(|&signal| !is_ignored(signal)).unwrap_or(Signal::SIGKILL)
}

/// Asks `child` to end in order, and kills it if it has not within `grace`.
pub fn end_child(child: &mut Child, grace: Duration) {
    // Once it has been waited for, its ID may be another process's.
    if let Ok(None) = child.try_wait() {
        let _ = kill(Pid::from_raw(child.id().cast_signed()), stop_signal());
    }
    wait_until(grace, || !matches!(child.try_wait(), Ok(None)));
    let _ = child.kill();
    let _ = child.wait();
}

/// Turns the signals that would end the command into a flag, so that it can put things back.
pub struct Interrupt(Arc<AtomicBool>);

/// One for the process, so that a part which starts listening late still hears.
static HAS_HAPPENED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let flag = Arc::clone(&HAS_HAPPENED);
        for signal in ENDINGS.into_iter().filter(|&signal| !is_ignored(signal)) {
            signal_hook::flag::register(signal as i32, Arc::clone(&flag))?;
        }
        Ok(Self(flag))
    }

    /// Acts as such a signal does.
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn happened(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Has the kernel send `signal` to the child when the thread that starts it ends, even by SIGKILL.
/// The signals that this command ignores are blocked, since fio and QEMU would catch them.
pub fn signal_when_orphaned(command: &mut Command, signal: Signal) {
    let parent = getpid();
    let ignored: SigSet = ENDINGS.into_iter().filter(|&signal| is_ignored(signal)).collect();
    let arm = move || {
        ignored.thread_block()?;
        set_pdeathsig(signal)?;
        // The parent may have died before the signal was armed.
        if getppid() == parent { Ok(()) } else { Err(io::Error::from(Errno::ESRCH)) }
    };
    // SAFETY: `arm` makes three async-signal-safe system calls and allocates nothing.
    unsafe { command.pre_exec(arm) };
}
