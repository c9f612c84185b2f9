//! The small types that name DMA's choices.

use std::fmt;
use std::ops::Add;
use std::str::FromStr;

use crate::units::{ParseError, Size, parse_size};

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

/// The size of the pages behind a buffer, and of their IOMMU mappings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PageSize {
    /// 4 KiB.
    Small,
    /// 2 MiB.
    Huge,
    /// 1 GiB.
    Gigantic,
}

impl PageSize {
    /// Every size, smallest first.
    pub const ALL: [Self; 3] = [Self::Small, Self::Huge, Self::Gigantic];

    /// The size in bytes.
    pub const fn bytes(self) -> usize {
        1 << self.shift()
    }

    pub(crate) const fn shift(self) -> u32 {
        match self {
            Self::Small => 12,
            Self::Huge => 21,
            Self::Gigantic => 30,
        }
    }
}

impl fmt::Display for PageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Size(self.bytes() as u64).fmt(f)
    }
}

impl FromStr for PageSize {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let size = Self::ALL.into_iter().find(|size| parse_size(text) == Ok(size.bytes() as u64));
        size.ok_or_else(|| ParseError::new(text, "a page size: 4k, 2m or 1g"))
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
