//! The monotonic clock, for what reads it at every I/O.

use std::num::NonZeroU64;
use std::ops::Sub;
use std::time::Duration;

/// An `Instant` in one word of nanoseconds: it fits an atomic, and subtracts without a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub(crate) NonZeroU64);

impl Moment {
    /// The present one.
    #[inline]
    pub fn now() -> Self {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid to write. With this clock and pointer the call cannot fail.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
        // Never 0, at the price of a nanosecond, so that 0 can stand for none.
        Self(NonZeroU64::MIN | (time.tv_sec * 1_000_000_000 + time.tv_nsec).cast_unsigned())
    }

    #[inline]
    pub(crate) fn elapsed(self) -> Duration {
        Self::now() - self
    }

    #[inline]
    pub(crate) fn nanos_since(self, earlier: Self) -> u64 {
        self.0.get().saturating_sub(earlier.0.get())
    }
}

impl Sub for Moment {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }
}
