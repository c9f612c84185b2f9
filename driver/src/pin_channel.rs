//! The pin channel, through which a guest asks the host of a lent drive to pin memory. Both sides
//! take the protocol from here.
//!
//! The guest names a [`Mailbox`] in its own memory. It puts a [`PinRequest`] there, and either reads
//! [`register::SERVE`], which traps, or leaves it to the host's polling thread.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

/// Any change to this file that an older peer would misread needs a new one.
pub const VERSION: u8 = 1;
/// Where in the configuration space the vendor capability lies.
pub const CAPABILITY_OFFSET: u8 = 0x40;
/// Its ID, no successor, its length, the version and a signature.
pub const CAPABILITY: [u8; 12] =
    [0x09, 0, 12, VERSION, b'n', b'v', b'f', b'i', b'o', b'p', b'i', b'n'];
/// The BAR with the registers.
pub const BAR: u32 = 2;

/// The offsets of the 32-bit registers. A write is posted, so all that must wait is a read.
pub mod register {
    /// Written: the low half of the mailbox's guest-physical address.
    pub const MAILBOX_LOW: usize = 0;
    /// Written: its high half.
    pub const MAILBOX_HIGH: usize = 4;
    /// Read: the host answers the request in the mailbox, and gives 0.
    pub const SERVE: usize = 8;
    /// Read: the host unpins everything, forgets the mailbox and all tables, and gives 0.
    pub const CLOSE: usize = 12;
}

/// A tracked window lies in runs of this many bytes, each contiguous in the guest's memory. No
/// request maps or pins more.
pub const RUN_BYTES: u64 = 2 << 20;
/// A leaf of a tracking table has a 32-bit word for each of this many pages.
pub const PAGES_PER_LEAF: usize = 512;

/// The values of [`PinRequest::operation`].
pub mod operation {
    /// Asks for the IOVAs that may be used. The reply has them as `iova` and `len`.
    pub const OPEN: u64 = 1;
    /// Pins `len` bytes at the guest-physical `address`, and maps them at `iova`.
    pub const MAP: u64 = 2;
    /// Unmaps the whole mappings within `len` bytes at `iova`. The reply's `len` is what they held.
    pub const UNMAP: u64 = 3;
    /// One more user wants the mailbox polled.
    pub const START_POLLING: u64 = 4;
    /// One fewer does.
    pub const STOP_POLLING: u64 = 5;
    /// Leaves the window of `len` bytes at `iova` to the host's scanner. At `address` lies the
    /// table's directory: a 64-bit guest-physical address for each leaf, and then one for each run.
    pub const TRACK: u64 = 6;
    /// Pins `len` bytes at `iova`, in a tracked window.
    pub const PIN: u64 = 7;
    /// Unpins the window at `iova` and forgets its table. The reply has its counts.
    pub const UNTRACK: u64 = 8;
}

/// The bits of [`PinRequest::access`].
pub mod access {
    /// The drive may read the memory.
    pub const READ: u64 = 1 << 0;
    /// It may write it.
    pub const WRITE: u64 = 1 << 1;
    /// It may do both.
    pub const BOTH: u64 = READ | WRITE;
}

/// The values of [`Reply::status`].
pub mod status {
    /// It is done.
    pub const DONE: u64 = 0;
    /// It breaks a rule of the protocol. Nothing has changed.
    pub const INVALID: u64 = 1;
    /// The quota, or one of the host kernel's limits, is reached.
    pub const FULL: u64 = 2;
    /// The host has no CPU to poll on.
    pub const NO_SIDECORE: u64 = 3;
    /// The host's kernel refused.
    pub const FAILED: u64 = 4;
}

/// What the guest asks. Each operation uses some of the fields.
#[derive(Debug, Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct PinRequest {
    /// One of [`operation`].
    pub operation: u64,
    /// An address as the drive uses it.
    pub iova: u64,
    /// In bytes.
    pub len: u64,
    /// A guest-physical address.
    pub address: u64,
    /// The unit of `iova`, `len` and a mapped `address`.
    pub page_size: u64,
    /// One of [`access`].
    pub access: u64,
    /// The least time for which an idle page stays pinned.
    pub age_ns: u64,
    /// The most bytes of a window to keep pinned.
    pub quota: u64,
    /// The most I/Os in flight in a window.
    pub depth: u64,
    /// The most pages that one of them touches.
    pub pages_per_io: u64,
}

/// What the host answers.
#[derive(Debug, Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Reply {
    /// One of [`status`].
    pub status: u64,
    /// See the operation.
    pub iova: u64,
    /// See the operation.
    pub len: u64,
    /// The host's calls that mapped.
    pub maps: u64,
    /// Those that unmapped.
    pub unmaps: u64,
    /// Those of them that made room.
    pub evictions: u64,
    /// The most bytes that were pinned at once.
    pub peak_pinned_bytes: u64,
}

/// Memory that both sides write, so all of it is atomics, and any bits are valid.
#[repr(C)]
pub struct Mailbox {
    /// A request is waiting while these two differ.
    posted: AtomicU32,
    answered: AtomicU32,
    request: [AtomicU64; size_of::<PinRequest>() / 8],
    reply: [AtomicU64; size_of::<Reply>() / 8],
}

fn load<const N: usize>(words: &[AtomicU64; N]) -> [u64; N] {
    words.each_ref().map(|word| word.load(Relaxed))
}

fn store<const N: usize>(words: &[AtomicU64; N], values: [u64; N]) {
    words.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
}

impl Mailbox {
    /// For the guest, once the last request is answered.
    pub fn post(&self, request: PinRequest) {
        store(&self.request, transmute!(request));
        self.posted.store(self.answered.load(Relaxed).wrapping_add(1), Release);
    }

    /// For the guest: the reply to its request, once there is one.
    pub fn reply(&self) -> Option<Reply> {
        (!self.is_waiting()).then(|| transmute!(load(&self.reply)))
    }

    /// Whether a request has yet to be answered.
    pub fn is_waiting(&self) -> bool {
        self.posted.load(Acquire) != self.answered.load(Acquire)
    }

    /// For the host: answers a waiting request. `serve` gets a copy, which the guest cannot change.
    pub fn answer(&self, serve: impl FnOnce(PinRequest) -> Reply) {
        let number = self.posted.load(Acquire);
        if number != self.answered.load(Relaxed) {
            store(&self.reply, transmute!(serve(transmute!(load(&self.request)))));
            self.answered.store(number, Release);
        }
    }
}
