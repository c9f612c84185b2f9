use std::fmt;
use std::str::FromStr;

use crate::units::ParseError;

/// A PCI function, shown as `0000:01:00.0`.
///
/// Parsing also takes dots or escaped colons for the colons, either letter case, five-digit
/// domains, and no domain at all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    bus: u32,
    device: u32,
    function: u32,
}

impl PciAddress {
    /// `0000.01.00.0`: the form for fio, which splits file names at colons.
    pub fn dotted(self) -> String {
        self.to_string().replace(':', ".")
    }

    /// The 16 bits by which an IOMMU knows its DMA.
    pub fn requester_id(self) -> u16 {
        (self.to_bits() & 0xffff) as u16
    }

    /// The domain, then the 16 bits of a PCI routing ID.
    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.domain) << 16 | u64::from(self.bus << 8 | self.device << 3 | self.function)
    }

    /// Bits above the domain's are ignored.
    #[expect(clippy::cast_possible_truncation, reason = "each field takes its own bits")]
    pub(crate) fn from_bits(bits: u64) -> Self {
        let (domain, id) = ((bits >> 16) as u32, bits as u32);
        Self { domain, bus: id >> 8 & 0xff, device: id >> 3 & 0x1f, function: id & 7 }
    }

    fn parse(text: &str) -> Option<Self> {
        let hex = |digits: &str, largest: u32| {
            let plain = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
            u32::from_str_radix(digits, 16).ok().filter(|&value| plain && value <= largest)
        };
        let text = text.replace(r"\:", ":");
        let (domain, bus, device, function) = match text.split([':', '.']).collect::<Vec<_>>()[..] {
            [domain, bus, device, function] => (domain, bus, device, function),
            [bus, device, function] => ("0", bus, device, function),
            _ => return None,
        };
        Some(Self {
            domain: hex(domain, u32::MAX)?,
            bus: hex(bus, 0xff)?,
            device: hex(device, 0x1f)?,
            function: hex(function, 7)?,
        })
    }
}

impl FromStr for PciAddress {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text).ok_or_else(|| ParseError::new(text, "a PCI address such as 0000:01:00.0"))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        f.pad(&format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
    }
}
