//! Taking completions, waiting for them, and keeping deadlines meanwhile.

use std::hint;

use super::buffers::BufferMemory;
use super::pair::QueuePair;
use super::pieces::CommandError;
use super::slots::{Slot, SlotState};
use super::{Completion, IoQueue, Statistics};
use crate::nvme::{Error, Failure, IoError};
use crate::spec::command::StatusDword;

/// Empty polls between two looks at the clock.
const POLLS_PER_WATCH: u32 = 1024;
/// What a batch of completions counts as, so that deadlines are kept when no poll comes up empty.
const POLLS_PER_BATCH: u32 = 64;

impl IoQueue {
    /// An I/O that has ended, if there is one. Deadlines are kept only while this or
    /// [`wait`](Self::wait) is being called.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Completion> {
        self.poll_plain().map(Completion::success).or_else(|| self.next::<false>())
    }

    /// The next I/O to end, or `None` if none is in flight. It spins, or sleeps until an
    /// interrupt, and it ends: an I/O that misses its deadline fails.
    #[inline(always)]
    pub fn wait(&mut self) -> Option<Completion> {
        self.poll_plain().map(Completion::success).or_else(|| self.next::<true>())
    }

    /// The part of [`poll`](Self::poll) that calls nothing: the tag of a plain I/O that succeeded,
    /// if one is next. `None` says nothing, and must be followed by `poll` or `wait`.
    #[inline(always)]
    pub fn poll_plain(&mut self) -> Option<usize> {
        self.pop_plain(SlotState::Whole)
    }

    /// The same for an I/O that was split. It takes pieces until one is the last of its I/O.
    #[inline(always)]
    pub fn poll_plain_split(&mut self) -> Option<usize> {
        if self.slots_per_tag == 1 {
            return None;
        }
        loop {
            let slot = self.pop_plain(SlotState::PlainPiece)?;
            if let Some(tag) = self.slots.end_piece(slot) {
                return Some(tag);
            }
        }
    }

    /// Takes the next completion if it is a success for a slot in `state`, and returns that slot.
    #[inline(always)]
    fn pop_plain(&mut self, state: SlotState) -> Option<usize> {
        let pair = self.pairs.current();
        pair.completions.pop_success(|id| {
            let (index, slot) = self.slots.find(id)?;
            let expected =
                if state == SlotState::Whole { pair.occupancy } else { pair.occupancy.with(state) };
            (slot.occupancy == expected)
                .then(|| {
                    if state == SlotState::Whole {
                        slot.free()
                    }
                })
                .map(|()| index)
        })
    }

    /// Ends commands until one ends an I/O. Without `WAITS`, it looks at each pair once.
    #[cold]
    #[inline(never)]
    fn next<const WAITS: bool>(&mut self) -> Option<Completion> {
        if let Some(tag) = self.poll_plain_split() {
            return Some(Completion::success(tag));
        }
        let mut empty_pairs = 0;
        loop {
            let pair = self.pairs.current();
            let success = pair.completions.pop_success(|id| {
                let (index, slot) = self.slots.find(id)?;
                slot.is_on(pair.occupancy.pair).then_some(index)
            });
            if let Some(slot) = success {
                if let Some(completion) = self.end_command(slot, None) {
                    return Some(completion);
                }
            } else if pair.has_news()
                && let Some(completion) = self.end_unusual()
            {
                return Some(completion);
            } else {
                self.pairs.turn();
                empty_pairs += 1;
                if empty_pairs == self.pairs.len() {
                    empty_pairs = 0;
                    if !WAITS {
                        self.count_polls(1);
                        return None;
                    }
                    self.spin()?;
                }
            }
        }
    }

    /// Ends the command in `slot`. Returns the completion of its I/O, if that is over.
    #[inline(always)]
    fn end_command(&mut self, slot: usize, error: Option<CommandError>) -> Option<Completion> {
        if self.slots[slot].state() == SlotState::General || error.is_some() && !self.is_plain {
            return self.end_general(slot, error);
        }
        let is_piece = matches!(self.slots[slot].state(), SlotState::Piece | SlotState::PlainPiece);
        let (tag, error) = if is_piece { self.end_piece(slot, error)? } else { (slot, error) };
        self.slots[tag].free();
        // The I/O fails too if a policy cannot let go of its buffer.
        if let BufferMemory::Streaming(buffers) = &mut self.buffers.memory
            && let Err(cause) = buffers.release(tag)
        {
            return Some(Completion {
                tag,
                outcome: Err(error.map_or(cause.into(), IoError::from)),
            });
        }
        Some(Completion { tag, outcome: error.map_or(Ok(()), |error| Err(error.into())) })
    }

    /// The current pair's other cases: an error, the end of a batch, or a controller that failed.
    #[cold]
    fn end_unusual(&mut self) -> Option<Completion> {
        let number = self.pairs.current().occupancy.pair;
        loop {
            let pair = &self.pairs[usize::from(number)];
            let (slot, error) = match pair.completions.peek() {
                Some(entry) => match self.pop(number, entry) {
                    Some(slot) if entry.is_success() => (slot, None),
                    Some(slot) if !self.plan_retry(slot, entry) => {
                        (slot, Some(CommandError::Status(entry.status())))
                    }
                    _ => continue,
                },
                None => {
                    let failure = CommandError::Controller(pair.failure?);
                    (self.slots.iter().position(|slot| slot.is_on(number))?, Some(failure))
                }
            };
            if let Some(completion) = self.end_command(slot, error) {
                return Some(completion);
            }
        }
    }

    /// Takes `entry`, the next of the pair with this number, and returns the slot of its command.
    fn pop(&mut self, number: u16, entry: StatusDword) -> Option<usize> {
        if self.pairs[usize::from(number)].completions.is_at_batch_end() {
            // First, while the watchdog can still see that this command has completed.
            self.count_polls(POLLS_PER_BATCH);
            self.pairs.turn();
        }
        let pair = &mut self.pairs[usize::from(number)];
        pair.completions.pop();
        let found = self.slots.find(entry.id()).filter(|(_, slot)| slot.is_on(number));
        if found.is_none() {
            // A controller that completes what it was not sent may also write where it should not.
            pair.failure = Some(pair.controller.state.fail(Failure::UnknownCompletion(entry.id())));
        }
        found.map(|(index, _)| index)
    }

    /// Spins until a drive has news or the watchdog has looked. `None` if nothing is in flight.
    #[inline(never)]
    fn spin(&mut self) -> Option<()> {
        if self.interrupts.is_some() {
            return self.sleep();
        }
        let mut polls = self.polls_until_watch;
        // As little as can be between the drive's write and our seeing it.
        match &*self.pairs {
            // At depth 1 a pause would only add to every I/O's latency.
            [pair] if self.options.depth == 1 => {
                spin(&mut polls, || {}, || pair.completions.peek().is_some());
            }
            [pair] => spin(&mut polls, hint::spin_loop, || pair.completions.peek().is_some()),
            pairs => spin(&mut polls, hint::spin_loop, || pairs.iter().any(QueuePair::has_news)),
        }
        self.polls_until_watch = polls;
        self.count_polls(1);
        (polls > 1 || self.slots.iter().any(Slot::is_in_flight)).then_some(())
    }

    /// The same for a queue with interrupts. One that comes before the sleep ends it at once.
    #[inline(never)]
    fn sleep(&mut self) -> Option<()> {
        self.slots.iter().find(|slot| slot.is_in_flight())?;
        self.pairs.iter_mut().for_each(|pair| pair.completions.acknowledge());
        let (event, count) = self.interrupts.as_mut()?;
        *count += event.take(self.watchdog.longest_sleep());
        if !self.pairs.iter().any(QueuePair::has_news) {
            self.watch();
        }
        Some(())
    }

    #[inline(always)]
    fn count_polls(&mut self, polls: u32) {
        self.polls_until_watch = self.polls_until_watch.saturating_sub(polls);
        if self.polls_until_watch == 0 {
            self.watch();
        }
    }

    #[cold]
    pub(super) fn watch(&mut self) {
        self.polls_until_watch = POLLS_PER_WATCH;
        self.watchdog.watch(&mut self.slots, &mut self.pairs);
        self.send_due_retries();
    }

    /// Waits for the I/O in flight, deletes the queue pairs, unmaps the buffer, and reports.
    pub fn close(mut self) -> Result<Statistics, Error> {
        self.commit();
        while self.wait().is_some() {}
        self.into_statistics()
    }
}

/// Spins until `is_over`, or until `polls` have run out.
#[inline(always)]
fn spin(polls: &mut u32, rest: fn(), is_over: impl Fn() -> bool) {
    while *polls > 0 && !is_over() {
        rest();
        *polls -= 1;
    }
}
