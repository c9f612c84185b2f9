//! What is known of a drive without changing it. The fields are those of `nvfio list --json`.

use std::path::PathBuf;

use anyhow::Result;
use nvfio_driver::pci::{Owner, PciDevice};
use serde::Serialize;

use crate::drive::Link;
use crate::record::{Description, SavedDrive};
use crate::setup::Domain;
use crate::usage;

#[derive(Serialize)]
pub struct DriveEntry {
    pub address: String,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub firmware: Option<String>,
    pub emulated: bool,
    pub driver: Option<String>,
    /// Who `nvfio bind --user` gave it to.
    pub user: Option<String>,
    pub iommu_group: Option<u32>,
    pub iommu_domain: Option<String>,
    pub numa_node: Option<u32>,
    pub link: Option<Link>,
    pub namespaces: Vec<NamespaceEntry>,
    /// `None` unless the drive was asked, which takes root.
    pub features: Option<Vec<String>>,
    pub used_by: Vec<String>,
}

#[derive(Serialize)]
pub struct NamespaceEntry {
    pub nsid: u32,
    pub node: Option<PathBuf>,
    pub block_size: u64,
    pub bytes: u64,
    pub format: String,
    pub metadata_size: u64,
    pub zone_size: Option<u64>,
}

impl DriveEntry {
    pub fn of(device: &PciDevice) -> Result<Self> {
        let known = Description::of(device);
        let features = known.as_ref().and_then(|known| known.features.clone());
        let (identity, namespaces) = known.map(|known| (known.identity, known.namespaces)).unzip();
        let namespaces = namespaces.into_iter().flatten().map(|namespace| NamespaceEntry {
            nsid: namespace.nsid,
            format: namespace.format_in_words(),
            metadata_size: namespace.metadata_size,
            zone_size: namespace.zone_size,
            node: (device.owner() == Owner::Kernel).then_some(namespace.block),
            block_size: namespace.block_size,
            bytes: namespace.bytes,
        });
        let group = device.iommu_group();
        Ok(Self {
            address: device.address().to_string(),
            model: identity.as_ref().map(|identity| identity.model.clone()),
            serial: identity.as_ref().map(|identity| identity.serial.clone()),
            firmware: identity.map(|identity| identity.firmware),
            emulated: device.is_emulated(),
            driver: device.driver(),
            user: SavedDrive::of(device.address())?.and_then(|record| Some(record.grant?.user)),
            iommu_group: group.map(|group| group.number()),
            iommu_domain: group.and(Domain::of(device)).map(|domain| domain.to_string()),
            numa_node: device.numa_node(),
            link: Link::of(device),
            namespaces: namespaces.collect(),
            features,
            used_by: usage::visible_uses(device),
        })
    }
}
