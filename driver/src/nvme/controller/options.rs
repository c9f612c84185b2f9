use std::time::Duration;

use crate::dma::PageSize;

/// How to set a controller up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ControllerOptions {
    /// Use shadow doorbells if the controller offers them.
    pub shadow_doorbells: bool,
    /// An admin command's deadline; at least five seconds.
    pub timeout: Duration,
    /// The most bytes of this machine's memory that the drive gets, if it asks for a host memory
    /// buffer. The default is Linux's, 128 MiB.
    pub host_memory_limit: usize,
    /// The pages behind that buffer, which the drive reaches through the IOMMU at every I/O.
    /// [`Mode::Phys`](crate::Mode::Phys) always has hugepages.
    pub host_memory_page_size: PageSize,
}

impl Default for ControllerOptions {
    fn default() -> Self {
        Self {
            shadow_doorbells: true,
            timeout: Duration::from_secs(30),
            host_memory_limit: 128 << 20,
            host_memory_page_size: PageSize::base(),
        }
    }
}
