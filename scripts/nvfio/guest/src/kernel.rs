//! The guest's kernel, and the modules that it loads before the command runs.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nvfio_util::names_in;

use crate::cache;

/// For the host's files, the drives, each mode, and md, which nothing would load for its sysfs
/// files. A kernel may have them built in, or lack them.
const BOOT_MODULES: [&str; 13] = [
    "virtio_pci",
    "virtio-iommu",
    "virtio_console",
    "9pnet_virtio",
    "9p",
    "overlay",
    "nvme",
    "pci-stub",
    "uio_pci_generic",
    "vfio-pci",
    "vfio_iommu_type1",
    "iommufd",
    "md-mod",
];

pub(crate) struct Kernel {
    pub(crate) image: PathBuf,
    /// `lib/modules/RELEASE`, if the image is `boot/NAME-RELEASE` beside it.
    pub(crate) modules: Option<PathBuf>,
    /// It is for aarch64, not x86-64.
    pub(crate) is_arm: bool,
}

impl Kernel {
    /// The user's image, or else Debian's, which is fetched on first use.
    pub(crate) fn choose(image: Option<&Path>) -> Result<Self> {
        image.map_or_else(Self::cached, Self::at)
    }

    fn cached() -> Result<Self> {
        let boot = cache::fetch("kernel")?.join("boot");
        let image = names_in(&boot).into_iter().find(|name| name.starts_with("vmlinux-"));
        Self::at(&boot.join(image.with_context(|| format!("{} has no kernel", boot.display()))?))
    }

    fn at(image: &Path) -> Result<Self> {
        let image = image.canonicalize().with_context(|| image.display().to_string())?;
        let modules = || {
            let release = image.file_name()?.to_str()?.split_once('-')?.1;
            image.parent()?.with_file_name("lib/modules").join(release).canonicalize().ok()
        };
        let mut magic = [0; 4];
        let is_read = File::open(&image)?.read_exact_at(&mut magic, 0x38).is_ok();
        Ok(Self { modules: modules(), is_arm: is_read && magic == *b"ARM\x64", image })
    }

    /// The files of the boot modules, each after those that it needs.
    pub(crate) fn boot_modules(&self) -> Result<Vec<PathBuf>> {
        let Some(folder) = &self.modules else { return Ok(Vec::new()) };
        let list = folder.join("modules.dep");
        let list = fs::read_to_string(&list)
            .with_context(|| format!("cannot read {}. Make it with depmod", list.display()))?;
        let mut files = Vec::new();
        for name in BOOT_MODULES.map(|name| format!("/{name}.ko")) {
            let mut entries = list.lines().filter_map(|line| line.split_once(':'));
            let Some((file, needs)) = entries.find(|(file, _)| file.contains(&name)) else {
                continue;
            };
            for file in needs.split_whitespace().rev().chain([file]).map(|file| folder.join(file)) {
                if !files.contains(&file) {
                    files.push(file);
                }
            }
        }
        Ok(files)
    }
}
