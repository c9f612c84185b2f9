//! Page sizes on machines whose ordinary pages may not be 4 KiB.

use std::fmt;
use std::str::FromStr;

use crate::sys::process::base_page_size;
use crate::units::{ParseError, Size, parse_size};

/// The size of the pages behind a buffer, and of their IOMMU mappings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageSize {
    shift: u32,
}

impl PageSize {
    /// 4 KiB, the ordinary page of most machines.
    pub const SMALL: Self = Self { shift: 12 };
    /// 2 MiB, which every machine has.
    pub const HUGE: Self = Self { shift: 21 };
    /// 1 GiB.
    pub const GIGANTIC: Self = Self { shift: 30 };

    /// This machine's ordinary pages.
    pub fn base() -> Self {
        Self { shift: base_page_size().ilog2() }
    }

    /// This machine's, smallest first.
    pub fn all() -> Vec<Self> {
        Self::base().family()
    }

    /// Those of them that are a level of a page table, and so can be one IOMMU mapping. The others
    /// are runs of smaller entries.
    pub fn levels() -> Vec<Self> {
        let base = Self::base();
        base.family().into_iter().filter(|size| size.is_level_above(base)).collect()
    }

    /// The sizes that Linux has beside this ordinary one, but for hugepages below 2 MiB.
    fn family(self) -> Vec<Self> {
        let shifts: &[u32] = match self.shift {
            14 => &[14, 21, 25, 30],
            16 => &[16, 21, 29, 34],
            _ => &[12, 21, 30],
        };
        shifts.iter().map(|&shift| Self { shift }).collect()
    }

    fn is_level_above(self, base: Self) -> bool {
        (self.shift - base.shift).is_multiple_of(base.entries_per_table().ilog2())
    }

    /// In a page table that is one page of this size.
    pub(crate) fn entries_per_table(self) -> usize {
        self.bytes() / size_of::<u64>()
    }

    /// One of this machine's, or of a machine with 4 KiB pages.
    pub fn from_bytes(bytes: u64) -> Option<Self> {
        let mut known = Self::all().into_iter().chain(Self::SMALL.family());
        known.find(|size| size.bytes() as u64 == bytes)
    }

    /// The size in bytes.
    pub const fn bytes(self) -> usize {
        1 << self.shift
    }

    pub(crate) const fn shift(self) -> u32 {
        self.shift
    }

    /// Whether such pages come from one of the kernel's hugepage pools.
    pub const fn is_huge(self) -> bool {
        self.shift >= Self::HUGE.shift
    }

    /// Whether a page is too much for one queue, so that those of an address space share it.
    pub const fn is_gigantic(self) -> bool {
        self.bytes() >= 512 << 20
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
        let expected = match Self::base().shift {
            14 => "a page size: 16k, 2m, 32m or 1g",
            16 => "a page size: 64k, 2m, 512m or 16g",
            _ => "a page size: 4k, 2m or 1g",
        };
        parse_size(text)
            .ok()
            .and_then(Self::from_bytes)
            .ok_or_else(|| ParseError::new(text, expected))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_level_of_the_page_table_is_one_mapping() {
        let levels = |shift| {
            let base = PageSize { shift };
            let levels = base.family().into_iter().filter(|size| size.is_level_above(base));
            levels.map(|size| size.to_string()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!([12, 14, 16].map(levels), ["4k 2m 1g", "16k 32m", "64k 512m"]);
    }
}
