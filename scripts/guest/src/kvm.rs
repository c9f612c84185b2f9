//! Whether the guest runs under KVM.
//!
//! Nested and sandboxed machines can have a /dev/kvm that opens and then hangs, or takes the whole
//! machine down. So it is opened unasked only on bare metal, and a short boot tries it first.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::{Guest, cache};

/// `boots` tries a guest under KVM.
pub(crate) fn is_used(guest: &Guest, boots: impl FnOnce() -> bool) -> Result<bool> {
    let is_forbidden = std::env::var_os("NVFIO_NO_KVM").is_some_and(|value| !value.is_empty());
    let open = || File::options().read(true).write(true).open("/dev/kvm");
    if guest.kvm {
        ensure!(!is_forbidden, "NVFIO_NO_KVM forbids --kvm. Unset the one, or remove the other");
        open().context("--kvm needs /dev/kvm, and a user who is in its group")?;
        ensure!(boots(), "no guest boots under this machine's KVM. Remove --kvm");
        return Ok(true);
    }
    if guest.no_kvm || is_forbidden || !is_bare_metal() || open().is_err() {
        return Ok(false);
    }
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Ok(once_per_boot(&cache::folder()?, &boot, boots))
}

fn is_bare_metal() -> bool {
    let cpus = fs::read_to_string("/proc/cpuinfo");
    cpus.is_ok_and(|cpus| !cpus.split_whitespace().any(|flag| flag == "hypervisor"))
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
