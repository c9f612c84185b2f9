//! `nvfio list`.

use anyhow::Result;
use comfy_table::{Table, presets};
use nvfio_driver::pci::PciDevice;
use nvfio_host::inventory::{DriveEntry, NamespaceEntry};
use nvfio_report::capacity;

#[derive(clap::Args)]
pub(crate) struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub(crate) fn run(self) -> Result<String> {
        let entries: Vec<_> = PciDevice::all().iter().map(DriveEntry::of).collect::<Result<_>>()?;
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
        table.add_rows(entries.iter().map(row));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        Ok(table.trim_fmt())
    }
}

fn row(drive: &DriveEntry) -> [String; 8] {
    fn or_dash(value: Option<impl ToString>) -> String {
        value.map_or_else(|| "-".to_owned(), |value| value.to_string())
    }
    fn aside(value: Option<&String>) -> String {
        value.map(|value| format!(" ({value})")).unwrap_or_default()
    }
    let namespace = |namespace: &NamespaceEntry| {
        let NamespaceEntry { nsid, node, format, bytes, .. } = namespace;
        let node = node.as_ref().map(|node| format!(" {}", node.display())).unwrap_or_default();
        format!("{nsid}:{node} {}, {format}", capacity(*bytes))
    };
    let features = drive
        .features
        .iter()
        .filter(|all| !all.is_empty())
        .map(|all| format!("with {}", all.join(", ")));
    [
        drive.address.clone(),
        or_dash(drive.model.as_ref()) + &aside(drive.serial.as_ref()),
        or_dash(drive.driver.as_ref()) + &aside(drive.user.as_ref()),
        or_dash(drive.iommu_group) + &aside(drive.iommu_domain.as_ref()),
        or_dash(drive.numa_node),
        or_dash(drive.link.map(|link| format!("{} GT/s x{}", link.gigatransfers, link.width))),
        drive.namespaces.iter().map(namespace).chain(features).collect::<Vec<_>>().join("\n"),
        or_dash((!drive.used_by.is_empty()).then(|| drive.used_by.join("\n"))),
    ]
}
