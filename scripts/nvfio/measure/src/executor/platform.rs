//! What the numbers depend on.

use std::fs;

use anyhow::Result;
use nvfio_driver::Nsid;
use nvfio_driver::pci::PciDevice;
use nvfio_guest::Accelerator;
use nvfio_host::doctor::iommu_kind;
use nvfio_host::drive::{self, Identity, KernelNamespace};
use nvfio_host::programs::Fio;
use nvfio_report::{DriveRecord, Link, Origin, Platform};
use nvfio_util::attribute;
use procfs::{CpuInfo, Current};

use crate::fio::cpus;
use crate::fio::invocation::Invocation;

pub(super) const UNKNOWN: &str = "unknown";

pub(super) fn describe(
    fio: &Fio,
    version: &str,
    drives: &[DriveRecord],
    invocations: &[Invocation],
) -> Result<Platform> {
    let sections = || invocations.iter().flat_map(|invocation| &invocation.sections);
    let with_cpus = |(index, drive): (usize, &DriveRecord)| {
        let sections = sections().filter(|placed| placed.targets.contains(&index));
        DriveRecord {
            job_cpus: Some(cpus::join(sections.flat_map(|placed| &placed.cpus))),
            ..drive.clone()
        }
    };
    let governor =
        |cpu| attribute(format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor"));
    let cpus = CpuInfo::current()?;
    Ok(Platform {
        cpu: cpus.model_name(0).unwrap_or(std::env::consts::ARCH).to_owned(),
        cpus: cpus.num_cores(),
        governor: sections().flat_map(|placed| &placed.cpus).next().and_then(governor),
        kernel: nix::sys::utsname::uname()?.release().to_string_lossy().into_owned(),
        kernel_command_line: attribute("/proc/cmdline").unwrap_or_default(),
        iommu: iommu_kind(),
        iommu_setting: iommu_setting().map(str::to_owned),
        guest: nvfio_guest::inside().map(|accelerator| match accelerator {
            Accelerator::Kvm => "QEMU, KVM".to_owned(),
            Accelerator::Emulation => "QEMU, software emulation".to_owned(),
            Accelerator::Counting => "QEMU, counting instructions".to_owned(),
        }),
        fio: fio.version.clone(),
        nvfio: version.to_owned(),
        drives: drives.iter().enumerate().map(with_cpus).collect(),
    })
}

/// The kernel does not show its default, so this goes by what most groups have.
fn iommu_setting() -> Option<&'static str> {
    let groups = fs::read_dir("/sys/kernel/iommu_groups").into_iter().flatten().flatten();
    let types: Vec<Option<String>> =
        groups.map(|group| attribute(group.path().join("type"))).collect();
    if types.is_empty() {
        return Some("none");
    }
    let count = |name| types.iter().filter(|found| found.as_deref() == Some(name)).count();
    let settings = [("identity", "passthrough"), ("DMA-FQ", "lazy"), ("DMA", "strict")];
    let (name, setting) = settings.into_iter().max_by_key(|&(name, _)| count(name))?;
    (count(name) > 0).then_some(setting)
}

/// `identity` and `namespace` are unknown for a drive that another tool took from the kernel.
pub(super) fn drive(
    device: &PciDevice,
    nsid: Option<Nsid>,
    identity: Option<&Identity>,
    namespace: Option<&KernelNamespace>,
) -> DriveRecord {
    let told = |field: fn(&Identity) -> &str| identity.map_or(UNKNOWN, field).to_owned();
    let name = nvfio_driver::DeviceName { drive: nvfio_driver::Drive::Pci(device.address()), nsid };
    DriveRecord {
        device: name.to_string(),
        origin: if device.is_emulated() { Origin::Emulated } else { Origin::Hardware },
        model: told(|identity| &identity.model),
        serial: told(|identity| &identity.serial),
        firmware: told(|identity| &identity.firmware),
        block_size: namespace.map(|namespace| namespace.block_size),
        capacity: namespace.map(|namespace| namespace.bytes),
        link: drive::Link::of(device).map(|drive::Link { gigatransfers, width, max_payload }| {
            Link { gigatransfers, width, max_payload }
        }),
        numa_node: device.numa_node(),
        job_cpus: None,
        settings: Vec::new(),
    }
}

pub(super) fn simulator() -> DriveRecord {
    DriveRecord {
        device: "sim".into(),
        origin: Origin::Simulated,
        model: "nvfio simulator".into(),
        serial: "none".into(),
        firmware: env!("CARGO_PKG_VERSION").into(),
        block_size: None,
        capacity: None,
        link: None,
        numa_node: None,
        job_cpus: None,
        settings: Vec::new(),
    }
}
