//! The ways to wait off the I/O path, so that no wait is without a deadline.

use std::time::{Duration, Instant};
use std::{hint, thread};

/// Empty polls before a thread offers its CPU, in case the other side is waiting for just that.
const SPINS_BEFORE_YIELD: u32 = 1 << 12;
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// Calls `poll` until it gives a value, or `limit` has passed.
pub fn wait_for<T>(limit: Duration, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        // Read first: a thread that was not scheduled for a while still gets a last look.
        let is_last = start.elapsed() >= limit;
        let value = poll();
        if value.is_some() || is_last {
            return value;
        }
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Polls `condition` until it holds or `limit` has passed. The caller then looks for itself.
pub fn wait_until(limit: Duration, mut condition: impl FnMut() -> bool) {
    wait_for(limit, || condition().then_some(()));
}

/// Between two polls of a thread that does not sleep. `spins` is for this to count in.
pub fn relax(spins: &mut u32) {
    *spins = (*spins + 1) % SPINS_BEFORE_YIELD;
    if *spins == 0 { thread::yield_now() } else { hint::spin_loop() }
}

/// Like [`wait_for`], without sleeping, and without a look at the clock if the value comes soon.
pub fn spin_for<T>(limit: Duration, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    let (mut spins, mut start) = (0, None);
    loop {
        if let Some(value) = poll() {
            return Some(value);
        }
        relax(&mut spins);
        if spins == 0 && start.get_or_insert_with(Instant::now).elapsed() >= limit {
            return poll();
        }
    }
}
