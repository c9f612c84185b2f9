//! The word through which the I/O thread and the manager agree on a page, without a lock.
//!
//! The rule: only the holder of the policy's lock changes *pinned*, and it holds the lock until
//! the map or unmap call has returned. So an I/O thread that finds *pinned* clear takes the lock,
//! and then knows the truth. `tests/tracking_race.rs` checks this file under loom.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::AtomicU32;

const PINNED: u32 = 1 << 31;
const ACCESSED: u32 = 1 << 30;
/// *Mapped*, as the number of I/Os on the page.
const USERS: u32 = ACCESSED - 1;

#[derive(Default)]
pub(super) struct PageState(AtomicU32);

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
        self.0.fetch_and(!ACCESSED, Relaxed) & (ACCESSED | USERS) != 0
    }

    fn try_clear_pinned(&self) -> bool {
        let clear = |state| (state & USERS == 0).then_some(state & !PINNED);
        self.0.fetch_update(AcqRel, Relaxed, clear).is_ok()
    }
}

/// Clears *pinned* on all of `pages` or, if an I/O uses any, on none. If true, they must be
/// unmapped before the lock is let go.
pub(super) fn try_unpin<'a>(pages: impl Iterator<Item = &'a PageState> + Clone) -> bool {
    let in_use = pages.clone().position(|page| !page.try_clear_pinned());
    pages.take(in_use.unwrap_or(0)).for_each(PageState::set_pinned);
    in_use.is_none()
}
