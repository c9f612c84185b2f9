//! Zones, from the Zoned Namespace Command Set Specification.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::format::index_in_use;
use super::identify::{IdentifyData, Nonsense, field};

/// Where the fields of a namespace's zoned Identify data lie.
pub(crate) mod offset {
    pub(crate) const MAR: usize = 4;
    pub(crate) const MOR: usize = 8;
    pub(crate) const LBAFE: usize = 2816;
}

/// What Zone Management Send does.
pub(crate) mod action {
    pub(crate) const FINISH: u32 = 0x02;
    pub(crate) const RESET: u32 = 0x04;
    /// With another action: on every zone.
    pub(crate) const ON_ALL: u32 = 1 << 8;
}

/// Zone Management Receive's dword 13 for a report that counts only the zones which it holds.
pub(crate) const PARTIAL_REPORT: u32 = 1 << 16;

/// How a namespace is divided into zones, each of which is written from its start to its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Zoning {
    /// The blocks from one zone's start to the next one's.
    pub zone_blocks: u64,
    /// The most zones that can be open, if there is a limit.
    pub most_open: Option<u32>,
    /// The most that can be open or closed.
    pub most_active: Option<u32>,
}

impl Zoning {
    pub(crate) fn decode(namespace: &IdentifyData, zoned: &IdentifyData) -> Result<Self, Nonsense> {
        let zone_blocks: u64 = field(zoned, offset::LBAFE + 16 * index_in_use(namespace)?);
        if !(1..=field(namespace, super::identify::offset::NSZE)).contains(&zone_blocks) {
            return Err("its zone size");
        }
        // They count from 0, and all ones is no limit.
        let limit = |at| field::<u32>(zoned, at).checked_add(1);
        Ok(Self { zone_blocks, most_open: limit(offset::MOR), most_active: limit(offset::MAR) })
    }
}

/// A zone's state. Its discriminant is the specification's code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they are the specification's names")]
pub enum ZoneState {
    Empty = 0x1,
    ImplicitlyOpen = 0x2,
    ExplicitlyOpen = 0x3,
    Closed = 0x4,
    ReadOnly = 0xd,
    Full = 0xe,
    Offline = 0xf,
}

/// One zone, in blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Zone {
    /// Its first block.
    pub start: u64,
    /// How many can be written, which may be fewer than it has.
    pub capacity: u64,
    /// Where the next write goes. In a zone that takes none, it is the end of the capacity.
    pub write_pointer: u64,
    /// Its state.
    pub state: ZoneState,
}

/// An entry of a zone report. The report's header is as long, and starts with their number.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub(crate) struct ZoneDescriptor {
    kind: u8,
    state: u8,
    unused: [u8; 6],
    capacity: u64,
    start: u64,
    write_pointer: u64,
    reserved: [u64; 4],
}

const SEQUENTIAL_WRITE_REQUIRED: u8 = 2;

impl From<Zone> for ZoneDescriptor {
    fn from(Zone { start, capacity, write_pointer, state }: Zone) -> Self {
        let (kind, state) = (SEQUENTIAL_WRITE_REQUIRED, (state as u8) << 4);
        Self { kind, state, unused: [0; 6], capacity, start, write_pointer, reserved: [0; 4] }
    }
}

impl ZoneDescriptor {
    /// `None` unless it can be true of the zone at `start`.
    fn decode(&self, start: u64, zoning: &Zoning) -> Option<Zone> {
        use ZoneState::{Closed, Empty, ExplicitlyOpen, Full, ImplicitlyOpen, Offline, ReadOnly};
        let all = [Empty, ImplicitlyOpen, ExplicitlyOpen, Closed, ReadOnly, Full, Offline];
        let state = all.into_iter().find(|&state| state as u8 == self.state >> 4)?;
        let end = start.checked_add(self.capacity)?;
        let has_pointer = !matches!(state, ReadOnly | Full | Offline);
        let write_pointer = if has_pointer { self.write_pointer } else { end };
        let is_sane = self.kind & 0xf == SEQUENTIAL_WRITE_REQUIRED
            && self.start == start
            && self.capacity <= zoning.zone_blocks
            && (start..=end).contains(&write_pointer);
        is_sane.then_some(Zone { start, capacity: self.capacity, write_pointer, state })
    }
}

/// The zones of a partial report that was asked for from the zone at block `start`.
pub(crate) fn decode_report(report: &[u8], start: u64, zoning: &Zoning) -> Option<Vec<Zone>> {
    let (count, _) = u64::read_from_prefix(report).ok()?;
    let entries = report.chunks_exact(size_of::<ZoneDescriptor>()).skip(1).zip(0..count);
    let decode = |(entry, index): (_, u64)| {
        let start = start.checked_add(index.checked_mul(zoning.zone_blocks)?)?;
        ZoneDescriptor::read_from_bytes(entry).ok()?.decode(start, zoning)
    };
    entries.map(decode).collect::<Option<Vec<_>>>().filter(|zones| !zones.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_taken_only_if_it_can_be_true() {
        let zoning = Zoning { zone_blocks: 100, most_open: None, most_active: None };
        let open = Zone { start: 200, capacity: 90, write_pointer: 210, state: ZoneState::Closed };
        let decode = |count: u64, zone: Zone| {
            let report =
                [count.as_bytes(), &[0; 56], ZoneDescriptor::from(zone).as_bytes()].concat();
            decode_report(&report, 200, &zoning)
        };
        assert_eq!([decode(1, open), decode(9, open)], [Some(vec![open]), Some(vec![open])]);
        let full = Zone { write_pointer: u64::MAX, state: ZoneState::Full, ..open };
        assert_eq!(decode(1, full), Some(vec![Zone { write_pointer: 290, ..full }]));
        for wrong in [
            Zone { start: 300, ..open },
            Zone { capacity: 101, ..open },
            Zone { write_pointer: 291, ..open },
        ] {
            assert_eq!(decode(1, wrong), None);
        }
        assert_eq!(decode(0, open), None);
    }
}
