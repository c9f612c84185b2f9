//! What uses a drive, and what it holds: the two reasons not to touch it.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::OFlag;
use nvfio_driver::pci::PciDevice;
use nvfio_util::{attribute, names_in, wait_until};

use crate::drive::{Controller, Namespace};
use crate::system::{processes, system_tool};

/// udev opens a drive for a moment whenever it appears or was written.
const PATIENCE: Duration = Duration::from_secs(1);

/// A block device: a namespace, or one of its partitions.
struct Volume {
    node: PathBuf,
    folder: PathBuf,
}

impl Volume {
    fn all_of(namespace: &Namespace) -> Vec<Self> {
        let whole = Self { node: namespace.block.clone(), folder: namespace.folder() };
        let partition = |name: String| {
            let folder = namespace.folder().join(&name);
            let node = Path::new("/dev").join(name);
            folder.join("partition").exists().then_some(Self { node, folder })
        };
        let partitions = names_in(namespace.folder()).into_iter().filter_map(partition);
        std::iter::once(whole).chain(partitions).collect()
    }

    fn uses(&self, mounts: &[Mount]) -> Vec<String> {
        let number = attribute::<String>(self.folder.join("dev")).unwrap_or_default();
        // btrfs mounts have numbers of their own, so the source counts too.
        let mounted = (mounts.iter())
            .find(|mount| mount.number == number || Path::new(&mount.source) == self.node)
            .map(|mount| format!("is mounted on {}", mount.place));
        let swaps = fs::read_to_string("/proc/swaps").unwrap_or_default();
        let swap = (swaps.split_whitespace().any(|word| Path::new(word) == self.node))
            .then(|| "is swap".to_owned());
        let holders =
            names_in(self.folder.join("holders")).into_iter().map(|holder| {
                match attribute::<String>(format!("/sys/block/{holder}/dm/name")) {
                    Some(name) => format!("is held by {holder} ({name})"),
                    None => format!("is held by {holder}"),
                }
            });
        let loops = names_in("/sys/block").into_iter().filter_map(|disk| {
            let backing: PathBuf = attribute(format!("/sys/block/{disk}/loop/backing_file"))?;
            (backing == self.node).then(|| format!("is held by {disk}"))
        });
        let uses = mounted.into_iter().chain(swap).chain(holders).chain(loops);
        uses.map(|how| format!("{} {how}", self.node.display())).collect()
    }
}

struct Mount {
    number: String,
    source: String,
    place: String,
}

/// The mounts of every mount namespace that has a process, ours first.
fn mounts() -> Vec<Mount> {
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
        let parse = |line: &str| {
            let (mount, filesystem) = line.split_once(" - ")?;
            let mut fields = mount.split(' ');
            Some(Mount {
                number: fields.nth(2)?.to_owned(),
                place: format!("{}{whose}", fields.nth(1)?.replace(r"\040", " ")),
                source: filesystem.split(' ').nth(1)?.to_owned(),
            })
        };
        let table = fs::read(process.join("mountinfo")).unwrap_or_default();
        mounts.extend(String::from_utf8_lossy(&table).lines().filter_map(parse));
    }
    mounts
}

/// The other processes that have one of `nodes` open.
fn openers(nodes: &[PathBuf]) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for (pid, process) in processes().filter(|(pid, _)| *pid != std::process::id()) {
        let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        let targets = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
        for node in targets.filter(|target| nodes.contains(target)) {
            let name = attribute::<String>(process.join("comm")).unwrap_or_default();
            found.insert(format!("{} is open in {name} (pid {pid})", node.display()));
        }
    }
    found
}

/// The controller's namespaces under every name they have: without multipath, a dual-ported drive
/// shows each one twice.
fn reachable_namespaces(controller: &Controller) -> Vec<Namespace> {
    let own = controller.namespaces();
    let mut all: Vec<_> = controller.subsystem().iter().flat_map(Controller::namespaces).collect();
    all.retain(|namespace| own.iter().any(|own| own.nsid == namespace.nsid));
    all.sort_by(|a, b| a.block.cmp(&b.block));
    all.dedup_by(|a, b| a.block == b.block);
    all
}

