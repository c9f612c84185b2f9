//! Taking completions, waiting for them, and sending failed commands again.

use std::hint;
use std::time::{Duration, Instant};

use super::integrity::check_tuples;
use super::pair::QueuePair;
use super::slots::{Slot, SlotState};
use super::{Completion, IoQueue};
use crate::nvme::{Failure, IoError};
use crate::spec::command::StatusDword;
use crate::sys::clock::Moment;

/// Empty polls between two looks at the clock.
const POLLS_PER_WATCH: u32 = 1024;
/// What a batch of completions counts as, so that deadlines are kept when no poll comes up empty.
const POLLS_PER_BATCH: u32 = 64;
/// The longest wait for a simulated controller that counts as one poll.
const LONGEST_POLL: Duration = Duration::from_micros(100);

impl IoQueue {
    /// An I/O that has ended, if there is one. Deadlines are kept only while this or
    /// [`wait`](Self::wait) is being called.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Completion> {
        self.reap(false)
    }

    /// The next I/O to end, or `None` if none is in flight. It spins, or sleeps until an
    /// interrupt, and it ends: an I/O that misses its deadline fails.
    #[inline(always)]
    pub fn wait(&mut self) -> Option<Completion> {
        self.reap(true)
    }

    #[inline(always)]
    fn reap(&mut self, waits: bool) -> Option<Completion> {
        #[inline(never)]
        fn general(queue: &mut IoQueue, waits: bool) -> Option<Completion> {
            let (tag, outcome) = queue.reap_general(waits)?;
            Some(Completion { tag, outcome: outcome.map_err(|error| *error) })
        }
        let bare = self.reap_bare().map(|tag| Completion { tag, outcome: Ok(()) });
        bare.or_else(|| general(self, waits))
    }

    /// The first half of [`poll`](Self::poll) and [`wait`](Self::wait), for a caller that counts
    /// instructions: the tag of an I/O that succeeded and needs nothing done, if one is next. It calls nothing. `None`
    /// says nothing, and `reap_general` must follow.
    #[inline(always)]
    pub fn reap_bare(&mut self) -> Option<usize> {
        let pair = self.pairs.current();
        pair.completions.pop_success(|cid| {
            let (tag, slot) = self.slots.find(cid)?;
            let is_whole = slot.occupancy.is_like(&pair.occupancy);
            is_whole.then(|| slot.occupancy.state = SlotState::Free).map(|()| tag)
        })
    }

    /// The second half, which ends any I/O: as `wait` does if it `waits`, and otherwise as `poll`.
    /// It returns the tag and the outcome.
    #[inline(always)]
    pub fn reap_general(&mut self, waits: bool) -> Option<(usize, Result<(), Box<IoError>>)> {
        loop {
            let pair = self.pairs.current();
            let success = pair.completions.pop_success(|cid| {
                let (index, slot) = self.slots.find(cid)?;
                slot.is_on(pair.occupancy.pair).then_some(index)
            });
            let index = match success {
                Some(index) => index,
                None => self.next_command(waits)?,
            };
            let slot = self.slots.at(index);
            if slot.state() == SlotState::Whole {
                slot.occupancy.state = SlotState::Free;
                return Some((index, Ok(())));
            }
            slot.occupancy.state = SlotState::Reserved;
            let tag = self.slots.owner(index);
            let request = &mut self.requests[tag];
            if request.unsent.count > 0 {
                self.send_next_child(tag, index);
            } else if request.siblings > 0 {
                request.siblings -= 1;
            } else {
                return Some((tag, self.end_request(tag)));
            }
        }
    }

    /// In the place of one that has ended.
    #[inline(never)]
    fn send_next_child(&mut self, tag: usize, index: usize) {
        let (mut sender, slots) = self.sender(tag);
        let whole = slots.at(tag).prps;
        sender.route.extra_commands += 1;
        sender.send_child(index, slots.at(index), &whole);
        sender.ring.commit();
    }

    #[inline(always)]
    fn end_request(&mut self, tag: usize) -> Result<(), Box<IoError>> {
        let (request, slot) = (&mut self.requests[tag], self.slots.at(tag));
        if let Err(cause) = self.buffers.release(tag, slot, request.offset, &mut self.lists) {
            request.fail(IoError::Mapping(cause));
        }
        if std::mem::take(&mut request.needs_check) && request.error.is_none() {
            request.error =
                check_tuples(tag, request, &self.routes[request.route], &mut self.buffers).err();
        }
        let outcome = request.error.take().map_or(Ok(()), Err);
        if self.order.is_listed(tag) {
            self.send_released(tag);
        }
        outcome
    }

    /// Sends the requests that have waited for one which has ended.
    #[inline(never)]
    fn send_released(&mut self, ended: usize) {
        self.order.remove(ended);
        while let Some(tag) = self.order.next_released() {
            self.send_children(tag).commit();
        }
    }

    /// The slot of the next command to end on any pair. Unless it `waits`, it looks at each once.
    /// What went wrong with the command is noted in its request.
    #[inline(never)]
    fn next_command(&mut self, waits: bool) -> Option<usize> {
        loop {
            for _ in 0..self.pairs.len() {
                if self.pairs.current().has_news()
                    && let Some(slot) = self.next_on_current_pair()
                {
                    return Some(slot);
                }
                self.pairs.turn();
            }
            if !waits {
                if self.is_simulated {
                    self.advance_simulator(Instant::now());
                }
                self.count_polls(1);
                return None;
            }
            let began = self.polling.is_some().then(Moment::now);
            let is_busy = self.spin();
            if let Some((clock, began)) = self.polling.as_mut().zip(began) {
                clock.add_wait_since(began);
            }
            is_busy?;
        }
    }

    #[inline(always)]
    fn next_on_current_pair(&mut self) -> Option<usize> {
        let number = self.pairs.current().occupancy.pair;
        while let Some(entry) = self.pairs[usize::from(number)].completions.peek() {
            let Some(slot) = self.pop(number, entry) else { continue };
            if entry.is_success() {
                return Some(slot);
            }
            if !self.plan_retry(slot, entry) {
                self.fail(slot, self.diagnose(slot, entry.status()));
                return Some(slot);
            }
        }
        let failure = self.pairs[usize::from(number)].failure?;
        let slot = self.slots.iter().position(|slot| slot.is_on(number))?;
        self.fail(slot, IoError::Controller(failure));
        Some(slot)
    }

    /// Takes `entry`, the next of the pair with this number, and returns the slot of its command.
    #[inline(always)]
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

    #[cold]
    fn fail(&mut self, index: usize, error: IoError) {
        self.adopt(index);
        self.requests[self.slots.owner(index)].fail(error);
    }

    /// True if the command in `slot`, which has failed as `entry` says, is to be sent again (§4.6.1).
    #[cold]
    fn plan_retry(&mut self, slot: usize, entry: StatusDword) -> bool {
        let pair = &self.pairs[self.slots[slot].occupancy.pair()];
        let delays = pair.controller.info.data.retry_delays;
        let delay = |retries| delays.before_retry(entry, retries);
        let is_planned = self.watchdog.postpone(slot, &mut self.slots[slot], delay);
        if is_planned {
            self.adopt(slot);
            self.slots[slot].renew();
            self.send_due_retries();
        }
        is_planned
    }

    fn send_due_retries(&mut self) {
        for index in self.watchdog.take_due(&self.slots) {
            let tag = self.slots.owner(index);
            let (mut sender, slots) = self.sender(tag);
            sender.route.retries += 1;
            sender.repost(index, &slots[index], &slots[tag].prps);
            sender.ring.commit();
        }
    }

    /// Spins until a drive has news or the watchdog has looked. `None` if nothing is in flight.
    #[inline(never)]
    fn spin(&mut self) -> Option<()> {
        if self.is_simulated && self.await_simulator() {
            self.count_polls(1);
            return Some(());
        }
        if self.interrupts.is_some() {
            return self.sleep();
        }
        let mut polls = self.polls_until_watch;
        // As little as can be between the drive's write and our seeing it.
        match &*self.pairs {
            [pair] if !self.options.pauses => {
                spin(&mut polls, || pair.completions.peek().is_some())
            }
            pairs => spin(&mut polls, || {
                if self.options.pauses {
                    hint::spin_loop();
                }
                pairs.iter().any(QueuePair::has_news)
            }),
        }
        self.polls_until_watch = polls;
        self.count_polls(1);
        (polls > 1 || self.slots.iter().any(Slot::is_in_flight)).then_some(())
    }

    /// Has a simulated controller post what is due, and returns when its next command is.
    fn advance_simulator(&self, now: Instant) -> Option<Instant> {
        let advance = |pair: &QueuePair| {
            pair.controller.state.registers.transport().advance(pair.number, now)
        };
        self.pairs.iter().filter_map(advance).min()
    }

    /// Waits for a simulated command to end, or for a while. False if none is under way.
    #[cold]
    fn await_simulator(&self) -> bool {
        let now = Instant::now();
        let next = self.advance_simulator(now);
        if self.pairs.iter().any(|pair| pair.completions.peek().is_some()) {
            return true;
        }
        let Some(end) = next.map(|end| end.min(now + LONGEST_POLL)) else { return false };
        while Instant::now() < end {}
        self.advance_simulator(end);
        true
    }

    /// As `spin`, for a queue with interrupts. One that comes before the sleep ends it at once.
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
}

/// Spins until `is_over`, or until `polls` have run out.
#[inline(always)]
fn spin(polls: &mut u32, is_over: impl Fn() -> bool) {
    while *polls > 0 && !is_over() {
        *polls -= 1;
    }
}
