//! A monotonic clock for what reads it at every I/O, where the system's would cost a third of that I/O.

use std::num::NonZeroU64;
use std::ops::Sub;
use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, thread};

const TICK_SHIFT: u32 = 32;
const CALIBRATION_TIME: Duration = Duration::from_millis(2);
/// A tick of the CPU's counter, in nanoseconds shifted left. It is 0 unless the kernel keeps its own
/// time by that counter, which it does only if all CPUs agree on it.
static TICK: LazyLock<u64> = LazyLock::new(|| {
    let source =
        fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    if !source.is_ok_and(|source| ["tsc", "arch_sys_counter"].contains(&source.trim())) {
        return 0;
    }
    // Of several readings of both clocks, the one that was interrupted least.
    let reading = || {
        let attempt = |_| [ticks(), system_nanos(), ticks()];
        let best =
            (0..16).map(attempt).min_by_key(|[before, _, after]| after.wrapping_sub(*before));
        best.map_or([0; 2], |[before, nanos, after]| [before.midpoint(after), nanos])
    };
    let start = reading();
    thread::sleep(CALIBRATION_TIME);
    let [ticks, nanos] = reading();
    let tick = (u128::from(nanos - start[1]) << TICK_SHIFT)
        .checked_div(ticks.wrapping_sub(start[0]).into());
    tick.and_then(|tick| tick.try_into().ok()).unwrap_or(0)
});

#[inline(always)]
fn ticks() -> u64 {
    // SAFETY: reading the counter changes nothing, and Linux allows it.
    #[cfg(target_arch = "x86_64")]
    return unsafe { std::arch::x86_64::_rdtsc() };
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        let ticks;
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack));
        ticks
    }
}

#[inline(never)]
fn system_nanos() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid to write. With this clock and pointer the call cannot fail.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    (time.tv_sec * 1_000_000_000 + time.tv_nsec).cast_unsigned()
}

/// An `Instant` in one word of nanoseconds: it fits an atomic, and subtracts without a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub(crate) NonZeroU64);

impl Moment {
    /// The present one.
    #[inline(always)]
    pub fn now() -> Self {
        let nanos = match *TICK {
            0 => system_nanos(),
            #[expect(clippy::cast_possible_truncation, reason = "that takes centuries")]
            tick => ((u128::from(ticks()) * u128::from(tick)) >> TICK_SHIFT) as u64,
        };
        // Never 0, at the price of a nanosecond, so that 0 can stand for none.
        Self(NonZeroU64::MIN | nanos)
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

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn it_keeps_the_systems_pace() {
        Moment::now();
        let (outer, began, inner) = (Instant::now(), Moment::now(), Instant::now());
        thread::sleep(Duration::from_millis(100));
        let (least, measured, most) = (inner.elapsed(), began.elapsed(), outer.elapsed());
        assert!((least.mul_f64(0.995)..most.mul_f64(1.005)).contains(&measured), "{measured:?}");
    }
}
