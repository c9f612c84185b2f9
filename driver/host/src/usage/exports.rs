//! What the kernel's storage targets offer to other machines.

use std::path::{Path, PathBuf};

use nvfio_util::{attribute, names_in};

use super::mounts::Mount;
use crate::node;

/// How `nodes` are exported through nvmet, the NVMe target, or LIO, the SCSI target.
pub(super) fn of(nodes: &[PathBuf], mounts: &[Mount]) -> Vec<String> {
    let mut configurations = mounts.iter().filter(|mount| mount.filesystem == "configfs");
    let Some(root) = configurations.find(|mount| !names_in(&mount.path).is_empty()) else {
        // An exported namespace shows as open all the same, but a whole controller does not.
        let hidden = "nvmet may export it, which only configfs shows \
                      (sudo mount -t configfs configfs /sys/kernel/config)";
        let is_configured = attribute::<u32>("/sys/module/nvmet/refcnt").is_some_and(|n| n > 0);
        return Vec::from_iter(is_configured.then(|| hidden.to_owned()));
    };

    let mut found = Vec::new();
    let mut note = |path: Option<PathBuf>, how: String| {
        let node = path.and_then(|path| node::canonical(&path)).filter(|it| nodes.contains(it));
        found.extend(node.map(|node| format!("{} is exported through {how}", node.display())));
    };
    let is_enabled = |folder: &PathBuf| attribute::<u8>(folder.join("enable")) == Some(1);
    for (name, subsystem) in folders_in(&root.path.join("nvmet/subsystems")) {
        let namespaces = folders_in(&subsystem.join("namespaces")).map(|(_, folder)| folder);
        for export in namespaces.chain([subsystem.join("passthru")]).filter(is_enabled) {
            note(attribute(export.join("device_path")), format!("nvmet ({name})"));
        }
    }
    for (_, kind) in folders_in(&root.path.join("target/core")) {
        for (name, backstore) in folders_in(&kind).filter(|(_, folder)| is_enabled(folder)) {
            note(attribute(backstore.join("udev_path")), format!("LIO ({name})"));
        }
    }
    found
}

fn folders_in(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let folder = folder.to_owned();
    names_in(&folder).into_iter().map(move |name| (name.clone(), folder.join(name)))
}
