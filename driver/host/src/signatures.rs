//! What a drive holds, and so what a write would destroy.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use nvfio_util::attribute;

use crate::drive::KernelNamespace;
use crate::system::system_tool;

/// The partition tables, filesystems and the like on a namespace, such as "ext4 in partition 1".
pub(crate) fn signatures(namespace: &KernelNamespace) -> Result<Vec<String>> {
    let wipefs = system_tool("wipefs").context("wipefs is missing. Install util-linux")?;
    let mut found = Vec::new();
    // The kernel gives a format that it cannot use a size of zero.
    for volume in namespace.volumes().iter().filter(|_| namespace.bytes > 0) {
        // Without --all or --offset, wipefs only lists.
        let listing = Command::new(&wipefs)
            .args(["--no-act", "--noheadings", "--output", "TYPE,USAGE,LABEL"])
            .arg(&volume.node)
            .output()?;
        ensure!(
            listing.status.success(),
            "cannot tell what {} holds: {}",
            volume.node.display(),
            String::from_utf8_lossy(&listing.stderr).trim()
        );
        let place = attribute::<u32>(volume.folder.join("partition"))
            .map(|number| format!(" in partition {number}"))
            .unwrap_or_default();
        for line in String::from_utf8_lossy(&listing.stdout).lines() {
            let what = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [kind, "partition-table"] => format!("{kind} partition table"),
                [kind, _, ref label @ ..] if !label.is_empty() => {
                    format!("{kind} \"{}\"", label.join(" "))
                }
                [kind, ..] => kind.to_owned(),
                [] => continue,
            };
            found.push(what + &place);
        }
    }
    found.dedup();
    Ok(found)
}
