//! What the NVMe layer needs of a controller, real or simulated, beside DMA.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use crate::sys::event::EventFd;
use crate::sys::mmio::Register;

const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const INTX_DISABLE: u16 = 1 << 10;
/// Set only where nothing answers. Under VFIO the register then is not all ones, as one bit is emulated.
pub(crate) const COMMAND_RESERVED: u16 = 0xf800;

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

    /// The PCI Command register.
    fn command(&self) -> io::Result<u16>;

    fn set_command(&self, command: u16) -> io::Result<()>;

    /// Lets the controller do DMA, or cuts it off. Fails with `NotConnected`, and writes nothing,
    /// while the function does not answer.
    fn allow_dma(&self, allowed: bool) -> io::Result<()> {
        let command = self.command()?;
        if command & COMMAND_RESERVED != 0 {
            return Err(io::ErrorKind::NotConnected.into());
        }
        // The admin queue cannot be created without interrupts, so they are stopped here.
        let command = (command & !BUS_MASTER) | MEMORY_SPACE | INTX_DISABLE;
        self.set_command(if allowed { command | BUS_MASTER } else { command })
    }

    /// A function-level reset, or whichever the kernel has that touches no other device.
    fn reset_function(&self) -> io::Result<()>;

    /// How many MSI-X vectors can be had.
    fn vectors(&self) -> u16;

    /// Switches the first `count` of them on. They signal nothing yet.
    fn enable_vectors(&self, count: u16) -> io::Result<()>;

    /// Has an enabled vector signal `event`, or nothing.
    fn route_vector(&self, vector: u16, event: Option<&Arc<EventFd>>) -> io::Result<()>;
}
