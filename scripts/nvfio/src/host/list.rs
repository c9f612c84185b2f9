//! `nvfio list`.

use std::path::PathBuf;

use anyhow::Result;
use comfy_table::{Table, presets};
use nvfio_driver::pci::{Owner, PciDevice};
use serde::Serialize;

use super::drive::Link;
use super::record::{Description, Record};
use super::setup::Domain;
use super::usage;

#[derive(clap::Args)]
pub(crate) struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Entry {
    address: String,
    model: Option<String>,
    serial: Option<String>,
    firmware: Option<String>,
    emulated: bool,
    driver: Option<String>,
    /// Who `nvfio bind --user` gave it to.
    user: Option<String>,
    iommu_group: Option<u32>,
    iommu_domain: Option<String>,
    numa_node: Option<u32>,
    link: Option<Link>,
    namespaces: Vec<NamespaceEntry>,
    used_by: Vec<String>,
}

#[derive(Serialize)]
struct NamespaceEntry {
    nsid: u32,
    node: Option<PathBuf>,
    block_size: u64,
    bytes: u64,
}

impl Entry {
    fn of(device: &PciDevice) -> Result<Self> {
        let (identity, namespaces) =
            Description::of(device).map(|known| (known.identity, known.namespaces)).unzip();
        let namespaces = namespaces.into_iter().flatten().map(|namespace| NamespaceEntry {
            nsid: namespace.nsid,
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
            user: Record::of(device.address())?.and_then(|record| Some(record.grant?.user)),
            iommu_group: group.map(|group| group.number()),
            iommu_domain: group.and(Domain::of(device)).map(|domain| domain.to_string()),
            numa_node: device.numa_node(),
            link: Link::of(device),
            namespaces: namespaces.collect(),
            used_by: usage::uses(device),
        })
    }

    fn row(&self) -> [String; 8] {
        fn or_dash(value: Option<impl ToString>) -> String {
            value.map_or_else(|| "-".to_owned(), |value| value.to_string())
        }
        fn aside(value: Option<&String>) -> String {
            value.map(|value| format!(" ({value})")).unwrap_or_default()
        }
        let namespace = |namespace: &NamespaceEntry| {
            let NamespaceEntry { nsid, node, block_size, bytes } = namespace;
            let node = node.as_ref().map(|node| format!(" {}", node.display())).unwrap_or_default();
            format!("{nsid}:{node} {:.2} GB, {block_size} B", *bytes as f64 / 1e9)
        };
        [
            self.address.clone(),
            or_dash(self.model.as_ref()) + &aside(self.serial.as_ref()),
            or_dash(self.driver.as_ref()) + &aside(self.user.as_ref()),
            or_dash(self.iommu_group) + &aside(self.iommu_domain.as_ref()),
            or_dash(self.numa_node),
            or_dash(self.link.map(|link| format!("{} GT/s x{}", link.gigatransfers, link.width))),
            self.namespaces.iter().map(namespace).collect::<Vec<_>>().join("\n"),
            or_dash((!self.used_by.is_empty()).then(|| self.used_by.join("\n"))),
        ]
    }
}

impl List {
    pub(super) fn run(self) -> Result<String> {
        let entries: Vec<_> = PciDevice::all().iter().map(Entry::of).collect::<Result<_>>()?;
        if self.json {
            return Ok(serde_json::to_string_pretty(&serde_json::json!({"drives": entries}))?);
        }
        if entries.is_empty() {
            return Ok("No NVMe drives. The guest has some: nvfio vm -- nvfio list".to_owned());
        }
        let header =
            ["ADDRESS", "MODEL", "DRIVER", "IOMMU GROUP", "NUMA", "LINK", "NAMESPACES", "USE"];
        let mut table = Table::new();
        table.load_preset(presets::NOTHING).set_header(header);
        table.add_rows(entries.iter().map(Entry::row));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        Ok(table.trim_fmt())
    }
}
