//! The IOMMU in front of a drive, as far as the kernel shows it.

use std::collections::BTreeMap;
use std::fs;

use nvfio_driver::pci::PciDevice;
use nvfio_util::{attribute, link_name, names_in};
use serde::Serialize;

/// Bits of VT-d's extended capability register.
const INTEL_FEATURES: [(u32, &str); 5] = [
    (2, "device IOTLBs"),
    (3, "interrupt remapping"),
    (43, "scalable mode"),
    (46, "second-stage tables"),
    (47, "first-stage tables"),
];
const FIRST_EXTENDED_CAPABILITY: usize = 0x100;
const ATS_CAPABILITY: u16 = 0x000f;

#[derive(Serialize)]
pub struct DriveIommu {
    /// Such as `dmar0`.
    pub unit: String,
    /// The type of the drive's default domain.
    pub domain: Option<String>,
    /// The unit's capability registers, under their names in sysfs.
    pub registers: BTreeMap<String, String>,
    pub offers: Vec<&'static str>,
    /// Whether the drive caches translations itself. `None` if it cannot.
    pub ats: Option<bool>,
}

impl DriveIommu {
    pub fn of(device: &PciDevice) -> Option<Self> {
        let unit = device.path().join("iommu");
        let folders = ["intel-iommu", "amd-iommu"].map(|vendor| unit.join(vendor));
        let registers = folders.iter().flat_map(|folder| {
            names_in(folder)
                .into_iter()
                .filter_map(|name| Some((attribute(folder.join(&name))?, name)))
        });
        let registers: BTreeMap<String, String> =
            registers.map(|(value, name)| (name, value)).collect();
        let extended = registers.get("ecap").and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let offers =
            INTEL_FEATURES.into_iter().filter(|(bit, _)| extended.unwrap_or(0) >> bit & 1 != 0);
        Some(Self {
            unit: link_name(&unit)?,
            domain: device.binding().domain_type,
            offers: offers.map(|(_, name)| name).collect(),
            registers,
            ats: fs::read(device.path().join("config")).ok().and_then(|config| ats(&config)),
        })
    }
}

/// Whether Address Translation Services are on, from a function's configuration space.
fn ats(config: &[u8]) -> Option<bool> {
    let word = |at: usize| Some(u16::from_le_bytes(*config.get(at..)?.first_chunk()?));
    let next = |&at: &usize| Some(usize::from(word(at + 2)? >> 4)).filter(|&next| next != 0);
    let mut list = std::iter::successors(Some(FIRST_EXTENDED_CAPABILITY), next).take(config.len());
    let found = list.find(|&at| word(at) == Some(ATS_CAPABILITY))?;
    Some(word(found + 6)? >> 15 != 0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn ats_is_found_behind_other_capabilities_and_a_loop_ends() {
        let mut config = [0; 4096];
        config[0x100..][..4].copy_from_slice(&0x1481_0001_u32.to_le_bytes());
        config[0x148..][..8].copy_from_slice(&[0x0f, 0, 0x01, 0x10, 0x20, 0, 0, 0x80]);
        assert_eq!(super::ats(&config), Some(true));
        config[0x14f] = 0;
        assert_eq!(super::ats(&config), Some(false));
        config[0x148] = 0x0e;
        assert_eq!([super::ats(&config), super::ats(&config[..64])], [None; 2]);
    }
}
