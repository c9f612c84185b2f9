//! A controller's I/O queue pairs and interrupt vectors: sharing them out, and creating them.

use std::sync::Arc;
use std::time::Duration;

use nvfio_util::lock;

use super::Controller;
use super::serial::{SerialQueue, SerialReply};
use crate::dma::Iova;
use crate::nvme::{Error, Failure};
use crate::spec::Status;
use crate::spec::command::Command;
use crate::sys::event::EventFd;

/// Longer than a zone's reset takes, which a job may be timing.
const SERVICE_SPIN_TIME: Duration = Duration::from_millis(100);
const SERVICE_ENTRIES: u16 = 2;

/// An MSI-X vector that signals an event until it is dropped.
pub(in crate::nvme) struct Vector {
    pub(in crate::nvme) number: u16,
    controller: Controller,
}

impl Drop for Vector {
    fn drop(&mut self) {
        let state = &self.controller.state;
        // It fails only if the device is gone.
        let _ = state.registers.transport().route_vector(self.number, None);
        lock(&state.free_vectors).get_or_insert_default().push(self.number);
    }
}

impl Controller {
    /// How many of its queues can have [`interrupts`](crate::QueueOptions::interrupts) at once.
    pub fn interrupt_vectors(&self) -> usize {
        self.last_vector().into()
    }

    /// Vector 0 is the admin queue's.
    fn last_vector(&self) -> u16 {
        self.state.registers.transport().vectors().saturating_sub(1).min(self.info.queue_pairs)
    }

    pub(in crate::nvme) fn take_vector(&self, event: &Arc<EventFd>) -> Result<Vector, Error> {
        let (drive, last) = (self.drive(), self.last_vector());
        let transport = self.state.registers.transport();
        let explain = |cause| Error::Interrupts { drive, cause };
        let mut free = lock(&self.state.free_vectors);
        if free.is_none() && last > 0 {
            transport.enable_vectors(last + 1).map_err(explain)?;
            *free = Some((1..=last).rev().collect());
        }
        let (available, number) = (last.into(), free.as_mut().and_then(Vec::pop));
        drop(free);
        let number = number.ok_or(Error::Vectors { drive, available, needed: available + 1 })?;
        let vector = Vector { number, controller: self.clone() };
        transport.route_vector(number, Some(event)).map_err(explain)?;
        Ok(vector)
    }

    pub(super) fn has_io_queues(&self) -> bool {
        let service = lock(&self.state.service);
        lock(&self.state.free_queues).len() + usize::from(service.is_some()) < self.queue_pairs()
    }

    /// If none is free, the service queue gives its own up.
    pub(in crate::nvme) fn take_queue_number(&self) -> Result<u16, Error> {
        self.free_queue_number().or_else(|shortage| {
            let mut service = lock(&self.state.service);
            let (number, _rings) = service.take().ok_or(shortage)?;
            self.delete_pair(number);
            Ok(number)
        })
    }

    fn free_queue_number(&self) -> Result<u16, Error> {
        let (drive, available) = (self.drive(), self.queue_pairs());
        let shortage = Error::QueuePairs { drive, available, needed: available + 1 };
        lock(&self.state.free_queues).pop().ok_or(shortage)
    }

    pub(in crate::nvme) fn return_queue_number(&self, number: u16) {
        lock(&self.state.free_queues).push(number);
    }

    /// After an error, the controller has neither ring.
    pub(in crate::nvme) fn create_pair(
        &self,
        number: u16,
        entries: u16,
        [submissions, completions]: [Iova; 2],
        vector: Option<u16>,
    ) -> Result<(), Error> {
        let create = Command::create_completion_queue(number, entries, completions.0, vector);
        self.state.command("create a completion queue", create)?;
        let create = Command::create_submission_queue(number, entries, submissions.0);
        let created = self.state.command("create a submission queue", create);
        created.map(drop).inspect_err(|_| self.delete(Command::delete_completion_queue(number)))
    }

    /// The controller has let go of the rings, and of every command's buffer, when this returns.
    pub(in crate::nvme) fn delete_pair(&self, number: u16) {
        self.delete(Command::delete_submission_queue(number));
        self.delete(Command::delete_completion_queue(number));
    }

    fn delete(&self, command: Command) {
        let action = "delete a queue";
        if self.state.command(action, command).is_err() {
            self.state.fail(Failure::Stuck { action, waited: self.state.timeout });
        }
    }

    /// Takes a step on the *service queue*, a queue pair that is created when it is first needed.
    pub(super) fn with_service_queue<T>(
        &self,
        step: impl FnOnce(&mut SerialQueue) -> SerialReply<T>,
    ) -> Result<Result<T, Status>, Error> {
        let mut service = lock(&self.state.service);
        let (_, queue) = match &mut *service {
            Some(service) => service,
            none => {
                let number = self.free_queue_number()?;
                let queue = self.create_service_queue(number);
                none.insert((number, queue.inspect_err(|_| self.return_queue_number(number))?))
            }
        };
        self.state.attempt(|| step(queue))
    }

    fn create_service_queue(&self, number: u16) -> Result<SerialQueue, Error> {
        let doorbell = |side| self.doorbell(number, side);
        let mut queue = SerialQueue::new(&self.state.space, SERVICE_ENTRIES, doorbell)?;
        queue.spin_time = SERVICE_SPIN_TIME;
        queue.retry_delays = Some(self.info.data.retry_delays);
        self.create_pair(number, SERVICE_ENTRIES, queue.rings(), None)?;
        Ok(queue)
    }
}
