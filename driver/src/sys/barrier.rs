//! Ordering between this CPU and a device.
//!
//! Rust's fences order CPUs among themselves. On aarch64 that is the inner shareable domain, and
//! devices sit in the outer one. x86-64 reorders nothing here but a load with an earlier store.

#[cfg(target_arch = "x86_64")]
macro_rules! barrier {
    (full) => {
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst)
    };
    ($one_way:ident) => {
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst)
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! barrier {
    (full) => {
        barrier!("dmb osh")
    };
    (stores) => {
        barrier!("dmb oshst")
    };
    (loads) => {
        barrier!("dmb oshld")
    };
    ($instruction:literal) => {
        // SAFETY: a barrier changes no register and no memory.
        unsafe { std::arch::asm!($instruction, options(nostack, preserves_flags)) }
    };
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("DMA barriers are written for x86-64 and aarch64 only");

/// Earlier stores reach the device before later stores.
#[inline(always)]
pub(crate) fn after_stores() {
    barrier!(stores);
}

/// Earlier loads are done before later loads and stores.
#[inline(always)]
pub(crate) fn after_loads() {
    barrier!(loads);
}

/// Earlier stores reach the device before later loads, too.
#[inline(always)]
pub(crate) fn full() {
    barrier!(full);
}
