//! What the NVMe layer needs of a controller, real or simulated, beside DMA.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use crate::sys::event::Event;
use crate::sys::mmio::Register;

/// A controller's registers, and its right to reach memory.
pub(crate) trait Transport: Send + Sync {
    /// All ones where nothing answers.
    fn read(&self, offset: usize) -> u32;

    fn write(&self, offset: usize, value: u32);

    /// A simulated controller has no thread to post the completions that are due by `now`, and does
    /// so here. It returns when the queue's next one is due.
    fn advance(&self, _queue: u16, _now: Instant) -> Option<Instant> {
        None
    }

    /// How many bytes of registers there are.
    fn size(&self) -> usize;

    /// The doorbell at `offset`, if a store rings it. One that has none is rung by `write`.
    fn doorbell(&self, offset: usize) -> Option<Register>;

    /// Once this returns, no doorbell write reaches the controller, whichever thread makes it.
    fn revoke_doorbells(&self);

    /// Lets the controller do DMA, or cuts it off.
    fn allow_dma(&self, allowed: bool) -> io::Result<()>;

    /// A function-level reset, or whichever the kernel has that touches no other device.
    fn reset_function(&self) -> io::Result<()>;

    /// How many MSI-X vectors can be had.
    fn vectors(&self) -> u16;

    /// Switches the first `count` of them on. They signal nothing yet.
    fn enable_vectors(&self, count: u16) -> io::Result<()>;

    /// Has an enabled vector signal `event`, or nothing.
    fn route_vector(&self, vector: u16, event: Option<&Arc<Event>>) -> io::Result<()>;
}
