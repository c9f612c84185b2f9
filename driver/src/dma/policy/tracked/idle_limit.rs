//! How long an idle page stays pinned: twice the longest gap after which pages have lately come back.

use std::time::Duration;

/// No gap raises the limit beyond this.
const LONGEST: Duration = Duration::from_secs(60);
const SCANS_PER_LIMIT: u32 = 8;

pub(super) struct IdleLimit {
    least: Duration,
    longest_gap: Duration,
    /// When a gap of at least half of that was last seen.
    confirmed: Duration,
}

impl IdleLimit {
    pub(super) fn new(least: Duration) -> Self {
        Self { least, longest_gap: Duration::ZERO, confirmed: Duration::ZERO }
    }

    pub(super) fn get(&self) -> Duration {
        (2 * self.longest_gap).min(LONGEST).max(self.least)
    }

    pub(super) fn scan_interval(&self) -> Duration {
        (self.get() / SCANS_PER_LIMIT).max(self.least)
    }

    /// Hears of memory that was used again after `gap`.
    pub(super) fn note_gap(&mut self, gap: Duration, now: Duration) {
        if gap <= LONGEST && 2 * gap >= self.longest_gap {
            (self.longest_gap, self.confirmed) = (gap.max(self.longest_gap), now);
        }
    }

    /// Halves the limit if gaps have become shorter.
    pub(super) fn decay(&mut self, now: Duration) {
        if now.saturating_sub(self.confirmed) > 4 * self.longest_gap {
            (self.longest_gap, self.confirmed) = (self.longest_gap / 2, now);
        }
    }
}
