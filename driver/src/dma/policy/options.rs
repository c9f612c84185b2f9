//! Choosing a policy.

use std::time::Duration;

use super::sidecore;
use crate::dma::{Access, Error, Mode, PageSize, Policy};
use crate::setting::{COUNT, MODE, PAGE_SIZE, QUOTA, SIDECORE};

/// A policy with its limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Protection {
    /// When buffers are mapped.
    pub policy: Policy,
    /// How many released mappings it may hold, from 1 to 1048576.
    pub count: usize,
    /// For how long it may hold one. For [`Policy::Tracked`], the least that an idle page stays.
    pub age: Duration,
    /// A CPU on which a polling thread makes the map and unmap calls. For a lent drive that
    /// thread is the host's, on the CPU that the host has chosen.
    pub sidecore: Option<usize>,
    /// The most bytes that it keeps pinned.
    pub quota: Option<u64>,
}

impl Default for Protection {
    fn default() -> Self {
        let age = Duration::from_millis(10);
        Self { policy: Policy::Static, count: 256, age, sidecore: None, quota: None }
    }
}

impl Protection {
    /// The highest `count`. Each held mapping needs room among the IOVAs.
    const LARGEST_COUNT: usize = 1 << 20;

    /// Refuses what makes no sense. `mode` is `None` for the simulator.
    pub(crate) fn check(&self, mode: Option<Mode>, usage: &BufferUsage) -> Result<(), Error> {
        let senseless = |with, reason| Err(Error::Senseless { policy: self.policy, with, reason });
        let needed = usage.bytes_in_flight();
        match (self.policy, self.quota) {
            (Policy::Static, None) if self.sidecore.is_none() => Ok(()),
            (Policy::Static | Policy::Copy, None) if self.sidecore.is_some() => senseless(
                SIDECORE.to_string(),
                "it makes no calls while I/O runs.\nChoose another policy",
            ),
            (Policy::Static | Policy::Copy, Some(_)) => senseless(
                QUOTA.to_string(),
                "it pins the same memory throughout.\nChoose another policy",
            ),
            _ if mode == Some(Mode::Phys) => senseless(
                format!("{MODE}=phys"),
                "without an IOMMU there is nothing to map.\nUse vfio or iommufd",
            ),
            (Policy::Copy, _) if usage.page_size.is_gigantic() => senseless(
                format!("{PAGE_SIZE}={}", usage.page_size),
                "its buffers and each of its pools would take a whole page.\nUse 4k or 2m",
            ),
            _ if usage.page_size.is_gigantic() => senseless(
                format!("{PAGE_SIZE}={}", usage.page_size),
                "protection is by page, and all buffers would share one.\nUse 4k or 2m",
            ),
            _ if !(1..=Self::LARGEST_COUNT).contains(&self.count) => {
                senseless(format!("this {COUNT}"), "it is out of range.\nUse 1 to 1048576")
            }
            (_, Some(quota)) if quota < needed => Err(Error::Quota { quota, needed }),
            _ => self.sidecore.map_or(Ok(()), sidecore::check),
        }
    }
}

/// The I/O that a policy must be ready for.
#[derive(Debug, Clone, Copy)]
pub struct BufferUsage {
    /// The unit of protection.
    pub page_size: PageSize,
    /// The pages of buffer memory.
    pub pages: usize,
    /// The most I/Os in flight.
    pub depth: usize,
    /// The most pages that one I/O touches.
    pub pages_per_io: usize,
    /// Every direction that occurs.
    pub access: Access,
}

impl BufferUsage {
    /// What must be pinned at once, when each I/O has a mapping of its own.
    pub(crate) fn bytes_in_flight(&self) -> u64 {
        (self.depth as u64).saturating_mul((self.pages_per_io as u64) << self.page_size.shift())
    }
}
