//! Whether the guest runs under KVM.
//!
//! Nested and sandboxed machines can have a /dev/kvm that opens and then hangs, or takes the whole
//! machine down. So it is opened unasked only on bare metal, and a short boot tries it first.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nvfio_host::obstacle::Obstacle;

use crate::{Guest, cache, inside};

/// The variable that forbids KVM, unless it is empty.
pub(crate) const BAN: &str = "NVFIO_NO_KVM";

fn is_forbidden() -> bool {
    std::env::var_os(BAN).is_some_and(|value| !value.is_empty())
}

fn open() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/kvm")
}

/// Why no guest with a real drive can run here. `is_asked` is the user's `--kvm`.
pub fn assignment_obstacle(is_asked: bool) -> Option<Obstacle> {
    let obstacle = |reason: &str, remedy: &str| {
        Some(Obstacle { reason: reason.into(), remedy: remedy.into() })
    };
    if !cfg!(target_arch = "x86_64") {
        return obstacle("the guest needs an x86-64 host", "use --assign none here");
    } else if is_forbidden() {
        return obstacle("NVFIO_NO_KVM forbids the guest's KVM", "unset it");
    } else if !is_asked && !is_bare_metal() {
        return obstacle(
            "this machine is itself virtual, where KVM can hang",
            "pass --kvm to use it",
        );
    }
    if inside().is_some() {
        let script = "modprobe -q kvm_amd || modprobe -q kvm_intel";
        // A missing /dev/kvm shows next.
        let _ = Command::new("sh").args(["-c", script]).stderr(Stdio::null()).status();
    }
    let reason = format!("cannot open /dev/kvm: {}", open().err()?);
    obstacle(&reason, "turn virtualization on in the firmware, and load kvm_intel or kvm_amd")
}

/// `trial` boots a guest under KVM.
pub(crate) fn is_used(guest: &Guest, trial: impl FnOnce() -> Result<()>) -> Result<bool> {
    if guest.kvm {
        ensure!(!is_forbidden(), "NVFIO_NO_KVM forbids --kvm. Unset the one, or remove the other");
        open().context("--kvm needs /dev/kvm, and a user who is in its group")?;
        trial()
            .context("no guest boots under this machine's KVM. Remove --kvm. In the trial boot")?;
        return Ok(true);
    }
    if guest.no_kvm || is_forbidden() || !is_bare_metal() || open().is_err() {
        return Ok(false);
    }
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Ok(once_per_boot(&cache::folder()?, &boot, || trial().is_ok()))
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
