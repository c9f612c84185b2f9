//! The nodes of a drive that `nvfio bind --user` gives a user, and how they are taken back.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::User;
use nvfio_driver::pci::PciDevice;
use nvfio_util::names_in;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct Ownership {
    pub(crate) uid: u32,
    pub(crate) mode: u32,
}

impl Ownership {
    pub(crate) fn of(node: &Path) -> Option<Self> {
        let node = fs::metadata(node).ok()?;
        Some(Self { uid: node.uid(), mode: node.mode() & 0o777 })
    }

    pub(crate) fn for_user(self, uid: u32) -> Self {
        Self { uid, mode: self.mode | 0o600 }
    }

    pub(crate) fn apply(self, node: &Path) -> Result<()> {
        chown(node, Some(self.uid), None)
            .and_then(|()| fs::set_permissions(node, Permissions::from_mode(self.mode)))
            .with_context(|| format!("cannot set the owner of {}", node.display()))
    }
}

/// A user's access to one drive.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Grant {
    pub(crate) user: String,
    pub(crate) uid: u32,
    /// The owners of the drive's `nodes` before the grant.
    owners: [Option<Ownership>; 2],
}

/// The drive's own nodes, which exist while it is bound to vfio-pci.
fn nodes(device: &PciDevice) -> [Option<PathBuf>; 2] {
    let group = device.iommu_group().map(|group| group.vfio_node());
    [group, device.vfio_node()].map(|node| node.filter(|node| node.exists()))
}

impl Grant {
    pub(crate) fn to(user: &User) -> Self {
        Self { user: user.name.clone(), uid: user.uid.as_raw(), owners: [None; 2] }
    }

    /// Notes what `revoke` is to put back.
    pub(crate) fn note_owners(&mut self, device: &PciDevice) {
        for (owner, node) in self.owners.iter_mut().zip(nodes(device)) {
            *owner = owner.or_else(|| Ownership::of(&node?));
        }
    }

    pub(crate) fn apply(&self, device: &PciDevice) -> Result<()> {
        self.set_owners(device, |before| before.for_user(self.uid))
    }

    pub(crate) fn revoke(&self, device: &PciDevice) -> Result<()> {
        self.set_owners(device, |before| before)
    }

    fn set_owners(&self, device: &PciDevice, owner: impl Fn(Ownership) -> Ownership) -> Result<()> {
        let mut known = self.owners.into_iter().zip(nodes(device)).filter_map(|(a, b)| a.zip(b));
        known.try_for_each(|(before, node)| owner(before).apply(&node))
    }
}

/// A group's node opens each of its devices that is on vfio-pci, so all of those must be `named`.
pub(crate) fn ensure_nothing_else_is_granted(named: &[PciDevice]) -> Result<()> {
    for device in named {
        let members = device.path().join("iommu_group/devices");
        for member in names_in(&members) {
            let driver = members.join(&member).join("driver").canonicalize().unwrap_or_default();
            ensure!(
                !driver.ends_with("vfio-pci")
                    || named.iter().any(|named| named.address().to_string() == member),
                "{}: --user would grant {member} too, which shares its IOMMU group. \
                 Name both, or move that one off vfio-pci",
                device.address()
            );
        }
    }
    Ok(())
}
