//! Choosing a policy.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::Load;
use crate::dma::{Error, Mode, PageSize};
use crate::units::ParseError;

/// When buffers are mapped and unmapped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// All of them, from start to end.
    #[default]
    Static,
    /// Before each I/O, and before its completion is seen.
    Strict,
    /// Like `Strict`, but I/Os in flight on one page share its mapping.
    Shared,
    /// Before each I/O at a fresh IOVA; unmapped many in one call.
    Deferred,
    /// Before each I/O; unmapped by another thread.
    Async,
    /// A released mapping is kept for a while, for the next I/O on its pages.
    Optimistic,
    /// A page is pinned on first use, and unpinned by another thread once idle.
    Tracked,
}

impl Policy {
    /// Every policy.
    pub const ALL: &[Self] = &[
        Self::Static,
        Self::Strict,
        Self::Shared,
        Self::Deferred,
        Self::Async,
        Self::Optimistic,
        Self::Tracked,
    ];
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Policy {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let expected = "a policy: static, strict, shared, deferred, async, optimistic or tracked";
        let policy = Self::ALL.iter().find(|policy| text.eq_ignore_ascii_case(&policy.to_string()));
        policy.copied().ok_or_else(|| ParseError::new(text, expected))
    }
}

/// A policy with its limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Protection {
    /// When buffers are mapped.
    pub policy: Policy,
    /// How many released mappings it may hold, from 1 to 1048576.
    pub count: usize,
    /// For how long it may hold one. For [`Policy::Tracked`], the time between scans.
    pub age: Duration,
    /// A CPU on which a polling thread makes the map and unmap calls.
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
    pub(crate) fn check(&self, mode: Option<Mode>, load: &Load) -> Result<(), Error> {
        let senseless = |with, reason| Err(Error::Senseless { policy: self.policy, with, reason });
        let needed = load.bytes_in_flight();
        match (self.policy, self.quota) {
            (Policy::Static, None) if self.sidecore.is_none() => Ok(()),
            (Policy::Static, None) => senseless(
                "dma_sidecore",
                "it makes no calls while I/O runs.\nChoose another policy",
            ),
            (Policy::Static, Some(_)) => {
                senseless("dma_quota", "it keeps everything pinned.\nChoose another policy")
            }
            _ if mode == Some(Mode::Phys) => senseless(
                "dma_mode=phys",
                "without an IOMMU there is nothing to map.\nUse vfio or iommufd",
            ),
            _ if load.page_size == PageSize::Gigantic => senseless(
                "dma_page_size=1g",
                "protection is by page, and all buffers would share one.\nUse 4k or 2m",
            ),
            _ if !(1..=Self::LARGEST_COUNT).contains(&self.count) => {
                senseless("this dma_policy_count", "it is out of range.\nUse 1 to 1048576")
            }
            (_, Some(quota)) if quota < needed => Err(Error::Quota { quota, needed }),
            _ => self.sidecore.map_or(Ok(()), super::sidecore::check),
        }
    }
}

impl Load {
    /// What must be pinned at once, when each I/O has a mapping of its own.
    pub(crate) fn bytes_in_flight(&self) -> u64 {
        (self.depth as u64).saturating_mul((self.pages_per_io as u64) << self.page_size.shift())
    }
}
