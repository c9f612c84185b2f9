//! How much I/O a PCIe link can carry.

use crate::format::fio::Direction;
use crate::format::run::Link;

/// From this share of the ceiling on, the link may be what limits a cell. The ceiling leaves out
/// framing and flow control, which take up to an eighth.
pub(crate) const NEAR_CEILING: f64 = 0.85;

/// The payload size of most drives, for where the real one could not be read.
const USUAL_PAYLOAD: u32 = 256;

/// The smallest header of a packet with data.
const HEADER: f64 = 12.0;
const SUBMISSION_ENTRY: f64 = 64.0;
const COMPLETION_ENTRY: f64 = 16.0;

impl Link {
    /// In each direction, after line coding.
    pub(crate) fn bytes_per_second(self) -> f64 {
        let coding = match self.gigatransfers {
            ..8.0 => 8.0 / 10.0,
            8.0..64.0 => 128.0 / 130.0,
            _ => 242.0 / 256.0,
        };
        self.gigatransfers * 1e9 * f64::from(self.width) * coding / 8.0
    }

    pub(crate) fn payload(self) -> u32 {
        self.max_payload.unwrap_or(USUAL_PAYLOAD)
    }

    /// The most I/Os a second of `bytes` each. Reads share the way up with completion entries, and
    /// writes the way down with submission entries. Trims carry no data.
    pub(crate) fn ceiling(self, direction: Direction, bytes: f64) -> Option<f64> {
        let entry = match direction {
            Direction::Read => COMPLETION_ENTRY,
            Direction::Write => SUBMISSION_ENTRY,
            Direction::Trim => return None,
        };
        let packets = (bytes / f64::from(self.payload())).ceil() + 1.0;
        Some(self.bytes_per_second() / (bytes + entry + packets * HEADER))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Würth (2024) filled such a link, of 3.938 GB/s, with about 890k writes a second.
    #[test]
    fn the_ceiling_lies_just_above_what_a_full_link_was_seen_to_carry() {
        let link = Link { gigatransfers: 8.0, width: 4, max_payload: Some(256) };
        assert_eq!((link.bytes_per_second() / 1e6).round(), 3938.0);
        let ceiling = link.ceiling(Direction::Write, 4096.0).unwrap();
        assert!((890e3..910e3).contains(&ceiling), "{ceiling}");

        let small_packets = Link { max_payload: Some(128), ..link };
        assert!(small_packets.ceiling(Direction::Write, 4096.0).unwrap() < 870e3);
        assert_eq!(Link { gigatransfers: 5.0, ..link }.bytes_per_second(), 2e9);
    }
}
