//! The program that runs the jobs, as its callbacks show it.

use std::collections::HashSet;
use std::ffi::{CString, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use nvfio_util::lock;

use crate::types::{Fill, JobState, Say, StateOf};

const MOST_NAMED_BLOCKS: u64 = 32;

/// The host's own handle on a job.
#[derive(Clone, Copy)]
pub(crate) struct Context(pub(crate) *mut c_void);

// SAFETY: it is only handed back to callbacks, which the host promises may run on any thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

pub(crate) struct Host {
    say: Say,
    state_of: StateOf,
    fill: Fill,
    said: Mutex<HashSet<String>>,
    wrong_blocks: AtomicU64,
}

impl Host {
    /// # Safety
    /// Each callback must be safe to call, on any thread, as its type describes.
    pub(crate) unsafe fn new(say: Say, state_of: StateOf, fill: Fill) -> Self {
        Self { say, state_of, fill, said: Mutex::default(), wrong_blocks: AtomicU64::new(0) }
    }

    /// Each text is said once, however many jobs or I/Os it is true of.
    fn tell(&self, is_error: bool, text: &str) {
        let message = format!("nvfio: {}", text.replace('\n', "\n       "));
        if !lock(&self.said).insert(message.clone()) {
            return;
        }
        match (self.say, CString::new(message.as_str())) {
            // SAFETY: `new`'s caller vouched for the callback, and the string outlives the call.
            (Some(say), Ok(message)) => unsafe { say(is_error, message.as_ptr()) },
            _ => eprintln!("{message}"),
        }
    }

    pub(crate) fn notice(&self, text: &str) {
        self.tell(false, text);
    }

    pub(crate) fn error(&self, error: impl std::fmt::Display) {
        self.tell(true, &error.to_string());
    }

    /// Each wrong block has a message of its own, and a job that goes on could meet millions.
    pub(crate) fn may_name_a_block(&self) -> bool {
        self.wrong_blocks.fetch_add(1, Ordering::Relaxed) < MOST_NAMED_BLOCKS
    }

    pub(crate) fn is(&self, job: Context, state: JobState) -> bool {
        // SAFETY: `new`'s caller vouched for the callback.
        let now =
            self.state_of.map_or(JobState::Waiting as u32, |state_of| unsafe { state_of(job.0) });
        now == state as u32
    }

    /// # Safety
    /// `buffer` must be valid to write for `len` bytes.
    pub(crate) unsafe fn fill(&self, job: Context, buffer: *mut u8, len: usize) {
        if let Some(fill) = self.fill {
            // SAFETY: `new`'s caller vouched for the callback, and ours for the buffer.
            unsafe { fill(job.0, buffer, len) };
        }
    }
}
