//! Checks of one drive.

use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, eaccess};
use nvfio_driver::dma::{self, refuses_identity_domains};
use nvfio_driver::pci::{Owner, PciDevice};
use nvfio_driver::{Mode, Nsid, PageSize};
use nvfio_util::{attribute, names_in};

use super::check::{Check, Named};
use super::machine::{ENABLE_IOMMU, IOMMUFD_KERNEL};
use crate::drive::KernelNamespace;
use crate::parameter::POLL_QUEUES;
use crate::record::Description;
use crate::setup::{Domain, KERNEL_DRIVER, Setup};
use crate::usage;

pub(super) fn unused(device: &PciDevice) -> Check {
    match usage::uses(device) {
        uses if uses.is_empty() => Named("use").ready("nothing is seen to use it"),
        uses => Named("use").blocked(uses.join("; "), usage::InUse::REMEDY),
    }
}

/// Whether the drive's IOMMU group allows `setup`, given that all of `together` get it.
pub(super) fn group(device: &PciDevice, setup: Setup, together: &[PciDevice]) -> Check {
    let check = Named("iommu_group");
    let address = device.address();
    let domain = match setup {
        Setup::Engine(Mode::Vfio | Mode::Iommufd) => None,
        Setup::Engine(Mode::Phys) => Some(Domain::Identity),
        Setup::Kernel(domain) => Some(domain),
    };
    let Some(group) = device.iommu_group() else {
        return match domain {
            Some(Domain::Identity) => check.ready("no IOMMU translates its addresses"),
            _ => check.blocked(format!("{address} is behind no IOMMU"), ENABLE_IOMMU),
        };
    };
    if domain == Some(Domain::Identity) && refuses_identity_domains() {
        return check.refused(&dma::Error::NoIdentityDomain(address));
    }
    let number = group.number();
    // A domain changes one drive at a time, so for that the other drives stand in the way too.
    let moves_too = |member: &str| {
        let is_member = |drive: &PciDevice| drive.address().to_string() == member;
        is_member(device) || domain.is_none() && together.iter().any(is_member)
    };
    let mut blockers = group.blockers();
    blockers.retain(|(member, _)| !moves_too(member));
    if blockers.is_empty() || domain.is_some() && domain == Domain::of(device) {
        let members = names_in(device.path().join("iommu_group/devices"));
        return check.ready(format!("group {number}: {}", members.join(", ")));
    }
    let names: Vec<_> =
        blockers.iter().map(|(member, driver)| format!("{member} ({driver})")).collect();
    // Never "unbind those": they may be, or lead to, the machine's other disks.
    let way_out = if blockers.iter().any(|(_, driver)| driver == "vmd") {
        "All drives behind Intel VMD share its group. Move the drive to a port that VMD does not manage"
    } else if domain.is_none() && blockers.iter().all(|(_, driver)| driver == KERNEL_DRIVER) {
        "Name all of these drives in one `nvfio bind`, which refuses those in use, or move the \
         drive to another slot"
    } else {
        "Move the drive to another slot"
    };
    let alternative = match domain {
        Some(Domain::Identity) => ", or boot with iommu=pt",
        _ => "",
    };
    check.blocked(
        format!("{address} shares IOMMU group {number} with {}", names.join(", ")),
        format!("{way_out}{alternative}"),
    )
}

pub(super) fn binding(device: &PciDevice, setup: Setup) -> Check {
    let check = Named("binding");
    let address = device.address();
    let driver = device.driver().unwrap_or_else(|| "no driver".to_owned());
    let found = format!("{address} is on {driver}");
    match setup {
        Setup::Engine(Mode::Iommufd) if setup.holds_for(device) && device.vfio_node().is_none() => {
            check.blocked(format!("{address} has no VFIO character device"), IOMMUFD_KERNEL)
        }
        _ if setup.holds_for(device) => check.ready(found),
        Setup::Engine(mode) => {
            check.setup(found, format!("Bind it: sudo nvfio bind {address} --mode {mode}"))
        }
        Setup::Kernel(_) if device.owner() != Owner::Kernel => {
            check.setup(found, format!("Give it back: sudo nvfio release {address}"))
        }
        Setup::Kernel(domain) => check.setup(
            format!("{found}, but its IOMMU domain is not {domain}"),
            "Run the sweep with sudo, which changes it",
        ),
    }
}

