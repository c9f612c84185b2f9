//! Deadlines, kept off the I/O path.
//!
//! Submitting reads no clock: it only clears a flag. Now and then the watchdog sets that flag on
//! every command in flight and notes the time, so one that still has it is at least that old.

use std::time::{Duration, Instant};

use super::Failure;
use super::queue_pair::QueuePair;
use crate::spec::command::Command;

const LONGEST_ROUND: Duration = Duration::from_millis(100);
/// How long a command gets to end after its abort, before the controller is reset.
const LONGEST_ABORT: Duration = Duration::from_secs(1);

pub(super) struct Watchdog {
    pub(super) timeout: Duration,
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
}

impl QueuePair {
    /// Aborts what is overdue, and gives the controller up if that does not help. Also hears
    /// whether anyone else has.
    pub(super) fn watch(&mut self, now: Instant) {
        let is_due = now - self.watchdog.last_round >= LONGEST_ROUND.min(self.watchdog.timeout / 4);
        if is_due && !self.controller.core.is_halted() {
            self.watchdog.last_round = now;
            if let Err(failure) = self.make_round(now) {
                self.controller.core.fail(failure);
            }
        }
        self.failure = self.controller.core.failure();
    }

    fn make_round(&mut self, now: Instant) -> Result<(), Failure> {
        let mut has_looked = false;
        for index in 0..self.watchdog.watches.len() {
            let slot = &mut self.slots[index];
            if !slot.is_busy() {
                continue;
            }
            if !std::mem::replace(&mut slot.is_watched, true) {
                self.watchdog.watches[index] = Watch::Since(now);
                continue;
            }
            // Only a command that is slow costs a register read.
            if !std::mem::replace(&mut has_looked, true) {
                self.controller.core.registers.ailment().map_or(Ok(()), Err)?;
                // It cannot be the drive's fault that a command was never announced.
                self.commit();
            }
            self.chase(index, now)?;
        }
        Ok(())
    }

    fn chase(&mut self, index: usize, now: Instant) -> Result<(), Failure> {
        let (id, timeout) = (self.slots[index].id, self.watchdog.timeout);
        let is_overdue = match self.watchdog.watches[index] {
            Watch::Since(time) => now - time >= timeout,
            Watch::AbortedAt(time) => now - time >= timeout.min(LONGEST_ABORT),
        };
        // Nor is it the drive's fault that nobody has collected a completion.
        if !is_overdue || self.completions.waiting().any(|verdict| verdict.id() == id) {
            return Ok(());
        }
        if let Watch::AbortedAt(_) = self.watchdog.watches[index] {
            return Err(Failure::Timeout(timeout));
        }
        // If it is refused or ignored, the reset follows.
        let _ = self.controller.core.command("abort a command", Command::abort(self.number, id));
        self.watchdog.watches[index] = Watch::AbortedAt(Instant::now());
        Ok(())
    }
}
