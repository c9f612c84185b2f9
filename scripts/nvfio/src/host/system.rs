//! Reading sysfs and procfs, and waiting for them to change.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// An attribute's trimmed value, if it is there and parses.
pub(crate) fn attribute<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

pub(super) fn set_attribute(path: &Path, value: impl ToString) -> Result<()> {
    fs::write(path, value.to_string()).with_context(|| format!("cannot write {}", path.display()))
}

/// The names in a folder, sorted; none if it is missing.
pub(super) fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// Every process, with its folder in /proc.
pub(super) fn processes() -> impl Iterator<Item = (u32, PathBuf)> {
    let folder = |name: String| Some((name.parse().ok()?, Path::new("/proc").join(name)));
    names_in("/proc").into_iter().filter_map(folder)
}

/// Polls `condition` until it holds or `limit` has passed. The caller then looks for itself.
pub(super) fn wait_until(limit: Duration, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() && start.elapsed() < limit {
        sleep(Duration::from_millis(10));
    }
}

/// Compares a version such as "6.1.0-9-amd64" or "fio-3.33" by its numbers.
pub(super) fn is_older_than(version: &str, release: [u32; 2]) -> bool {
    let parts = version.split(|c: char| !c.is_ascii_digit());
    parts.filter_map(|part| part.parse::<u32>().ok()).lt(release)
}

pub(crate) fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// A system tool, which an ordinary user's PATH may lack.
pub(super) fn system_tool(name: &str) -> Option<PathBuf> {
    which::which(name).or_else(|_| which::which_in(name, Some("/usr/sbin:/sbin"), "/")).ok()
}
