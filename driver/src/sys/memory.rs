//! Mapped memory.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{self, NonNull};

use super::check;
use super::shm::SharedSegment;

const MPOL_BIND: libc::c_long = 2;

/// A range of this process's address space, unmapped on drop. It hands out pointers and never
/// references, since a device may change it at any time.
#[derive(Debug)]
pub struct Mmap {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mmap {}
// SAFETY: `&Mmap` gives access to the address only.
unsafe impl Sync for Mmap {}

impl Mmap {
    /// Ordinary pages, which transparent hugepages will leave alone.
    pub(crate) fn small_pages(len: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let mapping = Self::new(len, flags, -1, 0)?;
        mapping.advise_if_known(libc::MADV_NOHUGEPAGE)?;
        Ok(mapping)
    }

    /// Ordinary memory that asks for transparent hugepages, and starts on one of `page` bytes.
    pub(crate) fn transparent_pages(len: usize, page: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let mut mapping = Self::new(len + page, flags, -1, 0)?;
        // Dropping the bytes before the first whole page unmaps them.
        let head = Self { start: mapping.start, len: mapping.start.align_offset(page) };
        // SAFETY: that is less than `page`, and so within the mapping.
        (mapping.start, mapping.len) =
            (unsafe { head.start.add(head.len) }, mapping.len - head.len);
        mapping.advise_if_known(libc::MADV_HUGEPAGE)?;
        Ok(mapping)
    }

    /// Pages of `1 << shift` bytes from the kernel's hugepage pool.
    pub(crate) fn huge_pages(len: usize, shift: u32) -> io::Result<Self> {
        let size = shift.cast_signed() << libc::MAP_HUGE_SHIFT;
        Self::new(len, libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_HUGETLB | size, -1, 0)
    }

    /// A part of `file`, shared.
    pub fn file(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        Self::new(len, libc::MAP_SHARED, file.as_raw_fd(), offset.cast_signed())
    }

    /// All of a segment, which was created with `len` bytes.
    pub(crate) fn segment(segment: SharedSegment, len: usize) -> io::Result<Self> {
        // SAFETY: given no address, the kernel picks an unused one. munmap detaches it again.
        Self::own(unsafe { libc::shmat(segment.0, ptr::null(), 0) }, len)
    }

    fn new(len: usize, flags: i32, descriptor: i32, offset: i64) -> io::Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: without MAP_FIXED the kernel picks an unused address.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, descriptor, offset) };
        Self::own(start, len)
    }

    /// Takes what mmap or shmat has just returned.
    fn own(start: *mut libc::c_void, len: usize) -> io::Result<Self> {
        let start = NonNull::new(start).filter(|start| start.as_ptr() != libc::MAP_FAILED);
        let mapping = Self { start: start.ok_or_else(io::Error::last_os_error)?.cast(), len };
        // A child would keep the pages alive, or make them copy-on-write under the device.
        mapping.advise_if_known(libc::MADV_DONTFORK)?;
        Ok(mapping)
    }

    /// Its first byte.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Takes all future pages from one NUMA node.
    pub(crate) fn bind_to_node(&self, node: u32) -> io::Result<()> {
        let mut mask = vec![0u64; node as usize / 64 + 1];
        mask[node as usize / 64] = 1 << (node % 64);
        // The kernel reads one bit fewer than it is told.
        let bits = mask.len() * 64 + 1;
        // SAFETY: the range is ours, and `mask` holds all the bits that are read.
        let result = unsafe {
            libc::syscall(libc::SYS_mbind, self.start, self.len, MPOL_BIND, mask.as_ptr(), bits, 0)
        };
        match check(result) {
            // A kernel without NUMA has one node.
            Err(error) if error.raw_os_error() == Some(libc::ENOSYS) => Ok(()),
            result => result.map(drop),
        }
    }

    /// Faults pages in. Unlike touching them, this reports a shortage instead of raising SIGBUS.
    /// Before Linux 5.14 it does nothing, and pinning faults them in.
    pub(crate) fn populate(&self) -> io::Result<()> {
        self.advise_if_known(libc::MADV_POPULATE_WRITE)
    }

    /// Faults ordinary pages of `page` bytes in, every other one first. The kernel hands out adjacent
    /// frames in turn, if at all, so neighbours here are then none in physical memory.
    pub(crate) fn populate_scattered(&mut self, page: usize) {
        let offsets = [0, page].map(|first| (first..self.len).step_by(2 * page));
        for offset in offsets.into_iter().flatten() {
            // SAFETY: it lies within the mapping, of which nobody has a pointer yet.
            unsafe { self.start.add(offset).write_volatile(0) };
        }
    }

    fn advise_if_known(&self, advice: i32) -> io::Result<()> {
        // SAFETY: the range is ours, and no advice given here changes its contents.
        let result = unsafe { libc::madvise(self.start.as_ptr().cast(), self.len, advice) };
        match check(result) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            result => result.map(drop),
        }
    }
}

/// A file of `len` bytes in memory, on ordinary pages or on hugepages of `1 << shift` bytes.
pub(crate) fn memfd(len: usize, huge_shift: Option<u32>) -> io::Result<File> {
    let pages = huge_shift.map_or(0, |shift| libc::MFD_HUGETLB | shift << libc::MFD_HUGE_SHIFT);
    // SAFETY: the name is a C string, and the descriptor is new.
    let file = unsafe {
        File::from_raw_fd(check(libc::memfd_create(c"nvfio".as_ptr(), libc::MFD_CLOEXEC | pages))?)
    };
    file.set_len(len as u64).map(|()| file)
}

impl Drop for Mmap {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and whoever holds a pointer into it also holds us.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
