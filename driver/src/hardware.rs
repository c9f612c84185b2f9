//! What the NVMe layer needs of a controller, real or simulated, beside DMA.

use std::io;
use std::ptr::NonNull;

/// A controller's registers, and its right to reach memory.
pub(crate) trait Hardware: Send + Sync {
    /// All ones where nothing answers.
    fn read(&self, offset: usize) -> u32;

    fn write(&self, offset: usize, value: u32);

    /// How many bytes of registers there are.
    fn size(&self) -> usize;

    /// The register's address, valid as long as `self`, if a plain store does all that
    /// [`write`](Self::write) does. The I/O path then makes no call.
    fn address_of(&self, offset: usize) -> Option<NonNull<u32>>;

    /// Lets the controller do DMA, or cuts it off.
    fn allow_dma(&self, allowed: bool) -> io::Result<()>;
}
