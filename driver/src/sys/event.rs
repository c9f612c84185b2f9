//! An eventfd, through which interrupts reach a thread.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::time::Duration;

use super::check;

/// A count of signals that a thread can sleep on.
pub(crate) struct EventFd(File);

impl EventFd {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and returns a descriptor that nobody else has.
        unsafe {
            let descriptor = check(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?;
            Ok(Self(File::from_raw_fd(descriptor)))
        }
    }

    pub(crate) fn signal(&self) {
        // It fails only if the count is at its highest, which wakes a sleeper too.
        let _ = (&self.0).write(&1u64.to_ne_bytes());
    }

    /// Takes the signals so far, after sleeping about `limit` at most for the first. It may wake
    /// early with none.
    pub(crate) fn take(&self, limit: Duration) -> u64 {
        let mut wanted = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let milliseconds = limit.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX);
        // SAFETY: it is given one structure, as it is told.
        unsafe { libc::poll(&raw mut wanted, 1, milliseconds) };
        let mut count = [0; 8];
        (&self.0).read(&mut count).map_or(0, |_| u64::from_ne_bytes(count))
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