/// Whether this user can open the nodes that `setup` takes, once the drive has that binding.
pub(super) fn permissions(device: &PciDevice, setup: Setup, passthrough: bool) -> Option<Check> {
    let check = Named("permissions");
    let address = device.address();
    let grant =
        |mode| format!("Grant it: sudo nvfio bind {address} --mode {mode} --user \"$USER\"");
    let (nodes, remedy): (Vec<PathBuf>, _) = match setup {
        Setup::Engine(Mode::Phys) => return None,
        Setup::Engine(_) if device.owner() != Owner::Vfio => return None,
        Setup::Engine(mode @ Mode::Vfio) => {
            (vec!["/dev/vfio/vfio".into(), device.iommu_group()?.vfio_node()], grant(mode))
        }
        Setup::Engine(mode) => (vec!["/dev/iommu".into(), device.vfio_node()?], grant(mode)),
        Setup::Kernel(_) => {
            let namespaces = Description::current(device)?.namespaces.into_iter();
            let nodes = namespaces.map(|ns| if passthrough { ns.generic } else { ns.block });
            (nodes.collect(), "Run with sudo".to_owned())
        }
    };
    let can_open = |node: &&Path| eaccess(*node, AccessFlags::R_OK | AccessFlags::W_OK).is_ok();
    Some(match nodes.iter().map(PathBuf::as_path).find(|node| !can_open(node)) {
        Some(node) => check.setup(format!("this user cannot open {}", node.display()), remedy),
        None => check.ready("this user can open its nodes"),
    })
}

/// What the driver says of the machine, before any binding.
pub(super) fn platform(device: &PciDevice, mode: Mode) -> Check {
    let check = Named("platform");
    match mode.check_platform(device) {
        Ok(()) => check.ready(format!("this machine allows {mode}")),
        Err(error) => check.refused(&error),
    }
}

pub(super) fn page_size(device: &PciDevice, mode: Mode, size: PageSize) -> Check {
    let check = Named("page_size");
    match mode.check_page_size(device, size) {
        Ok(()) => check.ready(format!("{mode} can have {size} pages")),
        Err(error) => check.refused(&error),
    }
}

/// Whether the namespace, or the first, can be used, going by what the kernel has shown of it.
pub(super) fn format(
    device: &PciDevice,
    nsid: Option<Nsid>,
    setup: Setup,
    passthrough: bool,
) -> Check {
    let (check, address) = (Named("format"), device.address());
    let known = Description::of(device);
    let Some(namespace) = known.as_ref().and_then(|known| known.namespace(nsid).ok()) else {
        return check.ready("the kernel has shown nothing of its format");
    };
    let uses_block_layer = matches!(setup, Setup::Kernel(_)) && !passthrough;
    let (name, format) = (format!("{address}/{}", namespace.nsid), namespace.format_in_words());
    if namespace.has_no_block_io && uses_block_layer {
        let found =
            format!("{name} has a format that the kernel's block layer cannot use: {format}");
        return check.blocked(found, "Compare with the mode io_uring_cmd");
    }
    if namespace.bytes == 0 && !namespace.has_metadata {
        return check.blocked(
            format!("{name} has a format that the kernel cannot use"),
            "Use another namespace",
        );
    }
    let features =
        known.as_ref().and_then(|known| known.features.as_ref()).filter(|all| !all.is_empty());
    check.ready(format!(
        "blocks of {format}{}",
        features.map(|all| format!("; it has {}", all.join(", "))).unwrap_or_default()
    ))
}

pub(super) fn poll_queues(device: &PciDevice) -> Check {
    let check = Named("poll_queues");
    let address = device.address();
    // The parameter counts when the driver takes the drive, so it need not say what the drive has.
    let is_set = attribute::<u32>(POLL_QUEUES).is_some_and(|count| count > 0);
    let namespaces = Description::current(device).map(|now| now.namespaces);
    if namespaces.map_or(is_set, |namespaces| namespaces.iter().any(KernelNamespace::can_poll)) {
        return check.ready("the kernel's driver has poll queues");
    }
    // The kernel takes no more than there are CPUs.
    let count = std::thread::available_parallelism().map_or(1, |cpus| cpus.get().min(4));
    let found = format!("the kernel's driver has no poll queues for {address}");
    let remedy = format!(
        "Boot with nvme.poll_queues={count}, or: echo {count} | sudo tee {POLL_QUEUES} && \
         sudo nvfio bind {address} --mode phys && sudo nvfio release {address}"
    );
    if is_set { check.blocked(found, remedy) } else { check.setup(found, remedy) }
}
