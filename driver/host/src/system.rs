//! Small questions to the system, and writing to sysfs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nvfio_util::names_in;

pub(crate) fn set_attribute(path: &Path, value: impl ToString) -> Result<()> {
    fs::write(path, value.to_string()).with_context(|| format!("cannot write {}", path.display()))
}

/// Every process, with its folder in /proc.
pub(crate) fn processes() -> impl Iterator<Item = (u32, PathBuf)> {
    let folder = |name: String| Some((name.parse().ok()?, Path::new("/proc").join(name)));
    names_in("/proc").into_iter().filter_map(folder)
}

/// Compares a version such as "6.1.0-9-amd64" or "fio-3.33" by its numbers.
pub(crate) fn is_older_than(version: &str, release: [u32; 2]) -> bool {
    let parts = version.split(|c: char| !c.is_ascii_digit());
    parts.filter_map(|part| part.parse::<u32>().ok()).lt(release)
}

pub(crate) fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// A system tool, which an ordinary user's PATH may lack.
pub(crate) fn system_tool(name: &str) -> Option<PathBuf> {
    which::which(name).or_else(|_| which::which_in(name, Some("/usr/sbin:/sbin"), "/")).ok()
}

/// Those that this process may not run on too.
pub(crate) fn online_cpus() -> usize {
    let count = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN);
    count.ok().flatten().and_then(|count| count.try_into().ok()).unwrap_or(1)
}

/// Waits for udev, which opens a drive that has appeared or was written, and sets its nodes' owners.
pub(crate) fn settle_udev() {
    if let Some(udevadm) = system_tool("udevadm").filter(|_| Path::new("/run/udev").exists()) {
        let mut udevadm = Command::new(udevadm);
        // A container that shares /run/udev looks like a chroot, in which it would not wait.
        let _ = udevadm.env("SYSTEMD_IGNORE_CHROOT", "1").args(["settle", "--timeout=60"]).status();
    }
}
