//! A running job: its I/O queue, and the buffer that each tag holds.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use nvfio_driver::{
    AnyPageSize, Completion, Drive, Failure, Io, IoError, IoQueue, Operation, Policy,
};
use nvfio_interface::BufferLayout;

use crate::host::Host;
use crate::refusal::Refusal;
use crate::statistics::StartedJob;
use crate::tally::Tally;
use crate::types::Event;
use crate::walk::Walk;

/// A short job on the simulator may have a span that is larger than the machine's memory.
const MOST_FAULTED_IN: usize = 256 << 20;

/// A started job. It belongs to one thread at a time.
pub struct Queue {
    pub(crate) io: IoQueue,
    /// By `types::Operation`.
    operations: [Operation; 5],
    pub(crate) tally: Tally,
    memory: *mut u8,
    layout: BufferLayout,
    walk: Walk,
    pub(crate) started: StartedJob,
    host: Arc<Host>,
}

impl Queue {
    pub(crate) fn open(started: StartedJob, host: Arc<Host>) -> Result<Self, Refusal> {
        let (job, workload) = (&started.job, started.job.workload);
        let (layout, depth) = (job.layout()?, workload.depth as usize);
        let io = IoQueue::open(&started.namespaces, &job.queue_options(started.page_size)?)?;
        // Under `tracked`, memory that is never used is never faulted in.
        let fills_late = job.options.protection.policy == Policy::Tracked;
        let write =
            if workload.durable_writes { Operation::DurableWrite } else { Operation::Write };
        let mut queue = Self {
            memory: io.buffer().as_ptr(),
            io,
            operations: [
                Operation::Read,
                write,
                Operation::Trim,
                Operation::Flush,
                Operation::Flush,
            ],
            tally: Tally::new(),
            layout,
            walk: Walk::new(layout.buffers, depth, job.options.order, workload.seed, fills_late),
            started,
            host,
        };
        for buffer in 0..if fills_late { depth } else { layout.buffers } {
            queue.fill(buffer);
        }
        let is_simulated = queue.started.namespaces[0].controller().drive() == Drive::Sim;
        if is_simulated && !fills_late && !workload.writes {
            queue.fault_in();
        }
        (0..depth).try_for_each(|tag| queue.io.place_buffer(tag, layout.offset(tag)))?;
        Ok(queue)
    }

    /// Drives take shortcuts with zeros, so every buffer gets the data that the job asks for.
    fn fill(&self, buffer: usize) {
        let job = &self.started.job;
        let start = self.memory.wrapping_add(self.layout.offset(buffer));
        if job.workload.writes {
            // SAFETY: the layout keeps each buffer within the memory, and no I/O is using this one.
            unsafe { self.host.fill(job.context, start, job.workload.largest_io) };
        }
    }

    /// The simulator pins nothing, so page faults would otherwise count as time in its reads.
    fn fault_in(&self) {
        let (len, page) = (self.started.job.workload.largest_io, AnyPageSize::base().bytes());
        let pages = |buffer| (0..len).step_by(page).map(move |at| self.layout.offset(buffer) + at);
        for offset in (0..self.layout.buffers).flat_map(pages).take(MOST_FAULTED_IN / page) {
            let byte = self.memory.wrapping_add(offset);
            // SAFETY: the layout keeps each buffer within the memory, and no I/O has begun.
            unsafe { byte.write_volatile(0) };
        }
    }

    pub(crate) fn memory(&self) -> *mut u8 {
        self.memory
    }

    pub(crate) fn buffer(&self, tag: usize) -> *mut u8 {
        self.memory.wrapping_add(self.layout.offset(self.walk.held(tag)))
    }

    pub(crate) fn walks(&self) -> bool {
        self.layout.buffers > self.started.job.workload.depth as usize
    }

    pub(crate) fn next_buffer(&mut self, tag: usize) -> *mut u8 {
        let (buffer, is_blank) = self.walk.step(tag);
        if is_blank {
            self.fill(buffer);
        }
        self.place(tag, buffer)
    }

    #[inline(always)]
    pub(crate) fn next_buffer_plain(&mut self, tag: usize) -> Option<*mut u8> {
        let buffer = self.walk.step_plain(tag)?;
        Some(self.place(tag, buffer))
    }

    /// Null if the tag is in flight.
    #[inline(always)]
    fn place(&mut self, tag: usize, buffer: usize) -> *mut u8 {
        let offset = self.layout.offset(buffer);
        let start = self.memory.wrapping_add(offset);
        self.io.place_buffer(tag, offset).map_or(ptr::null_mut(), |()| start)
    }

    /// `None` if there is no such operation.
    #[inline(always)]
    pub(crate) fn describe(
        &self,
        operation: u32,
        file: u32,
        offset: u64,
        len: usize,
    ) -> Option<Io> {
        let operation = *self.operations.get(operation as usize)?;
        Some(Io { operation, namespace: file as usize, offset, len })
    }

    /// Returns 0 or an errno.
    #[inline(always)]
    pub(crate) fn submit(&mut self, tag: usize, io: Option<Io>) -> i32 {
        let io = io.ok_or(IoError::Invalid("its operation is unknown"));
        let submitted = io.and_then(|io| self.io.submit_any(tag, io));
        submitted.map_or_else(|error| report(&self.host, &self.started, error), |()| 0)
    }

    /// Waits for `least` events, or for as many as are in flight, and returns how many it stored.
    #[inline]
    pub(crate) fn reap(&mut self, least: usize, events: &mut [MaybeUninit<Event>]) -> usize {
        for (count, event) in events.iter_mut().enumerate() {
            let next = if count < least { self.io.wait() } else { self.io.poll() };
            let Some(Completion { tag, outcome }) = next else { return count };
            let error =
                outcome.map_or_else(|error| report(&self.host, &self.started, error), |()| 0);
            event.write(Event::new(tag, error));
        }
        events.len()
    }

    /// Writes the statistics, once the buffers are unmapped and they are complete.
    pub(crate) fn close(mut self) -> Result<(), Refusal> {
        let traffic = self.tally.finish();
        let statistics = self.io.close().map_err(self.started.job.blame())?;
        self.started.examine_drives().iter().for_each(|notice| self.host.notice(notice));
        self.started.append(&self.layout, &statistics, traffic).map_err(self.started.job.blame())
    }
}

/// Says in words why an I/O failed, and returns its errno. Only `EIO` lets a job go on under fio's
/// `continue_on_error`, and only errors after which it can go on get that.
#[cold]
fn report(host: &Host, started: &StartedJob, error: IoError) -> i32 {
    let errno = match error {
        IoError::Invalid(_) => libc::EINVAL,
        IoError::Aborted | IoError::Controller(Failure::Timeout(_)) => libc::ETIMEDOUT,
        IoError::Controller(_) => libc::ENODEV,
        IoError::Mapping(_) => libc::ENOMEM,
        _ => libc::EIO,
    };
    host.error(format_args!("{}: an I/O failed: {}", started.job.name, Refusal::from(error)));
    errno
}
