//! What is remembered of a drive between its first rebind and its release.

use std::sync::Arc;

use anyhow::Result;
use nvfio_driver::pci::{Binding, Claim, PciAddress, PciDevice};
use nvfio_driver::{ControllerOptions, Mode, Nsid};
use serde::{Deserialize, Serialize};

use crate::drive::{Identity, KernelController, KernelNamespace};
use crate::grant::Grant;
use crate::names::Name;
use crate::setup::Setup;
use crate::state::StateFile;
use crate::{admin, usage};

const KIND: &str = "drive";

#[derive(Deserialize, Serialize)]
#[serde(remote = "Binding")]
struct SavedBinding {
    driver: Option<String>,
    driver_override: Option<String>,
    domain_type: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct SavedDrive {
    /// What `nvfio release` goes back to.
    #[serde(with = "SavedBinding")]
    pub(crate) original: Binding,
    /// Whether `nvfio bind` asked for the change, so that it outlasts a sweep.
    pub(crate) bound: bool,
    pub(crate) grant: Option<Grant>,
    pub(crate) description: Option<Description>,
    /// What each namespace held when the kernel last had it.
    pub(crate) signatures: Vec<(u32, Vec<String>)>,
    /// Its nodes before the first rebind, and the number in them.
    #[serde(default)]
    pub(crate) names: Vec<Name>,
    #[serde(default)]
    pub(crate) instance: Option<u32>,
    /// The kernel's driver took it with this number in place of the machine's own setting.
    #[serde(default)]
    pub(crate) poll_queues: Option<u64>,
}

impl SavedDrive {
    pub(crate) fn state_file(address: PciAddress) -> StateFile {
        StateFile::new(KIND, address)
    }

    pub(crate) fn of(address: PciAddress) -> Result<Option<Self>> {
        Self::state_file(address).load()
    }

    /// The kernel gives out the lowest free number, so the lowest must go back first.
    pub(crate) fn order(&self) -> u32 {
        self.instance.unwrap_or(u32::MAX)
    }

    /// The drives that have a record.
    pub(crate) fn addresses() -> Vec<PciAddress> {
        StateFile::keys(KIND).iter().filter_map(|key| key.parse().ok()).collect()
    }
}

/// A drive as the kernel's driver shows it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Description {
    pub identity: Identity,
    pub namespaces: Vec<KernelNamespace>,
    /// It asks for a host memory buffer.
    #[serde(default)]
    pub wants_memory: bool,
    /// Which of the optional commands and mechanisms it has, if it was asked.
    #[serde(default)]
    pub features: Option<Vec<String>>,
}

impl Description {
    /// As it is now, or else as it was when nvfio took it; its nodes are then of no use. `None` if
    /// another tool took the drive from the kernel.
    pub fn of(device: &PciDevice) -> Option<Self> {
        Self::identified(device).or_else(|| SavedDrive::of(device.address()).ok()??.description)
    }

    /// Of a drive that another tool has bound to vfio-pci, with this one namespace. It takes a
    /// reset, as any use through VFIO does. `None` if the drive is in use, or does not answer.
    pub fn through_vfio(device: &PciDevice, nsid: Option<Nsid>) -> Option<Self> {
        let is_bound = |mode: &Mode| Setup::Engine(*mode).holds_for(device);
        let mut options = ControllerOptions::default();
        options.host_memory_limit = 0;
        let controller =
            [Mode::Vfio, Mode::Iommufd].into_iter().filter(is_bound).find_map(|mode| {
                let claim = Arc::new(Claim::take(device.clone()).ok()?);
                nvfio_driver::Controller::attach(&[claim], mode, &options).ok()?.pop()
            })?;
        let found = controller.namespace(nsid).ok()?;
        let mut namespace = KernelNamespace {
            nsid: found.nsid().get(),
            is_zoned: found.zoning().is_some(),
            zone_size: found.zoning().map(|zoning| zoning.zone_blocks * found.block_size()),
            ..KernelNamespace::default()
        };
        namespace.set_format(found.format(), found.blocks());
        namespace.has_no_block_io = namespace.extended_block_size.is_some();
        let [model, serial, firmware] =
            [controller.model(), controller.serial(), controller.firmware()].map(String::from);
        Some(Self {
            identity: Identity { model, serial, firmware },
            namespaces: vec![namespace],
            wants_memory: controller.host_memory()[0] > 0,
            features: None,
        })
    }

    /// As it is now, with what only the drive itself can say. That takes root, and a drive in use is
    /// not asked.
    pub(crate) fn identified(device: &PciDevice) -> Option<Self> {
        let mut description = Self::current(device)?;
        if KernelController::of(device)?.is_live() && usage::visible_uses(device).is_empty() {
            description.features = admin::ask(device).features();
            description.namespaces.iter_mut().for_each(|it| admin::identify_format(device, it));
        }
        Some(description)
    }

    pub(crate) fn current(device: &PciDevice) -> Option<Self> {
        let controller = KernelController::of(device)?;
        Some(Self {
            identity: controller.identity()?,
            namespaces: controller.namespaces(),
            wants_memory: controller.wants_memory(),
            features: None,
        })
    }

    /// The namespace with this NSID, or the first.
    pub fn namespace(&self, nsid: Option<Nsid>) -> Result<&KernelNamespace, String> {
        let is_wanted = |found: &&KernelNamespace| nsid.is_none_or(|nsid| nsid.get() == found.nsid);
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
