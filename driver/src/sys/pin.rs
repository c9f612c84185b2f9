//! A long-term pin without an IOMMU.
//!
//! `mlock` keeps pages resident but lets the kernel move them, hugepages included. Registering
//! them with an otherwise unused io_uring holds them in place.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;

use super::check;
use super::memory::Mmap;

const REGISTER_BUFFERS: libc::c_long = 0;
const UNREGISTER_BUFFERS: libc::c_long = 1;
const LARGEST_BUFFER: usize = 1 << 30;

#[derive(Debug)]
pub(crate) struct Pin {
    ring: OwnedFd,
}

impl Pin {
    pub(crate) fn new(mapping: &Mmap) -> io::Result<Self> {
        let mut parameters = [0u64; 15];
        // SAFETY: `parameters` is a zeroed `struct io_uring_params`, which is 120 bytes.
        let ring =
            check(unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, &raw mut parameters) })?;
        // SAFETY: the descriptor is new, and nobody else has it.
        let ring = unsafe { OwnedFd::from_raw_fd(ring.try_into().map_err(io::Error::other)?) };

        let buffer = |offset| libc::iovec {
            iov_base: mapping.start().as_ptr().wrapping_add(offset).cast(),
            iov_len: LARGEST_BUFFER.min(mapping.len() - offset),
        };
        let buffers: Vec<_> = (0..mapping.len()).step_by(LARGEST_BUFFER).map(buffer).collect();
        let pin = Self { ring };
        pin.register(REGISTER_BUFFERS, buffers.as_ptr(), buffers.len())?;
        Ok(pin)
    }

    fn register(
        &self,
        operation: i64,
        buffers: *const libc::iovec,
        count: usize,
    ) -> io::Result<()> {
        let ring = self.ring.as_raw_fd();
        // SAFETY: the kernel only reads the list, checks the pointers, and is given no I/O to do.
        check(unsafe {
            libc::syscall(libc::SYS_io_uring_register, ring, operation, buffers, count)
        })
        .map(drop)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        // Closing the ring would unpin too, but only some time later.
        let _ = self.register(UNREGISTER_BUFFERS, ptr::null(), 0);
    }
}
