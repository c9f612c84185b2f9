//! The small types that name DMA's choices.

use std::fmt;
use std::ops::Add;
use std::str::FromStr;

use super::PageSize;
use crate::sys::DmaMapping;
use crate::units::ParseError;

/// How a device addresses memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    /// Physical addresses: no protection at all.
    Phys,
    /// Through the IOMMU, set up with VFIO's container and group.
    Vfio,
    /// Through the IOMMU, set up with IOMMUFD.
    Iommufd,
}

impl Mode {
    /// Every mode.
    pub const ALL: [Self; 3] = [Self::Phys, Self::Vfio, Self::Iommufd];
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Phys => "phys",
            Self::Vfio => "vfio",
            Self::Iommufd => "iommufd",
        })
    }
}

impl FromStr for Mode {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mode = Self::ALL.into_iter().find(|mode| text.eq_ignore_ascii_case(&mode.to_string()));
        mode.ok_or_else(|| ParseError::new(text, "a mode: phys, vfio or iommufd"))
    }
}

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
    /// Never. The drive reaches only a pool that is mapped once, through which each I/O is copied.
    Copy,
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
        Self::Copy,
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
        let expected =
            "a policy: static, strict, shared, deferred, async, optimistic, tracked or copy";
        let policy = Self::ALL.iter().find(|policy| text.eq_ignore_ascii_case(&policy.to_string()));
        policy.copied().ok_or_else(|| ParseError::new(text, expected))
    }
}

/// What a device may do with memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Read it, as for a write to the drive.
    DeviceReads,
    /// Write it, as for a read from the drive.
    DeviceWrites,
    /// Both.
    Both,
}

impl Access {
    #[inline]
    pub(crate) fn allows(self, wanted: Self) -> bool {
        self == Self::Both || self == wanted
    }

    pub(crate) fn mapping(self, host: u64, iova: u64, len: u64) -> DmaMapping {
        let (readable, writable) = (self != Self::DeviceWrites, self != Self::DeviceReads);
        DmaMapping { host, iova, len, readable, writable }
    }
}

/// An address as a device uses it: virtual behind an IOMMU, physical in `phys`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Iova(pub(crate) u64);

impl Add<usize> for Iova {
    type Output = Self;

    #[inline]
    fn add(self, offset: usize) -> Self {
        Self(self.0 + offset as u64)
    }
}

/// Where a device finds each byte of a region.
///
/// A table of 2 MiB runs, even where they follow one another: every mode then takes the same few
/// instructions, and none is favoured.
#[derive(Debug, Clone, Default)]
pub(crate) struct AddressMap(Box<[Iova]>);

impl AddressMap {
    pub(crate) const RUN: usize = PageSize::HUGE.bytes();

    pub(super) fn contiguous(start: Iova, len: usize) -> Self {
        Self((0..len).step_by(Self::RUN).map(|offset| start + offset).collect())
    }

    pub(super) fn from_runs(runs: Box<[Iova]>) -> Self {
        Self(runs)
    }

    #[inline]
    pub(crate) fn iova(&self, offset: usize) -> Iova {
        self.0[offset / Self::RUN] + offset % Self::RUN
    }
}
