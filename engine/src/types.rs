//! The plain data and callbacks that cross the C ABI.

use std::ffi::{c_char, c_void};

/// Shows a message, which has no final newline. NULL prints to standard error.
pub type Say = Option<unsafe extern "C" fn(is_error: bool, message: *const c_char)>;

/// Gives a job's `NvfioJobState`. With NULL, every job is waiting until it is started.
pub type StateOf = Option<unsafe extern "C" fn(context: *mut c_void) -> u32>;

/// Fills one buffer with data to write. With NULL, buffers stay as they are.
pub type Fill = Option<unsafe extern "C" fn(context: *mut c_void, buffer: *mut u8, len: usize)>;

/// What the host is doing with a job.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub enum JobState {
    /// It will be started later. Its drives stay attached for it.
    Waiting,
    /// It is about to be started, or has been. The others of its phase wait to start with it.
    Launched,
    /// It is ending, or will never be started.
    Ending,
}

/// What an I/O does.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub enum Operation {
    /// Into the tag's buffer.
    Read,
    /// From the tag's buffer.
    Write,
    /// Deallocates a range.
    Trim,
    /// Makes completed writes durable. Offset and length are ignored.
    Flush,
    /// The same, for hosts that tell `fdatasync` from `fsync`.
    FlushData,
    /// Has the drive compare a range with the tag's buffer, and ends with `EILSEQ` if they differ.
    /// It counts as a read.
    Compare,
    /// Deallocates the ranges that the tag's buffer lists, each as two `uint64_t`: an offset and a
    /// length. The I/O's length is that of the list, and its offset is ignored.
    TrimRanges,
}

/// The I/O that a job will do.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Workload {
    /// The most bytes in one read or write.
    pub largest_io: usize,
    /// How far past a page boundary the first buffer lies.
    pub buffer_shift: usize,
    /// For `dma_span_order`.
    pub seed: u64,
    /// The most I/Os in flight. Tags run from 0 to below this.
    pub depth: u32,
    /// The I/Os that go with each commit once the job is under way; 0 is 1. It decides the default
    /// of `nvme_shadow_doorbells`.
    pub batch: u32,
    /// The most ranges in one trim, up to 256; 0 is 1.
    pub trim_ranges: u32,
    /// It may read.
    pub reads: bool,
    /// It may write.
    pub writes: bool,
    /// It may trim.
    pub trims: bool,
    /// No write is certain to come, whatever `writes` says, so nothing is erased on its behalf.
    pub keeps_data: bool,
    /// The host must not change any drive.
    pub is_read_only: bool,
    /// Each write is to be durable once it completes.
    pub durable_writes: bool,
    /// It checks the data that it reads.
    pub verifies: bool,
    /// It can make the data that it has written again, byte for byte.
    pub verifies_a_pattern: bool,
    /// It reports and resets zones, for which a queue pair is kept.
    pub uses_zones: bool,
    /// Its writes may have a placement identifier.
    pub uses_placement: bool,
}

/// An I/O that has ended.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Event {
    /// The tag that it was submitted with.
    pub tag: u32,
    /// 0 or an errno.
    pub error: i32,
}

impl Event {
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "tags are below the depth")]
    pub(crate) fn new(tag: usize, error: i32) -> Self {
        Self { tag: tag as u32, error }
    }
}

/// How a file is divided into zones.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Zoning {
    /// The bytes from one zone's start to the next one's; 0 if the file has no zones.
    pub zone_size: u64,
    /// The most zones that can be open; 0 is no limit.
    pub most_open: u32,
    /// The most that can be open or closed.
    pub most_active: u32,
}

/// One zone, in bytes.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Zone {
    /// Its offset.
    pub start: u64,
    /// How much of it can be written.
    pub capacity: u64,
    /// The offset of its next write.
    pub write_pointer: u64,
    /// NVMe's code for its state: 1 is empty, and 14 full.
    pub state: u32,
}

/// Takes one zone of a report, which is valid during the call.
pub type TakeZone = Option<unsafe extern "C" fn(context: *mut c_void, zone: *const Zone)>;

/// A command of the caller's own. Its buffers are ordinary memory, which is copied to and from the
/// drive's, and each may be NULL.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Command {
    /// Of this structure. The caller sets it.
    pub size: usize,
    /// What it does.
    pub opcode: u8,
    /// For an admin command.
    pub nsid: u32,
    /// Command dwords 2 and 3.
    pub low_dwords: [u32; 2],
    /// Command dwords 10 to 15.
    pub dwords: [u32; 6],
    /// Its deadline; 0 is `nvme_timeout`.
    pub timeout_ms: u32,
    /// Its data.
    pub data: *mut c_void,
    /// The bytes there: 2 MiB at most.
    pub data_len: usize,
    /// An I/O command's separate metadata.
    pub metadata: *mut c_void,
    /// The bytes there.
    pub metadata_len: usize,
    /// Gets the first two dwords of its completion, the first in the low half.
    pub result: u64,
}
