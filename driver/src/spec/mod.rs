//! NVMe's registers and wire formats. Section numbers are those of NVMe 1.4.

#![forbid(unsafe_code)]

use std::fmt;

/// A namespace's identifier.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nsid(u32);

impl Nsid {
    /// `None` for 0 and for the broadcast value, which name no single namespace (§6.1.2).
    pub fn new(value: u32) -> Option<Self> {
        (value != 0 && value != u32::MAX).then_some(Self(value))
    }

    /// The number.
    pub fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Nsid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
