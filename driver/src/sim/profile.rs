//! Two real machines, as parameters of the simulator's model.
//!
//! The figures are from A. S. Würth, *Effects of Linux VFIO for User Space I/O* (TU München, 2024),
//! and from the raw data that he published with it.

use std::str::FromStr;
use std::time::Duration;

use crate::units::ParseError;

/// A machine for the simulator to be a model of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// A Xeon E5-2660v2 with a Samsung 970 Evo Plus.
    Xeon,
    /// An EPYC 7713 with a Samsung PM9A3.
    Epyc,
}

/// Times are in nanoseconds, as a host that polls sees them.
pub(super) struct Hardware {
    /// For pages of 4 KiB, 2 MiB and 1 GiB.
    pub(super) iotlb_entries: [usize; 3],
    pub(super) miss_cost: Duration,
    /// A cell of flash holds three bits, and each takes its own time to sense.
    pub(super) flash_reads: [f64; 3],
    /// The share of reads that must wait or be repeated, and the mean time that this adds.
    pub(super) slow_reads: (f64, f64),
    pub(super) cached_write: f64,
    /// The same for less than 4 KiB.
    pub(super) partial_write: f64,
    /// The standard deviation of a read from one kind of page, and of a write.
    pub(super) jitter: [f64; 2],
    pub(super) link_bytes_per_ns: f64,
}

impl Profile {
    pub(super) fn hardware(self) -> &'static Hardware {
        const XEON: Hardware = Hardware {
            // The thesis has no figure for 1 GiB pages.
            iotlb_entries: [64, 64, 64],
            miss_cost: Duration::from_nanos(235),
            flash_reads: [62_300.0, 66_500.0, 78_900.0],
            slow_reads: (0.002, 20_000.0),
            cached_write: 7260.0,
            partial_write: 8050.0,
            jitter: [500.0, 120.0],
            link_bytes_per_ns: 3.938,
        };
        const EPYC: Hardware = Hardware {
            iotlb_entries: [256, 64, 32],
            miss_cost: Duration::from_nanos(70),
            flash_reads: [55_640.0, 55_640.0, 65_540.0],
            slow_reads: (0.0005, 20_000.0),
            cached_write: 7180.0,
            partial_write: 7090.0,
            jitter: [300.0, 120.0],
            link_bytes_per_ns: 7.877,
        };
        match self {
            Self::Xeon => &XEON,
            Self::Epyc => &EPYC,
        }
    }
}

impl FromStr for Profile {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match &*text.to_ascii_lowercase() {
            "xeon" => Ok(Self::Xeon),
            "epyc" => Ok(Self::Epyc),
            _ => Err(ParseError::new(text, "a profile: xeon or epyc")),
        }
    }
}
