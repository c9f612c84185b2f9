//! What uses a drive. It is decided by device, whatever the path that a user took to it.
//!
//! Whether a namespace is in use is for the kernel to say. The tables that are read here name the
//! user, and find those of the drive's character devices.

mod exports;
mod mounts;
mod openers;

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use nvfio_driver::pci::{PciAddress, PciDevice};
use nvfio_util::{attribute, names_in, wait_until};

use self::mounts::Mount;
use crate::drive::{KernelController, KernelNamespace, Volume};
use crate::node;
use crate::system::settle_udev;

/// udev opens a drive for a moment whenever it appears or was written.
const PATIENCE: Duration = Duration::from_secs(1);

/// A drive that must be left alone.
#[derive(Debug)]
pub struct InUse {
    pub(crate) address: PciAddress,
    pub(crate) uses: Vec<String>,
    pub(crate) remedy: String,
}

impl InUse {
    pub(crate) const REMEDY: &str = "End that first, or choose another drive";

    fn new(device: &PciDevice, uses: Vec<String>) -> Self {
        Self { address: device.address(), uses, remedy: Self::REMEDY.to_owned() }
    }
}

impl fmt::Display for InUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is in use: {}. {}", self.address, self.uses.join("; "), self.remedy)
    }
}

impl std::error::Error for InUse {}

fn uses_of_volume(volume: &Volume, mounts: &[Mount]) -> Vec<String> {
    let is_this = |path: &Path| {
        path.starts_with("/") && node::canonical(path).is_some_and(|node| node == volume.node)
    };
    let number = attribute::<String>(volume.folder.join("dev")).unwrap_or_default();
    let is_source = |mount: &Mount| mount.filesystem == "btrfs" && is_this(&mount.source);
    let mounted = mounts.iter().find(|mount| mount.number == number || is_source(mount));
    let mounted = mounted.map(|mount| format!("is mounted on {}", mount.place));

    let swaps = fs::read_to_string("/proc/swaps").unwrap_or_default();
    let swap = swaps.split_whitespace().any(|word| is_this(Path::new(word)));
    let holders =
        names_in(volume.folder.join("holders")).into_iter().map(|holder| {
            match attribute::<String>(format!("/sys/block/{holder}/dm/name")) {
                Some(name) => format!("is held by {holder} ({name})"),
                None => format!("is held by {holder}"),
            }
        });
    let loops = names_in("/sys/block").into_iter().filter_map(|disk| {
        let backing: PathBuf = attribute(format!("/sys/block/{disk}/loop/backing_file"))?;
        is_this(&backing).then(|| format!("is held by {disk}"))
    });
    let uses = mounted.into_iter().chain(swap.then(|| "is swap".to_owned())).chain(holders);
    uses.chain(loops).map(|how| format!("{} {how}", volume.node.display())).collect()
}

/// The drive's namespaces under every name they have: without multipath, a dual-ported drive shows
/// each one twice.
fn reachable_namespaces(device: &PciDevice) -> Vec<KernelNamespace> {
    let Some(controller) = KernelController::of(device) else { return Vec::new() };
    let own = controller.namespaces();
    let mut all: Vec<_> =
        controller.subsystem().iter().flat_map(KernelController::namespaces).collect();
    all.retain(|namespace| own.iter().any(|own| own.nsid == namespace.nsid));
    all.sort_by(|a, b| a.block.cmp(&b.block));
    all.dedup_by(|a, b| a.block == b.block);
    all
}

/// The uses that show without opening the drive, such as "/dev/nvme0n1p1 is swap".
pub(crate) fn visible_uses(device: &PciDevice) -> Vec<String> {
    let mut nodes = Vec::from_iter(device.vfio_node());
    nodes.extend(device.iommu_group().map(|group| group.vfio_node()));
    nodes.extend(fs::canonicalize(device.path().join("resource0")));
    let functions = device.attribute("sriov_numvfs").filter(|count| count != "0");
    let mut uses = Vec::from_iter(functions.map(|count| {
        format!("it has SR-IOV virtual functions ({count}), which would end with its driver")
    }));
    if let Some(controller) = KernelController::of(device) {
        let mounts = mounts::all();
        nodes.push(controller.node());
        for namespace in reachable_namespaces(device) {
            for volume in namespace.volumes() {
                uses.extend(uses_of_volume(&volume, &mounts));
                nodes.push(volume.node);
            }
            nodes.push(namespace.generic);
        }
        uses.extend(exports::of(&nodes, &mounts));
    }
    uses.extend(openers::processes_with(&nodes));
    uses
}

fn open_exclusively(namespace: &KernelNamespace) -> io::Result<File> {
    File::options().read(true).custom_flags(OFlag::O_EXCL.bits()).open(&namespace.block)
}

fn hidden_use(namespace: &KernelNamespace) -> Option<String> {
    let how = || match open_exclusively(namespace) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => {
            "is open exclusively, as by a filesystem, cache or pool that spans several devices, \
             or by a mount that is not visible from here"
        }
        _ => {
            "is open in the kernel, as for an export, or in a process that is not visible from here"
        }
    };
    openers::is_open(&namespace.block).then(|| format!("{} {}", namespace.block.display(), how()))
}

/// All uses that this user can find. It waits for a moment for those that may be passing.
pub(crate) fn uses(device: &PciDevice) -> Vec<String> {
    let mut found = Vec::new();
    wait_until(PATIENCE, || {
        found = visible_uses(device);
        if found.is_empty() {
            found.extend(reachable_namespaces(device).iter().filter_map(hidden_use));
        }
        found.is_empty() || !found.iter().all(|how| how.contains(" is open "))
    });
    found
}

/// Keeps mounts, swap, arrays and volumes off a drive until dropped.
pub(crate) struct Exclusion {
    _namespaces: Vec<File>,
}

/// Refuses, with [`InUse`], a drive that is in use through the kernel's driver.
pub(crate) fn exclude_others(device: &PciDevice) -> Result<Exclusion> {
    // What udev has yet to open does not show as a use, and would keep the drive's number taken.
    let found = KernelController::of(device).map_or_else(Vec::new, |_| {
        settle_udev();
        uses(device)
    });
    if !found.is_empty() {
        return Err(InUse::new(device, found).into());
    }
    let open = |namespace: &KernelNamespace| {
        let (address, node) = (device.address(), namespace.block.display());
        let unknown =
            || format!("{address}: cannot tell whether {node} is in use. Run as root on the host");
        // A container's /dev may be from before a rebind.
        node::canonical(&namespace.block)
            .filter(|it| *it == namespace.block)
            .with_context(unknown)?;
        match open_exclusively(namespace) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                Err(InUse::new(device, vec![format!("{node} is open exclusively")]).into())
            }
            opened => opened.with_context(unknown),
        }
    };
    Ok(Exclusion {
        _namespaces: reachable_namespaces(device).iter().map(open).collect::<Result<_>>()?,
    })
}
