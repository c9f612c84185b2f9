//! Deadlines, kept off the I/O path.
//!
//! Submitting reads no clock: it only clears a flag. Now and then the watchdog sets that flag on
//! every command in flight and notes the time, so one that still has it is at least that old.

use std::time::{Duration, Instant};

use super::pair::QueuePair;
use super::slots::Slot;
use crate::nvme::Failure;
use crate::spec::command::Command;

const LONGEST_ROUND: Duration = Duration::from_millis(100);
/// How long a command gets to end after its abort, before the controller is reset.
const LONGEST_ABORT: Duration = Duration::from_secs(1);

pub(super) struct Watchdog {
    timeout: Duration,
    last_round: Instant,
    /// By slot, and meaningful while it is watched.
    watches: Box<[Watch]>,
}

#[derive(Clone, Copy)]
enum Watch {
    Since(Instant),
    AbortedAt(Instant),
}

impl Watchdog {
    pub(super) fn new(slots: usize, timeout: Duration) -> Self {
        let now = Instant::now();
        Self { timeout, last_round: now, watches: vec![Watch::Since(now); slots].into() }
    }

    /// Aborts what is overdue, and gives a controller up if that does not help. Also tells each
    /// pair whether anyone else has.
    pub(super) fn watch(&mut self, slots: &mut [Slot], pairs: &mut [QueuePair]) {
        let now = Instant::now();
        let is_due = now - self.last_round >= LONGEST_ROUND.min(self.timeout / 4);
        if is_due {
            self.last_round = now;
        }
        for (index, pair) in pairs.iter_mut().enumerate() {
            if is_due
                && pair.controller.failure().is_none()
                && let Err(failure) = self.make_round(slots, (index, pair), now)
            {
                pair.controller.state.fail(failure);
            }
            pair.failure = pair.controller.failure();
        }
    }

    fn make_round(
        &mut self,
        slots: &mut [Slot],
        (index, pair): (usize, &mut QueuePair),
        now: Instant,
    ) -> Result<(), Failure> {
        let mut has_looked = false;
        let watched = slots.iter_mut().zip(&mut self.watches);
        for (slot, watch) in watched.filter(|(slot, _)| slot.is_on(index)) {
            if !std::mem::replace(&mut slot.is_watched, true) {
                *watch = Watch::Since(now);
                continue;
            }
            // Only a command that is slow costs a register read.
            if !std::mem::replace(&mut has_looked, true) {
                // It cannot be the drive's fault that a command was never committed.
                pair.submissions.commit();
                pair.controller.state.registers.failure().map_or(Ok(()), Err)?;
            }
            watch.chase(pair, slot.id, now, self.timeout)?;
        }
        Ok(())
    }
}

impl Watch {
    fn chase(
        &mut self,
        pair: &QueuePair,
        id: u16,
        now: Instant,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let is_overdue = match *self {
            Self::Since(time) => now - time >= timeout,
            Self::AbortedAt(time) => now - time >= timeout.min(LONGEST_ABORT),
        };
        // Nor is it the drive's fault that nobody has collected a completion.
        if !is_overdue || pair.completions.waiting().any(|entry| entry.id() == id) {
            return Ok(());
        }
        if let Self::AbortedAt(_) = self {
            return Err(Failure::Timeout(timeout));
        }
        // If it is refused or ignored, the reset follows.
        let _ = pair.controller.state.command("abort a command", Command::abort(pair.number, id));
        *self = Self::AbortedAt(Instant::now());
        Ok(())
    }
}
