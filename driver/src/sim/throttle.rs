//! The simulated drive's highest rate.

use std::time::{Duration, Instant};

/// A drive that had to wait for the CPU makes up for this much of that time.
const CREDIT: Duration = Duration::from_millis(1);

pub(super) struct Throttle {
    interval: Duration,
    /// When the last command was to end.
    due: Instant,
}

impl Throttle {
    /// `None` for 0, which is no limit.
    pub(super) fn new(iops: usize) -> Option<Self> {
        let interval = Duration::from_nanos(1_000_000_000u64.checked_div(iops as u64)?);
        Some(Self { interval, due: Instant::now() })
    }

    /// Waits until a command that was held up by `delay` may end.
    pub(super) fn wait(&mut self, delay: Duration) {
        let due = self.next_due(Instant::now(), delay);
        while Instant::now() < due {}
    }

    fn next_due(&mut self, now: Instant, delay: Duration) -> Instant {
        let earliest = now.checked_sub(CREDIT).unwrap_or(now);
        self.due = (self.due + self.interval + delay).max(earliest);
        self.due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_end_an_interval_and_their_delay_apart_and_idle_time_is_not_saved_up() {
        let mut throttle = Throttle::new(1000).unwrap();
        let (start, ms) = (throttle.due, Duration::from_millis(1));
        assert_eq!(throttle.next_due(start, Duration::ZERO), start + ms);
        assert_eq!(throttle.next_due(start + ms, 3 * ms), start + 5 * ms);
        assert_eq!(throttle.next_due(start + 100 * ms, Duration::ZERO), start + 99 * ms);
        assert!(Throttle::new(0).is_none());
    }
}
