//! Turns a [`Guest`] into QEMU's and the kernel's command lines.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nvfio_driver::units::Size;
use serde_json::json;

use crate::kernel::Kernel;
use crate::qemu::{Qemu, escape};
use crate::{Accelerator, AssignedDrive, Guest, cache, initramfs};

/// Each takes a slot of the root bus, as does each shared folder.
const MAX_DRIVES: usize = 16;
const MAX_SHARES: usize = 8;
/// What the guest needs beside its hugepages.
const WORKING_MEMORY: u64 = 256 << 20;

impl AssignedDrive {
    fn attach(&self, number: usize, qemu: &mut Qemu) {
        let port = qemu.root_port(number);
        let device = match self {
            Self::Vfio { address, .. } => {
                json!({"driver": "vfio-pci", "host": address.to_string(), "bus": port})
            }
            Self::Lent(path) => json!({
                "driver": "vfio-user-pci",
                "socket": {"type": "unix", "path": path},
                "bus": port,
                // In milliseconds. The server resets the drive before its first answer.
                "x-msg-timeout": 60_000,
            }),
        };
        qemu.device(device.to_string());
    }
}

impl Guest {
    /// The memory in which its hugepages fit.
    pub fn least_memory(&self) -> u64 {
        let (small, large) = (u64::from(self.hugepages_2m), u64::from(self.hugepages_1g));
        // The kernel, the firmware and early allocations each spoil one aligned gigabyte.
        let spoilt = if large > 0 { 3 << 30 } else { 0 };
        (large << 30) + ((small << 21) + WORKING_MEMORY).max(spoilt)
    }

    /// Refuses what would otherwise fail obscurely, or be changed in silence, during the boot.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            self.drives.len() + self.assigned.len() <= MAX_DRIVES,
            "the guest takes at most {MAX_DRIVES} drives"
        );
        ensure!(self.shares.len() <= MAX_SHARES, "the guest takes at most {MAX_SHARES} shares");
        if let Some(kernel) = &self.kernel {
            ensure!(kernel.is_file(), "--kernel {}: no such file", kernel.display());
        }
        let (small, large, needed) = (self.hugepages_2m, self.hugepages_1g, self.least_memory());
        ensure!(
            self.memory >= needed,
            "--memory {} cannot hold {small} 2 MiB and {large} 1 GiB pages, which take a guest of \
             {}. Raise it, or lower --hugepages-2m and --hugepages-1g",
            Size(self.memory),
            Size(needed)
        );
        Ok(())
    }

    pub(crate) fn machine(
        &self,
        kernel: &Kernel,
        accelerator: Accelerator,
        command: &[OsString],
    ) -> Result<Qemu> {
        let mut qemu = self.board(kernel, accelerator)?;
        qemu.input = self.link.as_deref().map(UnixStream::try_clone).transpose()?;
        for (index, drive) in self.drives.iter().enumerate() {
            drive.attach(index + 1, &mut qemu)?;
        }
        for (number, drive) in (1..).zip(&self.assigned) {
            drive.attach(number, &mut qemu);
        }
        if !self.assigned.is_empty() {
            // Keeps the firmware off the drives. It would wait in vain for a lent one.
            qemu.option("-boot", "strict=on");
        }
        let shares = self.add_folders(&mut qemu)?;

        let (archive, archive_path) = qemu.scratch_file()?;
        initramfs::write(&archive, self, kernel, accelerator, &shares, command)?;
        qemu.option("-kernel", &kernel.image);
        qemu.option("-initrd", archive_path);
        qemu.option("-append", self.kernel_arguments(kernel, accelerator));

        for event in &self.traces {
            qemu.option("-trace", format!("enable={}", escape(event)));
        }
        if let Some(path) = &self.trace_file {
            qemu.option("-D", path);
        }
        self.qemu_args.iter().for_each(|argument| qemu.argument(argument));
        Ok(qemu)
    }

    /// Exports the host's root and the shared folders, and returns the latter's real paths.
    fn add_folders(&self, qemu: &mut Qemu) -> Result<Vec<PathBuf>> {
        let mut export = |tag: &str, path: &str, access: &str| {
            let path = escape(path);
            let options = format!("security_model=none,multidevs=remap,readonly={access}");
            qemu.option("-fsdev", format!("local,id={tag},path={path},{options}"));
            qemu.device(format!("virtio-9p-pci,fsdev={tag},mount_tag={tag}"));
        };
        export("host", "/", "on");
        if let Some(root) = &self.root {
            ensure!(root.is_dir(), "--root {}: not a folder", root.display());
            export("root", root.to_str().context("--root: not UTF-8")?, "on");
        }
        if self.udev {
            export(
                "udev",
                cache::fetch("udev")?.to_str().context("the cache's path is not UTF-8")?,
                "on",
            );
        }
        let mut shares = Vec::new();
        for (index, share) in self.shares.iter().enumerate() {
            let culprit = || format!("--share {}", share.display());
            let path = share.canonicalize().with_context(culprit)?;
            ensure!(path.is_dir(), "{}: not a folder", culprit());
            ensure!(path.parent().is_some(), "{}: share a folder below the root", culprit());
            let text = path.to_str().with_context(|| format!("{}: not UTF-8", culprit()))?;
            export(&format!("share{index}"), text, "off");
            shares.push(path);
        }
        Ok(shares)
    }
}
