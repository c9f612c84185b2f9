//! The formats that a simulated or emulated drive can be given.

use std::str::FromStr;

use crate::spec::{Format, PiFormat};
use crate::units::{ParseError, parse_size};

const DEFAULT_ZONE_SIZE: u64 = 4 << 20;

/// What a drive's namespaces have beyond plain blocks.
///
/// Parsed from a list such as `metadata=16,pi=1,guard=64` or `zoned,zone-capacity=3m`, with commas
/// or plus signs between the settings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriveFormat {
    /// `metadata=BYTES` with each block.
    pub metadata_size: u16,
    /// `extended`: it follows the block's data.
    pub is_extended: bool,
    /// `pi=TYPE` of protection information, from 1 to 3; 0 is none.
    pub pi_type: u8,
    /// `pi-first`: the tuple starts the metadata.
    pub is_pi_first: bool,
    /// `guard=64`, and not 16 bits.
    pub has_wide_guard: bool,
    /// `zone-size=SIZE`, or `zoned` for 4 MiB.
    pub zone_size: Option<u64>,
    /// `zone-capacity=SIZE`, if less than all of a zone can be written.
    pub zone_capacity: Option<u64>,
    /// `max-open=N` zones; 0 is no limit.
    pub most_open: u32,
    /// `max-active=N` zones.
    pub most_active: u32,
    /// `fdp=N` placement identifiers; 0 is no flexible data placement.
    pub placement_ids: u8,
    /// The directive that carries those was never enabled.
    pub(crate) ignores_placement: bool,
}

impl DriveFormat {
    /// The settings, for a message.
    pub const SETTINGS: &str = "metadata=, extended, pi=, pi-first, guard=, zoned, zone-size=, \
                                zone-capacity=, max-open=, max-active= and fdp=";

    /// Takes one setting. False if there is no such setting.
    pub fn set(&mut self, setting: &str) -> Result<bool, ParseError> {
        fn number<T: FromStr>(text: &str) -> Result<T, ParseError> {
            text.parse().map_err(|_| ParseError::new(text, "a whole number within its range"))
        }
        match setting.split_once('=').map_or((setting, None), |(key, value)| (key, Some(value))) {
            ("metadata", Some(bytes)) => self.metadata_size = number(bytes)?,
            ("extended", None) => self.is_extended = true,
            ("pi", Some(kind @ ("0" | "1" | "2" | "3"))) => self.pi_type = number(kind)?,
            ("pi", Some(kind)) => return Err(ParseError::new(kind, "a type: 1, 2 or 3")),
            ("pi-first", None) => self.is_pi_first = true,
            ("guard", Some(bits @ ("16" | "64"))) => self.has_wide_guard = bits == "64",
            ("guard", Some(bits)) => return Err(ParseError::new(bits, "a guard's bits: 16 or 64")),
            ("zoned", None) => self.zone_size = self.zone_size.or(Some(DEFAULT_ZONE_SIZE)),
            ("zone-size", Some(size)) => self.zone_size = Some(parse_size(size)?),
            ("zone-capacity", Some(size)) => self.zone_capacity = Some(parse_size(size)?),
            ("max-open", Some(count)) => self.most_open = number(count)?,
            ("max-active", Some(count)) => self.most_active = number(count)?,
            ("fdp", Some(count)) => self.placement_ids = number(count)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Says what is wrong, if the settings do not go together on blocks of `block_size` bytes.
    pub fn check(&self, block_size: u64) -> Result<(), &'static str> {
        let (has_pi, zone) = (self.pi_type != 0, self.zone_size.unwrap_or(0));
        let is_blocks = |size: u64| size > 0 && size.is_multiple_of(block_size);
        let limits_zones = self.zone_capacity.is_some() || self.most_open | self.most_active != 0;
        let faults = [
            (self.is_extended && self.metadata_size == 0, "extended needs metadata="),
            (!has_pi && (self.is_pi_first || self.has_wide_guard), "pi-first and guard= need pi="),
            (
                has_pi && self.metadata_size < if self.has_wide_guard { 16 } else { 8 },
                "pi= needs metadata=8 or more, and with guard=64 metadata=16",
            ),
            (limits_zones && zone == 0, "zone-capacity=, max-open= and max-active= need zoned"),
            (
                !self.zone_size.iter().chain(&self.zone_capacity).copied().all(is_blocks),
                "a zone's size and capacity must be whole blocks",
            ),
            (
                self.zone_capacity.is_some_and(|it| it > zone),
                "zone-capacity= is above the zone size",
            ),
            (
                self.most_active != 0 && self.most_open > self.most_active,
                "max-open= is above max-active=",
            ),
            (zone != 0 && self.placement_ids != 0, "a drive takes one of zoned and fdp="),
        ];
        faults.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, fault)| Err(fault))
    }

    /// That of its blocks, if each has `data_size` bytes of data.
    pub fn blocks(&self, data_size: usize) -> Format {
        let pi = (self.pi_type != 0).then_some(PiFormat {
            pi_type: self.pi_type,
            guard_bits: if self.has_wide_guard { 64 } else { 16 },
            storage_tag_bits: 0,
            is_first: self.is_pi_first,
        });
        Format {
            data_size,
            metadata_size: self.metadata_size.into(),
            is_extended: self.is_extended,
            pi,
        }
    }
}

impl FromStr for DriveFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut format = Self::default();
        for setting in text.split([',', '+']).filter(|&setting| setting != "plain") {
            if !format.set(setting).map_err(|error| format!("{setting}: {error}"))? {
                return Err(format!("\"{setting}\" is none of plain, {}", Self::SETTINGS));
            }
        }
        format.check(4096)?;
        Ok(format)
    }
}
