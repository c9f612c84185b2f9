//! A device's registers, mapped so that losing the device does not kill the process.
//!
//! When a device is removed, the kernel revokes its mappings and the next access raises SIGBUS.
//! The handler puts ordinary memory in their place that reads as all ones, as an absent PCI device
//! does, and the driver finds out in its usual way.

use std::fs::File;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::{io, mem};

use super::memory::Mmap;

/// Where a mapping lies. Atomics, since a signal handler may take no lock.
struct Watched {
    start: AtomicUsize,
    len: AtomicUsize,
}

static WATCHED: [Watched; 512] =
    [const { Watched { start: AtomicUsize::new(0), len: AtomicUsize::new(0) } }; 512];
static PREVIOUS_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

pub(crate) struct Mmio {
    mapping: Mmap,
    watched: &'static Watched,
}

impl Mmio {
    pub(crate) fn map(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        let mapping = Mmap::file(file, offset, len)?;
        PREVIOUS_HANDLER.get_or_init(install_handler);
        let start = mapping.start().addr().get();
        let take = |entry: &&Watched| {
            entry.start.compare_exchange(0, start, Ordering::SeqCst, Ordering::SeqCst).is_ok()
        };
        let watched = WATCHED.iter().find(take);
        let watched = watched.ok_or_else(|| io::Error::other("too many drives in one process"))?;
        watched.len.store(len, Ordering::SeqCst);
        Ok(Self { mapping, watched })
    }

    pub(crate) fn len(&self) -> usize {
        self.mapping.len()
    }

    /// The 32-bit register at `offset`, if there is one, checked once for all writes.
    pub(crate) fn register(self: &Arc<Self>, offset: usize) -> Option<Register> {
        Some(Register { address: self.address_of(offset)?, _mapping: Arc::clone(self) })
    }

    /// Puts ordinary memory in the registers' place. The kernel flushes every CPU's TLB before it
    /// returns, so no later store of any thread reaches the device through this mapping.
    pub(crate) fn revoke(&self) -> io::Result<()> {
        let is_replaced = replace_with_ones(self.mapping.start().addr().get(), self.len());
        if is_replaced { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    fn address_of(&self, offset: usize) -> Option<NonNull<u32>> {
        let exists = offset.is_multiple_of(4) && offset < self.mapping.len();
        // SAFETY: the offset is within the mapping.
        exists.then(|| unsafe { self.mapping.start().add(offset).cast() })
    }

    pub(crate) fn read(&self, offset: usize) -> u32 {
        // SAFETY: the register is mapped and aligned.
        self.address_of(offset).map_or(u32::MAX, |at| u32::from_le(unsafe { at.read_volatile() }))
    }

    pub(crate) fn write(&self, offset: usize, value: u32) {
        if let Some(register) = self.address_of(offset) {
            // SAFETY: the register is mapped and aligned.
            unsafe { register.write_volatile(value.to_le()) };
        }
    }
}

/// One register, which a single store writes.
pub(crate) struct Register {
    address: NonNull<u32>,
    _mapping: Arc<Mmio>,
}

// SAFETY: the address is within `_mapping`, which any thread may use.
unsafe impl Send for Register {}

impl Register {
    #[inline(always)]
    pub(crate) fn write(&self, value: u32) {
        // SAFETY: the register is aligned, and mapped for as long as `self`.
        unsafe { self.address.write_volatile(value.to_le()) };
    }
}

impl Drop for Mmio {
    fn drop(&mut self) {
        self.watched.len.store(0, Ordering::SeqCst);
        self.watched.start.store(0, Ordering::SeqCst);
    }
}

fn install_handler() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and the handler has SA_SIGINFO's signature.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        let mut previous: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &raw const action, &raw mut previous);
        previous
    }
}

extern "C" fn on_bus_error(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let address = unsafe { (*info).si_addr() }.addr();
    let ours = WATCHED
        .iter()
        .map(|entry| (entry.start.load(Ordering::SeqCst), entry.len.load(Ordering::SeqCst)))
        .find(|&(start, len)| address.wrapping_sub(start) < len);
    if ours.is_some_and(|(start, len)| replace_with_ones(start, len)) {
        return;
    }
    // Not ours: hand it to whoever had the signal before.
    // SAFETY: both calls are async-signal-safe, and the action came from the kernel.
    unsafe {
        match PREVIOUS_HANDLER.get() {
            Some(previous) => drop(libc::sigaction(signal, previous, ptr::null_mut())),
            None => drop(libc::signal(signal, libc::SIG_DFL)),
        }
        libc::raise(signal);
    }
}

fn replace_with_ones(start: usize, len: usize) -> bool {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the target is a live `Mmio`, which the calling thread is using. The new pages are
    // filled before they are moved there, so no other thread sees zeros.
    unsafe {
        let ones = libc::mmap(ptr::null_mut(), len, protection, flags, -1, 0);
        ones != libc::MAP_FAILED && {
            ones.write_bytes(0xff, len);
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            libc::mremap(ones, len, len, flags, start) != libc::MAP_FAILED
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_register_of_a_revoked_mapping_no_longer_reaches_the_device() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(8192).unwrap();
        let [device, doorbells] = [(); 2].map(|()| Arc::new(Mmio::map(&file, 0, 8192).unwrap()));
        let doorbell = doorbells.register(0x1008).unwrap();
        doorbell.write(1);
        doorbells.revoke().unwrap();
        doorbell.write(2);
        assert_eq!(device.read(0x1008), 1);
    }

    #[test]
    fn revoked_registers_read_as_all_ones() {
        // Pages beyond a file's end raise SIGBUS, as a removed device's do.
        let file = tempfile::tempfile().unwrap();
        file.set_len(8192).unwrap();
        let registers = Mmio::map(&file, 0, 8192).unwrap();
        registers.write(0x1c, 1);
        assert_eq!(registers.read(0x1c), 1);
        file.set_len(0).unwrap();
        registers.write(0x1008, 5);
        assert_eq!(registers.read(0x1c), u32::MAX);
    }
}
