//! The simulated controller as the driver sees it, and when it does its work.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use nvfio_util::lock;

use super::state::State;
use crate::spec::registers::{self, Configuration, ControllerStatus};
use crate::sys::event::EventFd;
use crate::sys::mmio::Register;
use crate::transport::{COMMAND_RESERVED, Transport};

/// Before each command of a late controller.
const DELAY: Duration = Duration::from_micros(20);

pub(super) struct SimulatedDevice {
    state: Arc<Mutex<State>>,
    /// The thread of a late controller, which ends once it has the state to itself.
    worker: Option<Thread>,
}

impl SimulatedDevice {
    pub(super) fn new(state: State) -> Self {
        let (is_late, state) = (state.options.is_late, Arc::new(Mutex::new(state)));
        let shared = Arc::downgrade(&state);
        let work = move || {
            let mut random = fastrand::Rng::with_seed(1);
            let mut step = |state: Arc<Mutex<State>>| lock(&state).run_one(&mut random);
            while let Some(was_busy) = shared.upgrade().map(&mut step) {
                if !was_busy {
                    thread::park_timeout(Duration::from_secs(1));
                }
                thread::sleep(DELAY);
            }
        };
        Self { state, worker: is_late.then(|| thread::spawn(work).thread().clone()) }
    }
}

impl State {
    /// Takes the doorbell write, and returns its queue.
    fn ring(&mut self, offset: usize, index: u32) -> Option<u16> {
        // Like the drives that a doorbell harms while they are reset.
        if !self.status.ready() {
            self.status.set_fatal(true);
        }
        let doorbell = offset >> (2 + self.options.doorbell_stride);
        let number = u16::try_from(doorbell / 2).ok()?;
        let queue = self.queues.get_mut(&number)?;
        *(if doorbell % 2 == 1 {
            &mut queue.completion_head
        } else {
            &mut queue.submission_tail
        }) = index;
        queue.post_backlog(&self.iommu);
        Some(number)
    }

    fn fetch_io(&mut self) {
        for (&number, queue) in self.queues.range_mut(1..) {
            while let Some(command) = queue.fetch(&self.iommu) {
                self.io_commands += 1;
                self.pending.push((number, command, self.io_commands));
            }
        }
    }

    /// Runs any one of the I/O commands that wait. False if there is none.
    fn run_one(&mut self, random: &mut fastrand::Rng) -> bool {
        self.fetch_io();
        let Some(index) = random.choice(0..self.pending.len()) else { return false };
        let (queue, command, number) = self.pending.swap_remove(index);
        self.run_io(queue, &command, number, Instant::now());
        self.advance(queue, self.timing.finish_if_synchronous(Instant::now()));
        true
    }

    fn advance(&mut self, queue: u16, now: Instant) -> Option<Instant> {
        self.queues.get_mut(&queue)?.advance(now, &self.iommu)
    }

    /// Runs every command that waits, the admin queue's last.
    fn run_all(&mut self, now: Instant) {
        self.fetch_io();
        let mut pending = std::mem::take(&mut self.pending);
        for (queue, command, number) in pending.drain(..) {
            self.run_io(queue, &command, number, now);
        }
        self.pending = pending;
        let now = self.timing.finish_if_synchronous(now);
        self.queues.values_mut().for_each(|queue| _ = queue.advance(now, &self.iommu));
        while !self.status.fatal()
            && let Some(command) =
                self.queues.get_mut(&0).and_then(|admin| admin.fetch(&self.iommu))
        {
            self.run_admin(&command);
            self.post_backlog(0);
        }
    }
}

impl Transport for SimulatedDevice {
    fn read(&self, offset: usize) -> u32 {
        let mut state = lock(&self.state);
        // The driver looks when a command is slow. A thread that was not scheduled is no fault.
        state.run_all(Instant::now());
        match offset {
            _ if state.is_silent() => u32::MAX,
            registers::STATUS => state.status.into_bits(),
            _ => state.register(offset),
        }
    }

    fn write(&self, offset: usize, value: u32) {
        let (now, mut state) = (Instant::now(), lock(&self.state));
        if state.is_silent() {
            return;
        }
        let Some(doorbell) = offset.checked_sub(registers::DOORBELLS) else {
            state.written.insert(offset, value);
            if offset == registers::CONFIGURATION {
                state.configure(Configuration::from_bits(value));
            }
            return;
        };
        match (state.has_doorbells.then(|| state.ring(doorbell, value)).flatten(), &self.worker) {
            (None, _) => {}
            (Some(1..), Some(worker)) => worker.unpark(),
            (Some(_), _) => state.run_all(now),
        }
    }

    fn advance(&self, queue: u16, now: Instant) -> Option<Instant> {
        lock(&self.state).advance(queue, now)
    }

    fn size(&self) -> usize {
        4 * registers::DOORBELLS
    }

    fn doorbell(&self, _: usize) -> Option<Register> {
        None
    }

    fn revoke_doorbells(&self) {
        lock(&self.state).has_doorbells = false;
    }

    fn command(&self) -> io::Result<u16> {
        let state = lock(&self.state);
        Ok(if state.is_silent() { u16::MAX } else { state.command })
    }

    /// Only the reset stops its DMA, so that the tests show whether the driver waits for that.
    fn set_command(&self, command: u16) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.command = command;
        if command & COMMAND_RESERVED != 0 {
            // Like a drive that such a write leaves unusable.
            state.status = ControllerStatus::from_bits(u32::MAX);
        }
        Ok(())
    }

    fn reset_function(&self) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.is_stuck = false;
        state.configure(Configuration::new());
        Ok(())
    }

    fn vectors(&self) -> u16 {
        lock(&self.state).options.queue_pairs + 1
    }

    fn enable_vectors(&self, _: u16) -> io::Result<()> {
        Ok(())
    }

    fn route_vector(&self, vector: u16, event: Option<&Arc<EventFd>>) -> io::Result<()> {
        let vectors = &mut lock(&self.state).vectors;
        vectors.remove(&vector);
        vectors.extend(event.map(|event| (vector, Arc::clone(event))));
        Ok(())
    }
}
