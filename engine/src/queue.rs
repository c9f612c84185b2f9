//! A running job: its I/O queue, and the buffer that each tag holds.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use nvfio_driver::{
    Completion, Drive, Failure, Io, IoError, IoQueue, Namespace, Operation, PageSize, Policy,
};
use nvfio_interface::BufferLayout;

use crate::host::Host;
use crate::refusal::Refusal;
use crate::statistics::StartedJob;
use crate::tally::Tally;
use crate::types::{self, Event};
use crate::walk::Walk;

/// A short job on the simulator may have a span that is larger than the machine's memory.
const MOST_FAULTED_IN: usize = 256 << 20;

/// NVMe's status codes.
const ZONE_BOUNDARY_ERROR: u16 = 0x1b8;
const ZONE_IS_FULL: u16 = 0x1b9;
const ZONE_INVALID_WRITE: u16 = 0x1bc;
const TOO_MANY_ACTIVE_ZONES: u16 = 0x1bd;
const TOO_MANY_OPEN_ZONES: u16 = 0x1be;
const COMPARE_FAILURE: u16 = 0x285;

/// A started job. It belongs to one thread at a time.
pub struct Queue {
    pub(crate) io: IoQueue,
    /// By `types::Operation`.
    operations: [Operation; 5],
    pub(crate) tally: Tally,
    /// By file, the bytes of a block in the job's offsets, where its metadata is among them.
    extended_sizes: Box<[Option<u64>]>,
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
        let commands = &job.options.commands;
        let extended_size = |namespace: &Namespace| {
            let size = namespace.format().buffer_block_size(commands.pi.by_drive) as u64;
            Some(size).filter(|&size| size != namespace.block_size())
        };
        let mut queue = Self {
            memory: io.buffer().as_ptr(),
            io,
            operations: [
                Operation::Read,
                commands.write(),
                Operation::Trim,
                Operation::Flush,
                Operation::Flush,
            ],
            extended_sizes: started.namespaces.iter().map(extended_size).collect(),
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
        let (len, page) = (self.started.job.workload.largest_io, PageSize::base().bytes());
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

    /// As under SPDK and `io_uring_cmd`, an offset within an extended block means that block.
    pub(crate) fn start_of_block(&self, file: u32, offset: u64) -> u64 {
        let size = self.extended_sizes.get(file as usize).copied().flatten();
        offset - size.map_or(0, |size| offset % size)
    }

    pub(crate) fn submit_compare(&mut self, tag: usize, file: u32, offset: u64, len: usize) -> i32 {
        let offset = self.start_of_block(file, offset);
        let io = Io { operation: Operation::Compare, namespace: file as usize, offset, len };
        let submitted = self.io.submit(tag, io);
        self.errno(submitted).unwrap_or_else(|| self.count(types::Operation::Read, len))
    }

    pub(crate) fn submit_trim(&mut self, tag: usize, file: u32, ranges: &[[u64; 2]]) -> i32 {
        let size = self.extended_sizes.get(file as usize).copied().flatten().unwrap_or(1);
        let bytes = |&[offset, len]: &[u64; 2]| {
            let start = offset - offset % size;
            start..start.checked_add(len).unwrap_or(0)
        };
        let submitted = self.io.submit_trim(tag, file as usize, ranges.iter().map(bytes));
        let len = ranges.iter().fold(0u64, |sum, [_, len]| sum.saturating_add(*len));
        let len = len.try_into().unwrap_or(usize::MAX);
        self.errno(submitted).unwrap_or_else(|| self.count(types::Operation::Trim, len))
    }

    pub(crate) fn set_placement(&mut self, tag: usize, id: i32) -> i32 {
        let outcome = match u16::try_from(id) {
            Err(_) if id > 0 => Err(IoError::Invalid("a placement identifier has 16 bits")),
            id => self.io.set_placement(tag, id.ok()),
        };
        self.errno(outcome).unwrap_or(0)
    }

    fn errno(&self, outcome: Result<(), IoError>) -> Option<i32> {
        outcome.err().map(|error| report(&self.host, &self.started, error))
    }

    /// Returns 0, as for an I/O that was queued.
    fn count(&mut self, operation: types::Operation, len: usize) -> i32 {
        self.tally.add(operation as u32, len);
        0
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

/// Says in words why an I/O failed, and returns its errno. Only `EIO` and `EILSEQ` let a job go on
/// under fio's `continue_on_error`, and only errors after which it can go on get those.
#[cold]
fn report(host: &Host, started: &StartedJob, error: IoError) -> i32 {
    let errno = match error {
        IoError::Invalid(_) => libc::EINVAL,
        IoError::Aborted | IoError::Controller(Failure::Timeout(_)) => libc::ETIMEDOUT,
        IoError::Controller(_) => libc::ENODEV,
        IoError::Mapping(_) => libc::ENOMEM,
        IoError::Status(status) if status.code() == COMPARE_FAILURE => libc::EILSEQ,
        _ => libc::EIO,
    };
    let (name, remedy) = (&started.job.name, remedy(&error));
    if matches!(error, IoError::Pi(_)) && !host.may_name_a_block() {
        host.error(format_args!("{name}: more blocks are wrong, and are not named"));
    } else {
        host.error(format_args!("{name}: an I/O failed: {}{remedy}", Refusal::from(error)));
    }
    errno
}

/// For the statuses that come of a job's options.
fn remedy(error: &IoError) -> &'static str {
    let IoError::Status(status) = error else { return "" };
    match status.code() {
        ZONE_BOUNDARY_ERROR | ZONE_IS_FULL | ZONE_INVALID_WRITE => {
            ".\nA zone is written from its start, in order. Set zonemode=zbd, and where the drive \
             reorders writes, iodepth=1 or zone_append=1"
        }
        TOO_MANY_ACTIVE_ZONES | TOO_MANY_OPEN_ZONES => {
            ".\nSet zonemode=zbd and a lower max_open_zones, or erase all zones with initial_zone_reset=1"
        }
        _ => "",
    }
}
