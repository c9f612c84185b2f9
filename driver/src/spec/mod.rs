//! NVMe's registers and wire formats. Section numbers are those of NVMe 1.4.

#![forbid(unsafe_code)]

#[cfg(target_endian = "big")]
compile_error!("the wire formats are laid out for little-endian hosts");

pub(crate) mod command;
pub(crate) mod format;
pub(crate) mod health;
pub(crate) mod identify;
pub(crate) mod pi;
mod raw;
pub(crate) mod registers;
pub(crate) mod retry;
pub(crate) mod sgl;
mod status;
pub(crate) mod zones;

use std::fmt;

pub use format::{Format, PiFormat};
pub use health::Health;
pub use pi::{PiError, PiField, PiOptions};
pub use raw::RawCommand;
pub use status::Status;
pub use zones::{Zone, ZoneState, Zoning};

/// The memory page size that we configure (CC.MPS = 0), which is what PRP entries count in.
pub(crate) const PAGE: usize = 4096;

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
