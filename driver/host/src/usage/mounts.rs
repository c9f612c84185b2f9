//! The mounts of every mount namespace that has a process.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::system::processes;

pub(super) struct Mount {
    /// The device, as `MAJOR:MINOR`. btrfs makes up its own.
    pub(super) number: String,
    pub(super) filesystem: String,
    pub(super) source: PathBuf,
    /// Where it is, in words.
    pub(super) place: String,
    /// The way to it from here.
    pub(super) path: PathBuf,
}

/// Ours come first.
pub(super) fn all() -> Vec<Mount> {
    let mut seen = HashSet::new();
    let mut mounts = Vec::new();
    let ours = (std::process::id(), PathBuf::from("/proc/self"));
    for (pid, process) in std::iter::once(ours).chain(processes()) {
        if !fs::read_link(process.join("ns/mnt")).is_ok_and(|namespace| seen.insert(namespace)) {
            continue;
        }
        let whose = match seen.len() {
            1 => String::new(),
            _ => format!(" in the mount namespace of pid {pid}"),
        };
        let table = fs::read(process.join("mountinfo")).unwrap_or_default();
        let table = String::from_utf8_lossy(&table);
        mounts.extend(table.lines().filter_map(|line| parse(line, &process, &whose)));
    }
    mounts
}

fn parse(line: &str, process: &Path, whose: &str) -> Option<Mount> {
    let (mount, filesystem) = line.split_once(" - ")?;
    let (mut mount, mut filesystem) = (mount.split(' '), filesystem.split(' '));
    let number = mount.nth(2)?.to_owned();
    let point = mount.nth(1)?.replace(r"\040", " ");
    Some(Mount {
        number,
        filesystem: filesystem.next()?.to_owned(),
        source: filesystem.next()?.into(),
        place: format!("{point}{whose}"),
        path: process.join("root").join(point.trim_start_matches('/')),
    })
}
