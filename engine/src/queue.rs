//! A running job: its I/O queue, and the buffer that each tag holds.

use std::num::NonZeroU64;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use nvfio_driver::{Drive, Failure, Io, IoError, IoQueue, Namespace, Operation, PageSize, Policy};
use nvfio_interface::BufferLayout;
use zerocopy::IntoBytes;

use crate::blank::ReadSampler;
use crate::host::Host;
use crate::refusal::Refusal;
use crate::statistics::StartedJob;
use crate::tally::Tally;
use crate::types::{self, Event};
use crate::walk::Walk;

/// A short job on the simulator may have a span that is larger than the machine's memory.
const MOST_FAULTED_IN: usize = 256 << 20;

/// In one trim.
const MOST_RANGES: usize = 256;

/// NVMe's status codes.
const ZONE_BOUNDARY_ERROR: u16 = 0x1b8;
const ZONE_IS_FULL: u16 = 0x1b9;
const ZONE_INVALID_WRITE: u16 = 0x1bc;
const TOO_MANY_ACTIVE_ZONES: u16 = 0x1bd;
const TOO_MANY_OPEN_ZONES: u16 = 0x1be;
const COMPARE_FAILURE: u16 = 0x285;

/// Where an I/O goes, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct FileRange {
    pub(crate) file: usize,
    pub(crate) offset: u64,
    pub(crate) len: usize,
}

impl FileRange {
    #[inline(always)]
    fn io(self, operation: Operation) -> Io {
        Io { operation, namespace: self.file, offset: self.offset, len: self.len }
    }
}

