//! The one way to wait off the I/O path, so that no wait is without a deadline.

use std::thread;
use std::time::{Duration, Instant};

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
