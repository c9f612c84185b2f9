//! What `nvfio bind --user` gives a user, and how it is taken back.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::User;
use nvfio_driver::pci::PciDevice;
use serde::{Deserialize, Serialize};

use super::record::Record;
use super::state::{Slot, remove_if_present};
use super::system::names_in;

/// Every VFIO user needs these, and they give access to no device.
const SHARED_NODES: [&str; 2] = ["/dev/vfio/vfio", "/dev/iommu"];
pub(super) const LIMITS_FILE: &str = "/etc/security/limits.d/nvfio.conf";

#[derive(Clone, Copy, Deserialize, Serialize)]
struct Ownership {
    uid: u32,
    mode: u32,
}

impl Ownership {
    fn of(node: &Path) -> Option<Self> {
        let node = fs::metadata(node).ok()?;
        Some(Self { uid: node.uid(), mode: node.mode() & 0o777 })
    }

    fn for_user(self, uid: u32) -> Self {
        Self { uid, mode: self.mode | 0o600 }
    }

    fn apply(self, node: &Path) -> Result<()> {
        chown(node, Some(self.uid), None)
            .and_then(|()| fs::set_permissions(node, Permissions::from_mode(self.mode)))
            .with_context(|| format!("cannot set the owner of {}", node.display()))
    }
}

/// A user's access to one drive.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Grant {
    pub(super) user: String,
    uid: u32,
    /// The owners of the drive's `nodes` before the grant.
    owners: [Option<Ownership>; 2],
}

/// The drive's own nodes, which exist while it is bound to vfio-pci.
pub(super) fn nodes(device: &PciDevice) -> [Option<PathBuf>; 2] {
    let group = device.iommu_group().map(|group| group.vfio_node());
    [group, device.vfio_node()].map(|node| node.filter(|node| node.exists()))
}

impl Grant {
    pub(super) fn to(user: &User) -> Self {
        Self { user: user.name.clone(), uid: user.uid.as_raw(), owners: [None; 2] }
    }

    /// Notes what `revoke` is to put back.
    pub(super) fn note_owners(&mut self, device: &PciDevice) {
        for (owner, node) in self.owners.iter_mut().zip(nodes(device)) {
            *owner = owner.or_else(|| Ownership::of(&node?));
        }
    }

    pub(super) fn apply(&self, device: &PciDevice) -> Result<()> {
        self.set_owners(device, |before| before.for_user(self.uid))
    }

    pub(super) fn revoke(&self, device: &PciDevice) -> Result<()> {
        self.set_owners(device, |before| before)
    }

    fn set_owners(&self, device: &PciDevice, owner: impl Fn(Ownership) -> Ownership) -> Result<()> {
        let mut known = self.owners.into_iter().zip(nodes(device)).filter_map(|(a, b)| a.zip(b));
        known.try_for_each(|(before, node)| owner(before).apply(&node))
    }
}

/// A group's node opens each of its devices that is on vfio-pci, so all of those must be `named`.
pub(super) fn ensure_nothing_else_is_granted(named: &[PciDevice]) -> Result<()> {
    for device in named {
        let members = device.path().join("iommu_group/devices");
        for member in names_in(&members) {
            ensure!(
                !members
                    .join(&member)
                    .join("driver")
                    .canonicalize()
                    .is_ok_and(|driver| { driver.ends_with("vfio-pci") })
                    || named.iter().any(|named| named.address().to_string() == member),
                "{}: --user would grant {member} too, which shares its IOMMU group. \
                 Name both, or move that one off vfio-pci",
                device.address()
            );
        }
    }
    Ok(())
}

/// Brings the shared nodes and the memlock limits in line with the grants on record.
pub(super) fn update_shared() -> Result<()> {
    let slot = Slot::new("shared", "nodes");
    let _lock = slot.lock()?;
    let mut users = BTreeMap::new();
    for address in Record::addresses() {
        let grant = Record::of(address)?.and_then(|record| record.grant);
        users.extend(grant.map(|grant| (grant.uid, grant.user)));
    }

    let mut originals: BTreeMap<PathBuf, Ownership> = slot.load()?.unwrap_or_default();
    if !users.is_empty() {
        for node in SHARED_NODES.map(PathBuf::from) {
            if let Some(now) = Ownership::of(&node) {
                originals.entry(node).or_insert(now);
            }
        }
        slot.store(&originals)?;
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
        slot.clear()?;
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
pub(super) fn lift_memlock_of_caller(user: &User) -> bool {
    let field = |pid: u32, name: &str| -> Option<Vec<u32>> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let values = status.lines().find_map(|line| line.strip_prefix(name))?;
        values.split_whitespace().map(|value| value.parse().ok()).collect()
    };
    let is_users = |&pid: &u32| {
        field(pid, "Uid:").is_some_and(|ids| ids.iter().all(|&id| id == user.uid.as_raw()))
    };
    let mut ancestors =
        std::iter::successors(Some(std::process::id()), |&pid| field(pid, "PPid:")?.pop());
    ancestors.find(is_users).is_some_and(|pid| {
        let lifted = Command::new("prlimit")
            .args(["--memlock=unlimited", "--pid", &pid.to_string()])
            .status();
        lifted.is_ok_and(|status| status.success())
    })
}
