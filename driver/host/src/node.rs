//! Device nodes by their numbers, since one device can have nodes under any names.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{major, minor};

/// The folder in sysfs of the device that `path` leads to. Two nodes of one device have the same.
pub(crate) fn device_folder(path: &Path) -> Result<PathBuf> {
    let shown = path.display();
    let node = fs::metadata(path).with_context(|| shown.to_string())?;
    let is_block = node.file_type().is_block_device();
    ensure!(
        is_block || node.file_type().is_char_device(),
        "{shown}: not a device. `nvfio list` shows the NVMe drives"
    );
    numbered_folder(is_block, node.rdev()).with_context(|| format!("{shown}: no such device"))
}

pub(crate) fn numbered_folder(is_block: bool, number: u64) -> Option<PathBuf> {
    let kind = if is_block { "block" } else { "char" };
    fs::canonicalize(format!("/sys/dev/{kind}/{}:{}", major(number), minor(number))).ok()
}

/// The node that the kernel makes for the device with this folder.
pub(crate) fn kernel_node(folder: &Path) -> PathBuf {
    let events = fs::read_to_string(folder.join("uevent")).unwrap_or_default();
    let name = events.lines().find_map(|line| line.strip_prefix("DEVNAME="));
    Path::new("/dev").join(name.unwrap_or_default())
}

/// The kernel's node for the device that `path` leads to.
pub(crate) fn canonical(path: &Path) -> Option<PathBuf> {
    device_folder(path).ok().map(|folder| kernel_node(&folder))
}
