//! Checks of the machine as a whole.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nvfio_driver::PageSize;
use nvfio_driver::dma::free_hugepages;
use nvfio_driver::units::Size;
use nvfio_util::{attribute, names_in};

use super::check::{Check, Named};
use crate::hugepages::{self, Pool};
use crate::programs::{self, Fio};
use crate::system::{is_older_than, is_root, system_tool};

/// What a small job pins beside its buffers: queues and PRP lists.
const QUEUE_MEMORY: u64 = 2 << 20;

pub(super) fn fio(fio: &anyhow::Result<Fio>) -> Check {
    let check = Named("fio");
    match fio {
        Ok(fio) => check.ready(format!("{} at {}", fio.version, fio.path.display())),
        Err(error) => check
            .blocked(format!("{error:#}"), "Install fio, or use nvfio's archive, which has one"),
    }
}

pub(super) fn plugin(fio: Option<&Fio>, named: Option<&Path>) -> Check {
    let check = Named("plugin");
    let remedy = "Build it for this fio with scripts/build, or name another with --engine";
    let Some(fio) = fio else {
        return check.blocked("there is no fio to load the plugin", "Install fio");
    };
    match programs::engine(named).and_then(|engine| fio.try_engine(&engine).map(|()| engine)) {
        Ok(engine) => check.ready(format!("{} runs in {}", engine.display(), fio.version)),
        Err(error) => check.blocked(format!("{error:#}"), remedy),
    }
}

/// The kind of the machine's IOMMU, such as "Intel VT-d".
pub fn iommu_kind() -> Option<String> {
    let unit = names_in("/sys/class/iommu").into_iter().next()?;
    let kinds = [("dmar", "Intel VT-d"), ("ivhd", "AMD-Vi"), ("smmu", "Arm SMMU")];
    let known = kinds.into_iter().find(|(prefix, _)| unit.starts_with(prefix));
    Some(known.map_or(unit, |(_, kind)| kind.to_owned()))
}

pub(super) const ENABLE_IOMMU: &str = "Turn on VT-d, AMD-Vi or the SMMU in the firmware, and on \
                                       Intel boot with intel_iommu=on";

pub(super) fn iommu() -> Check {
    match iommu_kind() {
        Some(kind) => Named("iommu").ready(kind),
        None => Named("iommu").blocked("no IOMMU is active", ENABLE_IOMMU),
    }
}

fn is_loadable(module: &str) -> bool {
    system_tool("modprobe").is_some_and(|modprobe| {
        let trial = Command::new(modprobe).args(["--dry-run", module]).output();
        trial.is_ok_and(|trial| trial.status.success())
    })
}

fn has_driver(driver: &str) -> bool {
    Path::new("/sys/bus/pci/drivers").join(driver).exists() || is_loadable(driver)
}

pub(super) fn vfio_pci() -> Check {
    let check = Named("vfio_pci");
    if has_driver("vfio-pci") {
        return check.ready("the kernel has the vfio-pci driver");
    }
    check.blocked("the kernel has no vfio-pci driver", "Use a kernel with CONFIG_VFIO_PCI")
}

pub(super) fn vfio() -> Check {
    let check = Named("vfio");
    if Path::new("/dev/vfio/vfio").exists() || is_loadable("vfio_iommu_type1") {
        return check.ready("the kernel has VFIO's container interface");
    }
    check.blocked("the kernel has no /dev/vfio/vfio", "Use a kernel with CONFIG_VFIO_CONTAINER")
}

pub(super) const IOMMUFD_KERNEL: &str = "Use Linux 6.6 or later with CONFIG_IOMMUFD and \
    CONFIG_VFIO_DEVICE_CDEV, which scripts/build-iommufd builds for Debian's kernels; or try it in \
    the guest, with --vm";

pub(super) fn iommufd() -> Check {
    let check = Named("iommufd");
    let release = attribute::<String>("/proc/sys/kernel/osrelease").unwrap_or_default();
    // Modules that were built apart from the kernel are not in its configuration.
    let config = fs::read_to_string(format!("/boot/config-{release}")).unwrap_or_default();
    let has = |setting: &str| config.lines().any(|line| line.starts_with(setting));
    if !Path::new("/dev/iommu").exists() && !is_loadable("iommufd") {
        check.blocked("the kernel has no IOMMUFD (/dev/iommu)", IOMMUFD_KERNEL)
    } else if has("CONFIG_IOMMUFD=") && !has("CONFIG_VFIO_DEVICE_CDEV=y") {
        check.blocked("the kernel has IOMMUFD but no VFIO character devices", IOMMUFD_KERNEL)
    } else {
        check.ready("the kernel has IOMMUFD")
    }
}

