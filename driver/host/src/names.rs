//! The nodes of a drive, which the kernel hands out anew each time that it gets the drive.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nvfio_driver::pci::PciDevice;
use nvfio_util::names_in;
use serde::{Deserialize, Serialize};

use crate::drive::KernelController;
use crate::node;
use crate::state::StateFile;

const BY_ID: &str = "/dev/disk/by-id";

/// A node, and what it led to.
#[derive(Clone, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) struct Name {
    node: PathBuf,
    address: String,
    /// `None` for the controller's node.
    nsid: Option<u32>,
}

impl Name {
    /// None while the kernel's driver does not have the drive.
    pub(crate) fn all_of(device: &PciDevice) -> Vec<Self> {
        let Some(controller) = KernelController::of(device) else { return Vec::new() };
        let name = |node, nsid| Self { node, address: device.address().to_string(), nsid };
        let namespaces = controller.namespaces().into_iter();
        let nodes =
            namespaces.flat_map(|it| [it.block, it.generic].map(|node| name(node, Some(it.nsid))));
        nodes.chain([name(controller.node(), None)]).collect()
    }

    fn has_target_of(&self, other: &Self) -> bool {
        (&self.address, self.nsid) == (&other.address, other.nsid)
    }

    fn is_block(&self) -> bool {
        self.nsid.is_some() && self.node.to_string_lossy().starts_with("/dev/nvme")
    }

    /// The ways to name its target that do not move. `present` has the names of all drives.
    fn stable_forms(&self, present: &[Self]) -> String {
        let block = present.iter().find(|name| name.has_target_of(self) && name.is_block());
        let mut links = names_in(BY_ID).into_iter().map(|link| Path::new(BY_ID).join(link));
        let link = block.and_then(|block| {
            links.find(|link| node::canonical(link).as_ref() == Some(&block.node))
        });
        link.map_or_else(|| self.to_string(), |link| format!("{self} or {}", link.display()))
    }
}

/// Its target, as a `DEV` argument.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.address)?;
        self.nsid.map_or(Ok(()), |nsid| write!(f, "/{nsid}"))
    }
}

fn present() -> Vec<Name> {
    PciDevice::all().iter().flat_map(Name::all_of).collect()
}

/// Every name that a drive had before or after nvfio used it, since the boot.
fn history() -> StateFile {
    StateFile::new("shared", "names")
}

pub(crate) fn remember(names: &[Name]) -> Result<()> {
    let _turn = history().lock()?;
    let mut known: BTreeSet<Name> = history().load()?.unwrap_or_default();
    known.extend(names.iter().cloned());
    history().store(&known)
}

/// A sentence for each of a drive's namespaces that no longer has the node that it had `before`.
pub(crate) fn changes(before: &[Name]) -> Vec<String> {
    let present = present();
    let change = |old: &Name| {
        let new = present.iter().find(|new| new.has_target_of(old) && new.is_block())?;
        let (was, is, forms) = (old.node.display(), new.node.display(), old.stable_forms(&present));
        (new.node != old.node).then(|| format!("{old} was {was}, and is now {is}. Name it {forms}"))
    };
    before.iter().filter(|old| old.is_block()).filter_map(change).collect()
}

/// Says so if the `DEV` argument `text` is a node that once led to another drive or namespace.
pub fn has_moved(text: &str) -> Result<Option<String>> {
    // udev's links follow the drive.
    let is_node = text.starts_with('/') && !text.starts_with("/dev/disk/");
    let Some(node) = node::canonical(Path::new(text)).filter(|_| is_node) else { return Ok(None) };
    let present = present();
    let known: BTreeSet<Name> = history().load()?.unwrap_or_default();
    let Some(new) = present.iter().find(|name| name.node == node) else { return Ok(None) };
    let old = known.iter().find(|old| old.node == node && !old.has_target_of(new));
    Ok(old.map(|old| {
        let [former, current] = [old, new].map(|name| name.stable_forms(&present));
        format!(
            "{text} has moved: it was {old}, and is now {new}. \
             Name the former {former}, and the latter {current}"
        )
    }))
}
