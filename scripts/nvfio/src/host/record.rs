//! What is remembered of a drive between its first rebind and its release.

use anyhow::Result;
use nvfio_driver::Nsid;
use nvfio_driver::pci::{Binding, PciAddress, PciDevice};
use serde::{Deserialize, Serialize};

use super::drive::{Controller, Identity, Namespace};
use super::grant::Grant;
use super::state::Slot;

const KIND: &str = "drive";

#[derive(Deserialize, Serialize)]
#[serde(remote = "Binding")]
struct SavedBinding {
    driver: Option<String>,
    driver_override: Option<String>,
    domain_type: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Record {
    /// What `nvfio release` goes back to.
    #[serde(with = "SavedBinding")]
    pub(super) original: Binding,
    /// Whether `nvfio bind` asked for the change, so that it outlasts a sweep.
    pub(super) bound: bool,
    pub(super) grant: Option<Grant>,
    pub(super) description: Option<Description>,
    /// What each namespace held when the kernel last had it.
    pub(super) signatures: Vec<(u32, Vec<String>)>,
}

impl Record {
    pub(super) fn slot(address: PciAddress) -> Slot {
        Slot::new(KIND, address)
    }

    pub(super) fn of(address: PciAddress) -> Result<Option<Self>> {
        Self::slot(address).load()
    }

    /// The drives that have a record.
    pub(super) fn addresses() -> Vec<PciAddress> {
        Slot::keys(KIND).iter().filter_map(|key| key.parse().ok()).collect()
    }
}

/// A drive as the kernel's driver shows it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Description {
    pub(crate) identity: Identity,
    pub(crate) namespaces: Vec<Namespace>,
}

impl Description {
    /// As it is now, or else as it was when nvfio took it; its nodes are then of no use. `None` if
    /// another tool took the drive from the kernel.
    pub(crate) fn of(device: &PciDevice) -> Option<Self> {
        Self::current(device).or_else(|| Record::of(device.address()).ok()??.description)
    }

    pub(super) fn current(device: &PciDevice) -> Option<Self> {
        let controller = Controller::of(device)?;
        Some(Self { identity: controller.identity()?, namespaces: controller.namespaces() })
    }

    /// The namespace with this NSID, or the first.
    pub(crate) fn namespace(&self, nsid: Option<Nsid>) -> Result<&Namespace, String> {
        let is_wanted = |found: &&Namespace| nsid.is_none_or(|nsid| nsid.get() == found.nsid);
        self.namespaces.iter().find(is_wanted).ok_or_else(|| {
            let known: Vec<_> = self.namespaces.iter().map(|ns| ns.nsid.to_string()).collect();
            match nsid {
                Some(nsid) if !known.is_empty() => {
                    format!("no namespace {nsid}. It has: {}", known.join(", "))
                }
                _ => "the kernel shows no namespace. See dmesg".to_owned(),
            }
        })
    }
}