/// What uses the drive, as far as this user can see, such as "/dev/nvme0n1p1 is swap".
pub(crate) fn uses(device: &PciDevice) -> Vec<String> {
    let mut nodes = Vec::from_iter(device.vfio_node());
    nodes.extend(device.iommu_group().map(|group| group.vfio_node()));
    nodes.extend(fs::canonicalize(device.path().join("resource0")));
    let mut uses = Vec::new();
    if let Some(controller) = Controller::of(device) {
        let mounts = mounts();
        nodes.push(controller.node());
        for namespace in reachable_namespaces(&controller) {
            for volume in Volume::all_of(&namespace) {
                uses.extend(volume.uses(&mounts));
                nodes.push(volume.node);
            }
            nodes.push(namespace.generic);
        }
    }
    uses.extend(openers(&nodes));
    uses
}

/// Keeps mounts, swap and holders off a drive until dropped.
pub(crate) struct Exclusion {
    _namespaces: Vec<File>,
}

/// Refuses a drive that is in use through the kernel's driver.
pub(crate) fn exclude_others(device: &PciDevice) -> Result<Exclusion> {
    let address = device.address();
    let Some(controller) = Controller::of(device) else {
        return Ok(Exclusion { _namespaces: Vec::new() });
    };
    let mut found = Vec::new();
    wait_until(PATIENCE, || {
        found = uses(device);
        !found.iter().all(|how| how.contains(" is open in ")) || found.is_empty()
    });
    ensure!(
        found.is_empty(),
        "{address} is in use: {}. End that first, or choose another drive",
        found.join("; ")
    );
    // The kernel has the last word: it also knows of lazily unmounted filesystems, and of mount
    // namespaces that we cannot see into.
    let open = |namespace: &Namespace| {
        let node = namespace.block.display();
        match File::options().read(true).custom_flags(OFlag::O_EXCL.bits()).open(&namespace.block) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => bail!(
                "{address} is in use: {node} is open exclusively, as by a mount that is not \
                 visible from here. End that first, or choose another drive"
            ),
            opened => opened.with_context(|| {
                format!("{address}: cannot tell whether {node} is in use. Run as root on the host")
            }),
        }
    };
    let namespaces = reachable_namespaces(&controller).iter().map(open).collect::<Result<_>>()?;
    Ok(Exclusion { _namespaces: namespaces })
}

/// The partition tables, filesystems and the like on a namespace, such as "ext4 in partition 1".
pub(crate) fn signatures(namespace: &Namespace) -> Result<Vec<String>> {
    let wipefs = system_tool("wipefs").context("wipefs is missing. Install util-linux")?;
    let mut found = Vec::new();
    // The kernel gives a format that it cannot use a size of zero.
    for volume in Volume::all_of(namespace).iter().filter(|_| namespace.bytes > 0) {
        // Without --all or --offset, wipefs only lists.
        let listing = Command::new(&wipefs)
            .args(["--no-act", "--noheadings", "--output", "TYPE,USAGE,LABEL"])
            .arg(&volume.node)
            .output()?;
        ensure!(
            listing.status.success(),
            "cannot tell what {} holds: {}",
            volume.node.display(),
            String::from_utf8_lossy(&listing.stderr).trim()
        );
        let place = attribute::<u32>(volume.folder.join("partition"))
            .map(|number| format!(" in partition {number}"))
            .unwrap_or_default();
        for line in String::from_utf8_lossy(&listing.stdout).lines() {
            let what = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [kind, "partition-table"] => format!("{kind} partition table"),
                [kind, _, ref label @ ..] if !label.is_empty() => {
                    format!("{kind} \"{}\"", label.join(" "))
                }
                [kind, ..] => kind.to_owned(),
                [] => continue,
            };
            found.push(what + &place);
        }
    }
    found.dedup();
    Ok(found)
}
