//! The rate of the guest's clock.
//!
//! The guest's kernel would measure it against emulated timers, and on a busy host gets it wrong
//! many times over. Every figure from the guest rests on it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Accelerator;

const MEASURING_TIME: Duration = Duration::from_millis(20);
const SAMPLES: usize = 16;

/// The rate of the guest's time-stamp counter. KVM tells the guest by itself.
pub(crate) fn kilohertz(accelerator: Accelerator) -> Option<u128> {
    match accelerator {
        Accelerator::Kvm => None,
        Accelerator::Counting => Some(1_000_000),
        // QEMU passes the host's counter through.
        Accelerator::Emulation => {
            let (start, first) = sample()?;
            sleep(MEASURING_TIME);
            let (end, last) = sample()?;
            Some(u128::from(last.checked_sub(first)?) * 1_000_000 / (end - start).as_nanos())
        }
    }
}

/// The time and the counter at one moment: the least disturbed of several readings.
fn sample() -> Option<(Instant, u64)> {
    let read = |_| Some((Instant::now(), counter()?, Instant::now()));
    let best = (0..SAMPLES).filter_map(read).min_by_key(|&(before, _, after)| after - before);
    best.map(|(before, ticks, _)| (before, ticks))
}

#[cfg(target_arch = "x86_64")]
fn counter() -> Option<u64> {
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    Some(unsafe { std::arch::x86_64::_rdtsc() })
}

#[cfg(not(target_arch = "x86_64"))]
fn counter() -> Option<u64> {
    None
}
