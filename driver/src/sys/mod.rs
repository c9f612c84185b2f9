//! The one place that calls into libc. Every error keeps its errno.

pub(crate) mod process;

use std::io;

/// Turns a system call's -1 into its errno.
fn check<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