/// A started job. It belongs to one thread at a time.
pub struct Queue {
    pub(crate) io: IoQueue,
    /// By `types::Operation`, up to the flushes.
    operations: [Operation; 5],
    pub(crate) tally: Tally,
    /// By file, the bytes of a block in the job's offsets, where its metadata is among them.
    extended_sizes: Box<[Option<NonZeroU64>]>,
    memory: *mut u8,
    layout: BufferLayout,
    walk: Walk,
    sampler: Option<ReadSampler>,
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
            NonZeroU64::new(size).filter(|_| size != namespace.block_size())
        };
        let mut queue = Self {
            memory: io.memory().as_ptr(),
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
            sampler: None,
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
        queue.sampler = (!workload.writes)
            .then(|| ReadSampler::mark(&mut queue.io, depth, workload.largest_io));
        Ok(queue)
    }

    /// Drives take shortcuts with zeros, so every buffer gets the data that the job asks for.
    #[inline(never)]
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
        self.io.buffer(tag).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    pub(crate) fn walks(&self) -> bool {
        self.layout.buffers > self.started.job.workload.depth as usize
    }

    #[inline(always)]
    pub(crate) fn next_buffer(&mut self, tag: usize) -> *mut u8 {
        let Some((buffer, is_blank)) = self.walk.step(tag) else { return ptr::null_mut() };
        if is_blank {
            self.fill(buffer);
        }
        self.place(tag, buffer)
    }

    /// If it returns `None`, `next_buffer` must follow.
    #[inline(always)]
    pub(crate) fn next_buffer_in_sequence(&mut self, tag: usize) -> Option<*mut u8> {
        self.walk.step_in_sequence(tag).map(|buffer| self.place(tag, buffer))
    }

    #[inline(always)]
    fn place(&mut self, tag: usize, buffer: usize) -> *mut u8 {
        let offset = self.layout.offset(buffer);
        let start = self.memory.wrapping_add(offset);
        self.io.place_buffer(tag, offset).map_or(ptr::null_mut(), |()| start)
    }

    /// If it returns false, `submit_general` must follow.
    #[inline(always)]
    pub(crate) fn submit_bare(&mut self, tag: usize, operation: u32, range: FileRange) -> bool {
        let Some(&translated) = self.operations.get(operation as usize) else { return false };
        self.tally.count_ahead(operation, range.len)
            && self.io.submit_bare(tag, range.io(translated))
    }

    /// Returns 0 or an errno.
    #[inline(always)]
    pub(crate) fn submit_general(
        &mut self,
        tag: usize,
        operation: u32,
        mut range: FileRange,
    ) -> i32 {
        const COMPARE: u32 = types::Operation::Compare as u32;
        const TRIM_RANGES: u32 = types::Operation::TrimRanges as u32;
        self.tally.take_back(operation, range.len);
        let (translated, counted) = match (self.operations.get(operation as usize), operation) {
            (Some(&translated), _) => (translated, operation),
            (_, COMPARE) => (Operation::Compare, types::Operation::Read as u32),
            (_, TRIM_RANGES) => return self.submit_ranges(tag, range.file, range.len),
            _ => return self.report(IoError::Invalid("its operation is unknown")),
        };
        range.offset = start_of_block(&self.extended_sizes, range.file, range.offset);
        if let Err(error) = self.io.submit_general(tag, range.io(translated)) {
            return self.report(error);
        }
        self.tally.add(counted, range.len);
        0
    }

    /// For the list in the first `len` bytes of the tag's buffer.
    #[inline(never)]
    fn submit_ranges(&mut self, tag: usize, file: usize, len: usize) -> i32 {
        let mut list = [[0u64; 2]; MOST_RANGES];
        let fits = len <= self.started.job.workload.largest_io && self.io.buffer(tag).is_some();
        let Some(list) = list.get_mut(..len / size_of::<[u64; 2]>()).filter(|_| fits) else {
            return self.report(IoError::Invalid("its list of ranges is not within its buffer"));
        };
        self.io.copy_from_buffer(tag, list.as_mut_bytes());
        let ranges = list.iter().map(|&[offset, len]| {
            let start = start_of_block(&self.extended_sizes, file, offset);
            start..start.checked_add(len).unwrap_or(0)
        });
        if let Err(error) = self.io.submit_trim(tag, file, ranges) {
            return self.report(error);
        }
        let len = list.iter().fold(0u64, |sum, [_, len]| sum.saturating_add(*len));
        self.tally.add(types::Operation::Trim as u32, len.try_into().unwrap_or(usize::MAX));
        0
    }

    pub(crate) fn set_placement(&mut self, tag: usize, id: i32) -> i32 {
        let outcome = match u16::try_from(id) {
            Err(_) if id > 0 => Err(IoError::Invalid("a placement identifier has 16 bits")),
            id => self.io.set_placement(tag, id.ok()),
        };
        outcome.map_or_else(|error| self.report(error), |()| 0)
    }

    /// The next I/O to end. Only if it `waits` does `None` mean that there is none in flight.
    #[inline(always)]
    pub(crate) fn reap_general(&mut self, waits: bool) -> Option<Event> {
        let (tag, outcome) = self.io.reap_general(waits)?;
        Some(Event::new(tag, outcome.map_or_else(|error| self.report(*error), |()| 0)))
    }

    /// Says in words why an I/O failed, and returns its errno. Only `EIO` and `EILSEQ` let a job go on
    /// under fio's `continue_on_error`, and only errors after which it can go on get those.
    #[cold]
    fn report(&self, error: IoError) -> i32 {
        let errno = match error {
            IoError::Invalid(_) => libc::EINVAL,
            IoError::Aborted | IoError::Controller(Failure::Timeout(_)) => libc::ETIMEDOUT,
            IoError::Controller(_) => libc::ENODEV,
            IoError::Mapping(_) => libc::ENOMEM,
            IoError::Status(status) if status.code() == COMPARE_FAILURE => libc::EILSEQ,
            _ => libc::EIO,
        };
        let (host, name, remedy) = (&self.host, &self.started.job.name, remedy(&error));
        if matches!(error, IoError::Pi(_)) && !host.may_name_a_block() {
            host.error(format_args!("{name}: more blocks are wrong, and are not named"));
        } else {
            host.error(format_args!("{name}: an I/O failed: {}{remedy}", Refusal::from(error)));
        }
        errno
    }

    /// Writes the statistics, once the buffers are unmapped and they are complete.
    pub(crate) fn close(mut self) -> Result<(), Refusal> {
        let traffic = self.tally.finish();
        let sampled =
            self.sampler.map(|it| it.look(&mut self.io, &self.layout)).unwrap_or_default();
        let statistics = self.io.close().map_err(self.started.job.blame())?;
        self.started.examine_drives().iter().for_each(|notice| self.host.notice(notice));
        self.started
            .append(&self.layout, &statistics, traffic, sampled)
            .map_err(self.started.job.blame())
    }
}

/// As under SPDK and `io_uring_cmd`, an offset within an extended block means that block.
#[inline(always)]
fn start_of_block(extended_sizes: &[Option<NonZeroU64>], file: usize, offset: u64) -> u64 {
    offset - extended_sizes.get(file).copied().flatten().map_or(0, |size| offset % size)
}

/// For the statuses that come of a job's options.
fn remedy(error: &IoError) -> &'static str {
    let IoError::Status(status) = error else { return "" };
    match status.code() {
        ZONE_BOUNDARY_ERROR | ZONE_IS_FULL | ZONE_INVALID_WRITE => {
            ".\nA zone is written from its start, in order. Set zonemode=zbd"
        }
        TOO_MANY_ACTIVE_ZONES | TOO_MANY_OPEN_ZONES => {
            ".\nSet zonemode=zbd and a lower max_open_zones, or erase all zones with initial_zone_reset=1"
        }
        _ => "",
    }
}
