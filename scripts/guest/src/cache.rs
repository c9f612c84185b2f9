//! What is worked out once and kept: the guest's parts, and whether KVM works.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use nvfio_host::process::signal_when_orphaned;

/// An installed command has no checkout, so it carries the scripts.
const SCRIPTS: [(&str, &str); 3] = [
    ("guest/fetch", include_str!("../fetch")),
    ("guest/apt.sh", include_str!("../apt.sh")),
    ("build-iommufd", include_str!("../../build-iommufd")),
];

fn folder() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME").filter(|base| !base.is_empty());
    let base = base.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(base.context("there is no folder for the cache. Set HOME or XDG_CACHE_HOME")?.join("nvfio"))
}

/// The folder of a part that the script `fetch` knows, and makes on first use.
pub(crate) fn fetch(part: &str) -> Result<PathBuf> {
    let scripts = tempfile::tempdir().context("cannot make a temporary folder. Check TMPDIR")?;
    fs::create_dir(scripts.path().join("guest"))?;
    SCRIPTS.iter().try_for_each(|(name, text)| fs::write(scripts.path().join(name), text))?;
    let mut fetch = Command::new("bash");
    fetch.arg(scripts.path().join(SCRIPTS[0].0)).arg(folder()?).arg(part);
    signal_when_orphaned(&mut fetch, Signal::SIGTERM);
    let output = fetch.stderr(Stdio::inherit()).output().context("cannot run bash")?;
    ensure!(output.status.success(), "there is no {part} for the guest");
    Ok(OsString::from_vec(output.stdout.trim_ascii_end().to_vec()).into())
}

/// Whether a guest boots under KVM. Nested and sandboxed machines can have a /dev/kvm that opens
/// and then hangs, so `boots` tries it, once per boot of the host.
pub(crate) fn kvm_works(boots: impl FnOnce() -> bool) -> Result<bool> {
    let is_forbidden = std::env::var_os("NVFIO_NO_KVM").is_some_and(|value| !value.is_empty());
    if is_forbidden || File::options().read(true).write(true).open("/dev/kvm").is_err() {
        return Ok(false);
    }
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Ok(once_per_boot(&folder()?, &boot, boots))
}

fn once_per_boot(folder: &Path, boot: &str, boots: impl FnOnce() -> bool) -> bool {
    let record = folder.join("kvm-works");
    let known = fs::read_to_string(&record).unwrap_or_default();
    if let Some(Ok(works)) = known.strip_prefix(boot).map(|answer| answer.trim().parse()) {
        return works;
    }
    let works = boots();
    // Without a writable cache, the next run only has to try again.
    let _ = fs::create_dir_all(folder).and_then(|()| fs::write(record, format!("{boot}{works}\n")));
    works
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kvm_is_tried_once_for_each_boot_of_the_host() {
        let home = tempfile::TempDir::new().unwrap();
        let folder = home.path().join("cache");
        assert!(!once_per_boot(&folder, "first\n", || false));
        assert!(!once_per_boot(&folder, "first\n", || true));
        assert!(once_per_boot(&folder, "second\n", || true));
        assert!(once_per_boot(&folder, "second\n", || false));
    }
}
