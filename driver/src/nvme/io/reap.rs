//! Taking completions, waiting for them, and sending failed commands again.

use std::hint;

use super::pair::QueuePair;
use super::slots::{Slot, SlotState};
use super::{Completion, IoQueue};
use crate::dma::Access;
use crate::nvme::{Failure, IoError};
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
            queue.reap_general(waits)
        }
        let bare = self.reap_bare().map(|tag| Completion { tag, outcome: Ok(()) });
        bare.or_else(|| general(self, waits))
    }

    /// The first half of [`poll`](Self::poll) and [`wait`](Self::wait), for a caller that counts
    /// instructions: the tag of a bare I/O that succeeded, if one is next. It calls nothing. `None`
    /// says nothing, and `reap_general` must follow.
    #[inline(always)]
    pub fn reap_bare(&mut self) -> Option<usize> {
        let pair = self.pairs.current();
        pair.completions.pop_success(|cid| {
            let (tag, slot) = self.slots.find(cid).filter(|it| it.1.occupancy == pair.occupancy)?;
            slot.occupancy.state = SlotState::Ready;
            Some(tag)
        })
    }

    /// The second half, which ends any I/O: as `wait` does if it `waits`, and otherwise as `poll`.
    #[inline(always)]
    pub fn reap_general(&mut self, waits: bool) -> Option<Completion> {
        loop {
            let pair = self.pairs.current();
            let success = pair.completions.pop_success(|cid| {
                let (index, slot) = self.slots.find(cid)?;
                slot.is_on(pair.occupancy.pair).then_some(index)
            });
            let slot = match success {
                Some(slot) => slot,
                None => self.next_command(waits)?,
            };
            if self.slots[slot].state() == SlotState::Bare {
                self.slots[slot].occupancy.state = SlotState::Ready;
                return Some(Completion { tag: slot, outcome: Ok(()) });
            }
            if let Some(tag) = self.end_child(slot) {
                return Some(Completion { tag, outcome: self.end_request(tag) });
            }
        }
    }

    /// Sends the next child in its place, if there is one. Returns the tag if it was the last.
    #[inline(always)]
    fn end_child(&mut self, slot: usize) -> Option<usize> {
        let tag = usize::from(self.slots[slot].owner);
        self.slots[slot].occupancy.state = SlotState::Reserved;
        let request = &mut self.requests[tag];
        if request.unsent.count > 0 {
            self.send_next_child(tag, slot);
            return None;
        }
        request.children -= 1;
        (request.children == 0).then_some(tag)
    }

    #[inline(never)]
    fn send_next_child(&mut self, tag: usize, slot: usize) {
        self.routes[self.requests[tag].route].extra_commands += 1;
        self.send_child(tag, slot);
        self.commit_slot(slot);
    }

    #[inline(always)]
    fn end_request(&mut self, tag: usize) -> Result<(), IoError> {
        if self.order.is_listed(tag) {
            self.release_waiters(tag);
        }
        let (route, released) = (self.requests[tag].route, self.release_buffers(tag));
        if let Some(error) = self.requests[tag].error.take() {
            return Err(error);
        }
        released?;
        let route = &self.routes[route];
        if route.tuples.is_some() && route.access == Some(Access::DeviceWrites) {
            self.check_tuples(tag).map_err(IoError::Pi)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn release_waiters(&mut self, tag: usize) {
        self.order.remove(tag);
        while let Some(waiter) = self.order.next_released() {
            self.send_children(waiter);
            self.commit_slot(waiter);
        }
    }

    /// Hands the command in `slot` to its drive.
    #[inline(always)]
    fn commit_slot(&mut self, slot: usize) {
        self.pairs[usize::from(self.slots[slot].occupancy.pair)].submissions.commit();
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
                self.count_polls(1);
                return None;
            }
            self.spin()?;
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

    /// The request of the command in `slot` sends no more children, and keeps its first error.
    #[cold]
    fn fail(&mut self, slot: usize, error: IoError) {
        self.adopt(slot);
        let request = &mut self.requests[usize::from(self.slots[slot].owner)];
        request.error.get_or_insert(error);
        request.unsent.count = 0;
        request.later_ranges.clear();
    }

    /// True if the command in `slot`, which has failed as `entry` says, is to be sent again (§4.6.1).
    #[cold]
    fn plan_retry(&mut self, slot: usize, entry: StatusDword) -> bool {
        let pair = &self.pairs[usize::from(self.slots[slot].occupancy.pair)];
        let delays = pair.controller.info.data.retry_delays;
        let delay = |retries| delays.before_retry(entry, retries);
        let is_planned = self.watchdog.postpone(slot, &mut self.slots[slot], delay);
        if is_planned {
            self.adopt(slot);
            self.slots.renew(slot);
            self.send_due_retries();
        }
        is_planned
    }

    fn send_due_retries(&mut self) {
        for slot in self.watchdog.take_due(&self.slots) {
            self.routes[self.slots[slot].route].retries += 1;
            self.post(self.slots[slot].owner.into(), slot);
            self.commit_slot(slot);
        }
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
}

/// Spins until `is_over`, or until `polls` have run out.
#[inline(always)]
fn spin(polls: &mut u32, rest: fn(), is_over: impl Fn() -> bool) {
    while *polls > 0 && !is_over() {
        rest();
        *polls -= 1;
    }
}