pub(super) fn physical() -> Check {
    let check = Named("phys");
    if !has_driver("pci-stub") && !has_driver("uio_pci_generic") {
        check.blocked(
            "the kernel has neither pci-stub nor uio_pci_generic",
            "Use a kernel with CONFIG_PCI_STUB",
        )
    } else if !is_root() {
        check.setup("physical addresses need root", "Run with sudo")
    } else {
        check.ready("root, with a driver to hold the drive")
    }
}

/// Whether a job may pin one page of this size, and its queues.
pub(super) fn memlock(size: PageSize) -> Check {
    let check = Named("memlock");
    let needed = size.bytes() as u64 + QUEUE_MEMORY;
    match getrlimit(Resource::RLIMIT_MEMLOCK) {
        Ok((_, limit)) if limit != RLIM_INFINITY && !is_root() => {
            let found = format!("this user may pin {}", Size(limit));
            if limit >= needed {
                return check.ready(found);
            }
            check.setup(
                format!("{found}, and {size} pages take at least {}", Size(needed)),
                "Raise it: sudo prlimit --memlock=unlimited --pid $$",
            )
        }
        _ => check.ready("this user may pin any amount"),
    }
}

/// Whether a small job finds its pages on `node`, or on any node.
pub(super) fn hugepages(size: PageSize, node: Option<u32>, needed: u64) -> Check {
    let check = Named(match size.bytes() >> 20 {
        2 => "hugepages_2m",
        1024 => "hugepages_1g",
        _ => "hugepages",
    });
    let pool = Pool::new(size, node);
    if pool.pages().is_none() {
        let unsupported = Pool::unsupported(size);
        return check.blocked(unsupported.reason, unsupported.remedy);
    }
    let nodes = node.map_or_else(hugepages::nodes, |node| vec![node]);
    let on_node = |node: &u32| format!("{} on node {node}", free_hugepages(size, Some(*node)));
    let free = free_hugepages(size, node);
    let counts: Vec<_> = nodes.iter().map(on_node).collect();
    let counts = if counts.is_empty() { free.to_string() } else { counts.join(", ") };
    let found = format!("free {size} pages: {counts}");
    if free >= needed {
        return check.ready(found);
    }
    // Enough for a few jobs, not only for the smallest.
    let more =
        if size.is_gigantic() { needed } else { needed.max((128 << 20) / size.bytes() as u64) };
    check.setup(found, format!("Reserve some: {}", pool.remedy(more)))
}

pub(super) fn io_uring() -> Check {
    let check = Named("io_uring");
    match attribute::<u8>("/proc/sys/kernel/io_uring_disabled") {
        Some(level) if level > u8::from(is_root()) => check.blocked(
            "io_uring is turned off for this user",
            "Turn it on: sudo sysctl kernel.io_uring_disabled=0",
        ),
        _ => check.ready("io_uring is allowed"),
    }
}

pub(super) fn libaio(fio: Option<&Fio>) -> Check {
    match fio.filter(|fio| !fio.has_libaio()) {
        Some(fio) => Named("libaio").blocked(
            format!("this {} was built without libaio", fio.version),
            "Install your distribution's fio",
        ),
        None => Named("libaio").ready("fio has libaio"),
    }
}

pub(super) fn io_uring_cmd(fio: Option<&Fio>) -> Check {
    let check = Named("io_uring_cmd");
    let release = attribute::<String>("/proc/sys/kernel/osrelease").unwrap_or_default();
    if fio.is_none_or(|fio| fio.is_older_than([3, 31])) {
        check.blocked("this fio has no io_uring_cmd engine", "Use fio 3.31 or later")
    } else if is_older_than(&release, [5, 19]) {
        check.blocked("this kernel has no NVMe passthrough in io_uring", "Use Linux 5.19 or later")
    } else {
        check.ready("fio and the kernel have NVMe passthrough")
    }
}
