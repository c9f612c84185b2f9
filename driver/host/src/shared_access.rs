//! What all users of `nvfio bind --user` need beside their drives: two nodes, and locked memory.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::User;
use procfs::process::{Process, Status};

use crate::grant::Ownership;
use crate::record::SavedDrive;
use crate::state::{StateFile, remove_if_present};

/// Every VFIO user needs these, and they give access to no device.
const SHARED_NODES: [&str; 2] = ["/dev/vfio/vfio", "/dev/iommu"];
pub(crate) const LIMITS_FILE: &str = "/etc/security/limits.d/nvfio.conf";

/// Brings the shared nodes and the memlock limits in line with the grants on record.
pub(crate) fn update() -> Result<()> {
    let state_file = StateFile::new("shared", "nodes");
    let _lock = state_file.lock()?;
    let mut users = BTreeMap::new();
    for address in SavedDrive::addresses() {
        let grant = SavedDrive::of(address)?.and_then(|record| record.grant);
        users.extend(grant.map(|grant| (grant.uid, grant.user)));
    }

    let mut originals: BTreeMap<PathBuf, Ownership> = state_file.load()?.unwrap_or_default();
    if !users.is_empty() {
        for node in SHARED_NODES.map(PathBuf::from) {
            if let Some(now) = Ownership::of(&node) {
                originals.entry(node).or_insert(now);
            }
        }
        state_file.store(&originals)?;
    }
    for (node, &original) in originals.iter().filter(|(node, _)| node.exists()) {
        let ownership = match users.keys().collect::<Vec<_>>()[..] {
            [] => original,
            [&only] if original.mode != 0o666 => original.for_user(only),
            _ => Ownership { mode: 0o666, ..original },
        };
        ownership.apply(node)?;
    }

    let limits = Path::new(LIMITS_FILE);
    if users.is_empty() {
        state_file.clear()?;
        return remove_if_present(limits);
    }
    // Without PAM there is no such folder, and nothing would read the file.
    if limits.parent().is_some_and(Path::exists) {
        let lines: String =
            users.values().map(|user| format!("{user} - memlock unlimited\n")).collect();
        let text = format!("# From `nvfio bind --user`. `nvfio release` removes it.\n{lines}");
        fs::write(limits, text).with_context(|| format!("cannot write {LIMITS_FILE}"))?;
    }
    Ok(())
}

/// Lifts the memlock limit of the user's shell that ran us through sudo: the limits file reaches
/// only later logins. Returns whether there was one.
pub(crate) fn lift_memlock_of_caller(user: &User) -> bool {
    let status = |pid| Process::new(pid).and_then(|process| process.status()).ok();
    let is_users = |it: &Status| [it.ruid, it.euid, it.suid, it.fuid] == [user.uid.as_raw(); 4];
    let ours = status(std::process::id().cast_signed());
    let mut ancestors = std::iter::successors(ours, |child| status(child.ppid));
    ancestors.find(is_users).is_some_and(|Status { pid, .. }| {
        let lifted = Command::new("prlimit")
            .args(["--memlock=unlimited", "--pid", &pid.to_string()])
            .status();
        lifted.is_ok_and(|status| status.success())
    })
}
