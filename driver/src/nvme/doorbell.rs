//! Telling the controller that a ring has moved.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::dma::Region;
use crate::hardware::Hardware;
use crate::spec::PAGE;
use crate::spec::registers::DOORBELLS;
use crate::sys::barrier;

/// One ring's doorbell.
pub(super) struct Doorbell {
    kind: Kind,
    /// Register writes so far.
    pub(super) writes: u64,
    offset: usize,
    hardware: Arc<dyn Hardware>,
    _shadow: Option<Arc<Region>>,
}

#[derive(Clone, Copy)]
enum Kind {
    Register(NonNull<u32>),
    /// A copy in memory that the controller reads by itself, asking for the register only when it
    /// has stopped looking (§7.13). Its event index lies one page on.
    Shadowed {
        register: NonNull<u32>,
        shadow: NonNull<u32>,
    },
    /// A simulated controller, which has to be called.
    Software,
}

// SAFETY: the pointers are into `hardware` and `_shadow`, which any thread may use.
unsafe impl Send for Doorbell {}

impl Doorbell {
    /// `offset` counts from the first doorbell. `shadow` is two pages: doorbells, event indexes.
    pub(super) fn new(
        hardware: &Arc<dyn Hardware>,
        offset: usize,
        shadow: Option<&Arc<Region>>,
    ) -> Self {
        let register = DOORBELLS + offset;
        let kind = match (hardware.address_of(register), shadow) {
            (None, _) => Kind::Software,
            (Some(register), None) => Kind::Register(register),
            (Some(register), Some(pages)) => {
                // An earlier queue with this number has left its values.
                pages.write(offset, 0u32);
                pages.write(PAGE + offset, 0u32);
                Kind::Shadowed { register, shadow: pages.slice_at(offset, 1) }
            }
        };
        let (hardware, _shadow) = (Arc::clone(hardware), shadow.cloned());
        Self { kind, writes: 0, offset: register, hardware, _shadow }
    }

    /// The caller has ordered its accesses to the ring before this.
    #[inline]
    pub(super) fn ring(&mut self, index: u32) {
        // SAFETY: `new` checked each pointer, and the event index, against what `self` keeps alive.
        unsafe {
            match self.kind {
                Kind::Register(register) => register.write_volatile(index),
                Kind::Shadowed { register, shadow } => {
                    let old = shadow.read_volatile();
                    shadow.write_volatile(index);
                    // Either the controller sees our index, or we see that it has stopped looking.
                    barrier::full();
                    if !has_passed(shadow.byte_add(PAGE).read_volatile(), old, index) {
                        return;
                    }
                    register.write_volatile(index);
                }
                Kind::Software => return self.call(index),
            }
        }
        self.writes += 1;
    }

    #[cold]
    fn call(&mut self, index: u32) {
        self.writes += 1;
        self.hardware.write(self.offset, index);
    }
}

/// Whether an index that went from `old` to `new` has passed `event`.
#[inline]
fn has_passed(event: u32, old: u32, new: u32) -> bool {
    new.wrapping_sub(event).wrapping_sub(1) < new.wrapping_sub(old)
}

#[cfg(test)]
mod tests {
    use super::has_passed;

    #[test]
    fn an_event_is_passed_when_the_index_steps_off_it() {
        const ENTRIES: u32 = 6;
        for (old, event) in (0..ENTRIES).flat_map(|old| (0..ENTRIES).map(move |event| (old, event)))
        {
            for steps in 1..ENTRIES {
                let expected = (0..steps).any(|step| (old + step) % ENTRIES == event);
                assert_eq!(has_passed(event, old, (old + steps) % ENTRIES), expected);
            }
        }
    }
}
