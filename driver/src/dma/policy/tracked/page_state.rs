//! The word through which the I/O thread and the manager agree on a page, without a lock.
//!
//! The rule: only the manager changes *pinned*, and it does one thing at a time. So an I/O thread
//! that finds *pinned* clear asks the manager, and its answer is the truth. The manager never waits
//! or tries again here, since a guest may write the word as it likes. `tests/tracking_race.rs` checks
//! this file under loom.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::AtomicU32;

const PINNED: u32 = 1 << 31;
const ACCESSED: u32 = 1 << 30;
/// *Mapped*, as the number of I/Os on the page.
const USERS: u32 = ACCESSED - 1;

#[derive(Default)]
#[repr(transparent)]
pub(crate) struct PageState(AtomicU32);

impl PageState {
    /// Marks the page mapped and accessed. True if it is pinned, which it then stays until `leave`.
    pub(super) fn enter(&self) -> bool {
        let before = self.0.fetch_add(1, Acquire);
        if before & ACCESSED == 0 {
            self.0.fetch_or(ACCESSED, Relaxed);
        }
        before & PINNED != 0
    }

    pub(super) fn leave(&self) {
        self.0.fetch_sub(1, Release);
    }

    /// Once the map call has returned.
    pub(super) fn set_pinned(&self) {
        self.0.fetch_or(PINNED, Release);
    }

    /// Whether the page is in use, or has been since this was last asked.
    pub(super) fn take_activity(&self) -> bool {
        let state = self.0.load(Relaxed);
        if state & ACCESSED != 0 {
            self.0.fetch_and(!ACCESSED, Relaxed);
        }
        state & (ACCESSED | USERS) != 0
    }

    /// Clears *pinned*, and then looks whether an I/O came first.
    fn clear_pinned_and_is_used(&self) -> bool {
        self.0.fetch_and(!PINNED, AcqRel);
        self.0.load(Acquire) & USERS != 0
    }
}

/// Clears *pinned* on all of `pages` or, if an I/O uses any, on none. If true, they must be
/// unmapped before the manager does anything else.
pub(super) fn try_unpin<'a>(pages: impl Iterator<Item = &'a PageState> + Clone) -> bool {
    let in_use = pages.clone().position(PageState::clear_pinned_and_is_used);
    pages.take(in_use.map_or(0, |index| index + 1)).for_each(PageState::set_pinned);
    in_use.is_none()
}
