//! The names by which people point at a namespace.

use std::fmt;
use std::str::FromStr;

use crate::pci::PciAddress;
use crate::spec::Nsid;
use crate::units::ParseError;

/// A controller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Drive {
    /// A real one.
    Pci(PciAddress),
    /// The simulated one.
    Sim,
}

impl fmt::Display for Drive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pci(address) => address.fmt(f),
            Self::Sim => f.pad("sim"),
        }
    }
}

/// `0000.01.00.0[/NSID]` in any spelling of [`PciAddress`], `sim[/NSID]`, or SPDK's
/// `trtype=PCIe traddr=0000.01.00.0 ns=1`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeviceName {
    /// The controller.
    pub drive: Drive,
    /// Its namespace; `None` is the first active one.
    pub nsid: Option<Nsid>,
}

impl DeviceName {
    fn parse_plain(text: &str) -> Option<Self> {
        let (drive, nsid) = match text.split_once('/') {
            Some((drive, nsid)) => (drive, Some(parse_nsid(nsid)?)),
            None => (text, None),
        };
        let drive = if drive == "sim" { Drive::Sim } else { Drive::Pci(drive.parse().ok()?) };
        Some(Self { drive, nsid })
    }

    fn parse_spdk(text: &str) -> Option<Self> {
        let (mut address, mut nsid) = (None, None);
        for pair in text.split_whitespace() {
            let (key, value) = pair.split_once('=')?;
            match key.to_ascii_lowercase().as_str() {
                "trtype" if value.eq_ignore_ascii_case("pcie") => {}
                "traddr" if address.is_none() => address = Some(value.parse().ok()?),
                "ns" if nsid.is_none() => nsid = Some(parse_nsid(value)?),
                _ => return None,
            }
        }
        Some(Self { drive: Drive::Pci(address?), nsid })
    }
}

fn parse_nsid(text: &str) -> Option<Nsid> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| Nsid::new(text.parse().ok()?))?
}

impl FromStr for DeviceName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let name =
            if text.contains('=') { Self::parse_spdk(text) } else { Self::parse_plain(text) };
        name.ok_or_else(|| {
            ParseError::new(text, "a drive such as 0000.01.00.0, 0000.01.00.0/NSID or sim")
        })
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nsid {
            Some(nsid) => write!(f, "{}/{nsid}", self.drive),
            None => self.drive.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn accepted_spellings() {
        for (text, meaning) in [
            ("0000.01.00.0", "0000:01:00.0"),
            ("0000:0A:1f.7/12", "0000:0a:1f.7/12"),
            (r"0000\:01\:00.0", "0000:01:00.0"),
            ("01.00.0/1", "0000:01:00.0/1"),
            ("10000.e1.00.0", "10000:e1:00.0"),
            ("trtype=PCIe traddr=0000.01.00.0 ns=2", "0000:01:00.0/2"),
            ("traddr=01.00.0  trtype=pcie", "0000:01:00.0"),
            ("sim/2", "sim/2"),
        ] {
            assert_eq!(text.parse::<DeviceName>().map(|name| name.to_string()), Ok(meaning.into()));
        }
    }

    #[test]
    fn refused_spellings() {
        for text in [
            "",
            "0000",
            "00.0",
            "0000.01.20.0",
            "0000.01.00.8",
            "0000.+1.00.0",
            "0000.01.00.0/0",
            "0000.01.00.0/",
            "0000.01.00.0/4294967295",
            "/dev/nvme0n1",
            "trtype=TCP traddr=01.00.0",
            "trtype=PCIe traddr=01.00.0 traddr=02.00.0",
        ] {
            assert!(text.parse::<DeviceName>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2048))]

        #[test]
        fn whatever_parses_reads_back(
            text in r"(traddr=)?([0-9a-fé]{0,2}[.:\\]){2,3}[0-9](/[0-9]{0,11}| ns=.)?|\PC*"
        ) {
            if let Ok(name) = text.parse::<DeviceName>() {
                prop_assert_eq!(name.to_string().parse(), Ok(name));
            }
        }
    }
}
