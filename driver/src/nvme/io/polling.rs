//! The time that a queue spends polling for completions that have not come.

use std::time::Duration;

use super::PollingTime;
use crate::sys::clock::Moment;

pub(super) struct PollingClock {
    total: Duration,
    /// The start of the first wait, and the end of the last.
    period: Option<(Moment, Moment)>,
}

impl PollingClock {
    pub(super) fn new() -> Self {
        // The clock's first reading takes milliseconds.
        Moment::now();
        Self { total: Duration::ZERO, period: None }
    }

    /// Counts a wait that ends now.
    #[inline]
    pub(super) fn add_wait_since(&mut self, start: Moment) {
        let end = Moment::now();
        self.total += end - start;
        self.period.get_or_insert((start, end)).1 = end;
    }

    pub(super) fn finish(self) -> PollingTime {
        let period = self.period.map_or(Duration::ZERO, |(first, last)| last - first);
        PollingTime { total: self.total, period }
    }
}
