//! Whether and when a command that has failed is sent again (§4.6.1).

use std::time::Duration;

use super::Status;
use super::command::StatusDword;

const DELAY_UNIT: Duration = Duration::from_millis(100);
/// As in Linux.
const MOST_RETRIES: u32 = 5;

/// A controller's three command retry delay times (CRDT), in units of 100 ms.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct RetryDelays(pub(crate) [u16; 3]);

impl RetryDelays {
    /// How long to wait before the next attempt at a command that has failed as `entry` says, after
    /// so many `retries`. `None` if there is to be none. The caller keeps the command's deadline.
    pub(crate) fn before_retry(self, entry: StatusDword, retries: u32) -> Option<Duration> {
        let index = usize::from(entry.retry_delay()?).checked_sub(1);
        let delay = DELAY_UNIT * index.map_or(0, |index| self.0[index].into());
        match entry.status() {
            // It is asked again until the deadline, but not in a tight loop.
            Status::NAMESPACE_NOT_READY => Some(delay.max(DELAY_UNIT)),
            _ => (retries < MOST_RETRIES).then_some(delay),
        }
    }
}
