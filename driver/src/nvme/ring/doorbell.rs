//! Telling the controller that a ring has moved.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::dma::Region;
use crate::dma::views::Dword;
use crate::spec::PAGE;
use crate::spec::registers::DOORBELLS;
use crate::sys::barrier;
use crate::sys::mmio::Register;
use crate::transport::Transport;

/// One ring's doorbell.
pub(in crate::nvme) struct Doorbell {
    /// What it was last rung with.
    index: u32,
    /// `None` for a simulated controller, which has to be called.
    register: Option<Register>,
    shadow: Option<Shadow>,
    writes: u64,
    offset: usize,
    transport: Arc<dyn Transport>,
}

/// A copy in memory that the controller reads by itself. It asks for the register only when it has
/// stopped looking (§7.13).
struct Shadow {
    doorbell: Dword,
    event_index: Dword,
}

impl Doorbell {
    /// `offset` counts from the first doorbell. `shadow` is two pages: doorbells, event indexes.
    pub(in crate::nvme) fn new(
        transport: &Arc<dyn Transport>,
        offset: usize,
        shadow: Option<&Arc<Region>>,
    ) -> Self {
        let shadow = shadow.map(|pages| {
            let [doorbell, event_index] = [offset, PAGE + offset].map(|at| Dword::new(pages, at));
            // An earlier queue with this number has left its values.
            doorbell.get().store(0, Relaxed);
            event_index.get().store(0, Relaxed);
            Shadow { doorbell, event_index }
        });
        let (offset, transport) = (DOORBELLS + offset, Arc::clone(transport));
        Self {
            index: 0,
            register: transport.doorbell(offset),
            shadow,
            writes: 0,
            offset,
            transport,
        }
    }

    #[inline(always)]
    pub(super) fn index(&self) -> u32 {
        self.index
    }

    /// How often its register was written.
    pub(super) fn writes(&self) -> u64 {
        self.writes
    }

    /// The caller has ordered its accesses to the ring before this.
    #[inline]
    pub(in crate::nvme) fn ring(&mut self, index: u32) {
        if !self.ring_by_store(index) {
            self.ring_by_call(index);
        }
    }

    /// False if ringing takes a call, which must then follow.
    #[inline(always)]
    pub(super) fn ring_by_store(&mut self, index: u32) -> bool {
        if self.shadow.as_ref().is_none_or(|shadow| shadow.advance(self.index, index)) {
            let Some(register) = &self.register else { return false };
            register.write(index);
            self.writes += 1;
        }
        self.index = index;
        true
    }

    #[cold]
    #[inline(never)]
    fn ring_by_call(&mut self, index: u32) {
        (self.index, self.writes) = (index, self.writes + 1);
        self.transport.write(self.offset, index);
    }
}

impl Shadow {
    /// True if the controller wants the register written too.
    #[inline(always)]
    fn advance(&self, old: u32, new: u32) -> bool {
        self.doorbell.get().store(new, Relaxed);
        // Either the controller sees our index, or we see that it has stopped looking.
        barrier::full();
        has_passed(self.event_index.get().load(Relaxed), old, new)
    }
}

/// Whether an index that went from `old` to `new` has passed `event`.
#[inline]
fn has_passed(event: u32, old: u32, new: u32) -> bool {
    event.wrapping_sub(old) < new.wrapping_sub(old)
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
