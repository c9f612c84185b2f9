//! A running job: its I/O queue, and the buffer that each tag holds.

use std::hint;
use std::sync::Arc;

use nvfio_driver::{Failure, Io, IoError, IoQueue, Operation, Policy};

use crate::Refusal;
use crate::abi::Event;
use crate::host::Host;
use crate::layout::Layout;
use crate::statistics::Record;
use crate::walk::Walk;

/// Empty polls between two checks that there is anything to wait for.
const POLLS_PER_CHECK: u32 = 1 << 16;

/// A started job. It belongs to one thread at a time.
pub struct Queue {
    io: IoQueue,
    /// By tag: where its buffer lies.
    offsets: Box<[usize]>,
    /// By `abi::Operation`.
    operations: [Operation; 4],
    memory: *mut u8,
    layout: Layout,
    walk: Walk,
    pub(crate) record: Record,
    host: Arc<Host>,
}

impl Queue {
    pub(crate) fn open(record: Record, host: Arc<Host>) -> Result<Self, Refusal> {
        let (job, workload) = (&record.job, record.job.workload);
        let (layout, depth) = (job.layout()?, workload.depth as usize);
        let io = IoQueue::open(&record.namespaces, &job.queue_options(record.page_size)?)?;
        // Under `tracked`, memory that is never used is never faulted in.
        let fills_late = job.settings.protection.policy == Policy::Tracked;
        let write =
            if workload.durable_writes { Operation::DurableWrite } else { Operation::Write };
        let queue = Self {
            memory: io.buffer().as_ptr(),
            io,
            offsets: (0..depth).map(|tag| layout.offset(tag)).collect(),
            operations: [Operation::Read, write, Operation::Trim, Operation::Flush],
            layout,
            walk: Walk::new(layout.buffers, depth, job.settings.order, workload.seed, fills_late),
            record,
            host,
        };
        (0..if fills_late { depth } else { layout.buffers }).for_each(|buffer| queue.fill(buffer));
        Ok(queue)
    }

    /// Drives take shortcuts with zeros, so every buffer gets the data that the job asks for.
    #[cold]
    fn fill(&self, buffer: usize) {
        let job = &self.record.job;
        if job.workload.writes {
            let start = self.memory.wrapping_add(self.layout.offset(buffer));
            // SAFETY: the layout keeps each buffer within the memory, and no I/O is using this one.
            unsafe { self.host.fill(job.context, start, job.workload.largest_io) };
        }
    }

    pub(crate) fn memory(&self) -> *mut u8 {
        self.memory
    }

    pub(crate) fn buffer(&self, tag: usize) -> *mut u8 {
        self.memory.wrapping_add(self.offsets[tag])
    }

    pub(crate) fn walks(&self) -> bool {
        self.layout.buffers > self.offsets.len()
    }

    #[inline]
    pub(crate) fn next_buffer(&mut self, tag: usize) -> *mut u8 {
        let (buffer, is_blank) = self.walk.step(tag);
        if is_blank {
            self.fill(buffer);
        }
        self.offsets[tag] = self.layout.offset(buffer);
        self.buffer(tag)
    }

    /// Returns 0 or an errno.
    #[inline]
    pub(crate) fn submit(
        &mut self,
        tag: usize,
        operation: usize,
        file: usize,
        offset: u64,
        len: usize,
    ) -> i32 {
        let submitted = match (self.operations.get(operation), self.offsets.get(tag)) {
            (Some(&operation), Some(&buffer_offset)) => {
                self.io.submit(tag, Io { operation, namespace: file, offset, len, buffer_offset })
            }
            _ => Err(IoError::Invalid("its operation or tag is unknown")),
        };
        submitted.map_or_else(|error| report(&self.host, &self.record, error), |()| 0)
    }

    #[inline]
    pub(crate) fn commit(&mut self) {
        self.io.commit();
    }

    /// Waits for `least` events, or for as many as are in flight, and returns how many it stored.
    #[inline]
    pub(crate) fn reap(&mut self, least: usize, events: &mut [Event]) -> usize {
        let (mut count, mut polls) = (0, 0u32);
        loop {
            self.io.reap(events.len() - count, |tag, outcome| {
                let error =
                    outcome.map_or_else(|error| report(&self.host, &self.record, error), |()| 0);
                events[count] = Event::new(tag, error);
                count += 1;
            });
            polls = polls.wrapping_add(1);
            if count >= least || (polls.is_multiple_of(POLLS_PER_CHECK) && self.io.is_idle()) {
                return count;
            }
            hint::spin_loop();
        }
    }

    /// Writes the statistics, once the buffers are unmapped and they are complete.
    pub(crate) fn close(self) -> Result<(), Refusal> {
        let statistics = self.io.close().map_err(self.record.job.blame())?;
        self.record.append(&self.layout, &statistics).map_err(self.record.job.blame())
    }
}

/// Says in words why an I/O failed, and returns its errno. Only `EIO` lets a job go on under fio's
/// `continue_on_error`, and only errors after which it can go on get that.
#[cold]
fn report(host: &Host, record: &Record, error: IoError) -> i32 {
    host.error(format_args!("{}: an I/O failed: {error}", record.job.name));
    match error {
        IoError::Invalid(_) => libc::EINVAL,
        IoError::Aborted | IoError::Controller(Failure::Timeout(_)) => libc::ETIMEDOUT,
        IoError::Controller(_) => libc::ENODEV,
        IoError::Mapping(_) => libc::ENOMEM,
        _ => libc::EIO,
    }
}
