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
    /// No retry is due before this.
    next_retry: Option<Instant>,
}

/// A command's deadline counts from when it was first seen, however often it is sent.
#[derive(Clone, Copy)]
struct Watch {
    since: Instant,
    retries: u32,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Sent,
    AbortedAt(Instant),
    RetryAt(Instant),
}

impl Watchdog {
    pub(super) fn new(slots: usize, timeout: Duration) -> Self {
        let now = Instant::now();
        Self {
            timeout,
            last_round: now,
            watches: vec![Watch::new(now); slots].into(),
            next_retry: None,
        }
    }

    fn round(&self) -> Duration {
        LONGEST_ROUND.min(self.timeout / 4)
    }

    /// How long the queue may go without a look.
    pub(super) fn longest_sleep(&self) -> Duration {
        let until_retry = self.next_retry.map(|due| due.saturating_duration_since(Instant::now()));
        self.round().min(until_retry.unwrap_or(Duration::MAX))
    }

    /// Notes that a command which has failed is to be sent again, after the `delay` for its number
    /// of retries. False if there is none, or if that would be too late.
    pub(super) fn postpone(
        &mut self,
        index: usize,
        slot: &mut Slot,
        delay: impl FnOnce(u32) -> Option<Duration>,
    ) -> bool {
        let (watch, now) = (&mut self.watches[index], Instant::now());
        watch.begin(slot, now);
        let due = delay(watch.retries).map(|delay| now + delay);
        let is_in_time = |due: &Instant| *due - watch.since < self.timeout;
        let Some(due) = due.filter(|due| watch.stage == Stage::Sent && is_in_time(due)) else {
            return false;
        };
        (watch.stage, watch.retries) = (Stage::RetryAt(due), watch.retries + 1);
        self.next_retry = self.next_retry.into_iter().chain([due]).min();
        true
    }

    /// The slots whose commands must be sent again now.
    pub(super) fn take_due(&mut self, slots: &[Slot]) -> Vec<usize> {
        let mut due = Vec::new();
        let Some(now) = self.next_retry.map(|_| Instant::now()) else { return due };
        if self.next_retry.take_if(|next| *next <= now).is_none() {
            return due;
        }
        for (index, (slot, watch)) in slots.iter().zip(&mut self.watches).enumerate() {
            match watch.stage {
                _ if !slot.is_in_flight() || !slot.occupancy.is_watched => {}
                Stage::RetryAt(time) if time <= now => {
                    watch.stage = Stage::Sent;
                    due.push(index);
                }
                Stage::RetryAt(time) => {
                    self.next_retry = self.next_retry.into_iter().chain([time]).min()
                }
                Stage::Sent | Stage::AbortedAt(_) => {}
            }
        }
        due
    }

    /// Aborts what is overdue, and gives a controller up if that does not help. Also tells each
    /// pair whether anyone else has.
    pub(super) fn watch(&mut self, slots: &mut [Slot], pairs: &mut [QueuePair]) {
        let now = Instant::now();
        let is_due = now - self.last_round >= self.round();
        if is_due {
            self.last_round = now;
        }
        for pair in pairs {
            if is_due
                && pair.controller.failure().is_none()
                && let Err(failure) = self.make_round(slots, pair, now)
            {
                pair.controller.state.fail(failure);
            }
            pair.failure = pair.controller.failure();
        }
    }

    fn make_round(
        &mut self,
        slots: &mut [Slot],
        pair: &mut QueuePair,
        now: Instant,
    ) -> Result<(), Failure> {
        let mut has_looked = false;
        let watched = slots.iter_mut().zip(&mut self.watches);
        let number = pair.occupancy.pair;
        for (slot, watch) in watched.filter(|(slot, _)| slot.is_on(number)) {
            if watch.begin(slot, now) {
                continue;
            }
            // Only a command that is slow costs a register read.
            if !std::mem::replace(&mut has_looked, true) {
                // It cannot be the drive's fault that a command was never committed.
                pair.submissions.commit();
                pair.controller.state.registers.failure().map_or(Ok(()), Err)?;
            }
            watch.chase(pair, slot.cid, now, self.timeout)?;
        }
        Ok(())
    }
}

impl Watch {
    fn new(now: Instant) -> Self {
        Self { since: now, retries: 0, stage: Stage::Sent }
    }

    /// Starts on the slot's command, unless it has already. True if it did.
    fn begin(&mut self, slot: &mut Slot, now: Instant) -> bool {
        let is_new = !std::mem::replace(&mut slot.occupancy.is_watched, true);
        if is_new {
            *self = Self::new(now);
        }
        is_new
    }

    fn chase(
        &mut self,
        pair: &QueuePair,
        id: u16,
        now: Instant,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let is_overdue = match self.stage {
            Stage::Sent => now - self.since >= timeout,
            Stage::AbortedAt(time) => now - time >= timeout.min(LONGEST_ABORT),
            Stage::RetryAt(_) => false,
        };
        // Nor is it the drive's fault that nobody has collected a completion.
        if !is_overdue || pair.completions.waiting().any(|entry| entry.id() == id) {
            return Ok(());
        }
        if self.stage != Stage::Sent {
            return Err(Failure::Timeout(timeout));
        }
        // If it is refused or ignored, the reset follows.
        let _ = pair.controller.state.command("abort a command", Command::abort(pair.number, id));
        self.stage = Stage::AbortedAt(Instant::now());
        Ok(())
    }
}
