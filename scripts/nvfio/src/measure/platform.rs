//! What the numbers depend on.

use std::fs;

use anyhow::Result;
use nvfio_driver::Nsid;
use nvfio_driver::pci::PciDevice;

use super::cpus;
use super::script::Script;
use crate::host::doctor::iommu_kind;
use crate::host::drive::{self, Identity, Namespace};
use crate::host::programs::Fio;
use crate::host::system::attribute;
use crate::host::vm::{self, Accelerator};
use crate::results::{Drive, Link, Origin, Platform};

const UNKNOWN: &str = "unknown";

pub(super) fn describe(fio: &Fio, drives: &[Drive], scripts: &[Script]) -> Result<Platform> {
    let parts = || scripts.iter().flat_map(|script| &script.parts);
    let with_cpus = |(index, drive): (usize, &Drive)| {
        let parts = parts().filter(|part| part.targets.contains(&index));
        Drive { job_cpus: Some(cpus::join(parts.flat_map(|part| &part.cpus))), ..drive.clone() }
    };
    let governor =
        |cpu| attribute(format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor"));
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let values = |key: &'static str| {
        let pairs = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        pairs.filter(move |pair| pair.0.trim() == key).map(|pair| pair.1.trim())
    };
    Ok(Platform {
        cpu: values("model name").next().unwrap_or(std::env::consts::ARCH).to_owned(),
        cpus: values("processor").count(),
        governor: parts().flat_map(|part| &part.cpus).next().and_then(governor),
        kernel: nix::sys::utsname::uname()?.release().to_string_lossy().into_owned(),
        kernel_command_line: attribute("/proc/cmdline").unwrap_or_default(),
        iommu: iommu_kind(),
        iommu_setting: iommu_setting().map(str::to_owned),
        guest: vm::inside().map(|accelerator| match accelerator {
            Accelerator::Kvm => "QEMU, KVM".to_owned(),
            Accelerator::Emulation => "QEMU, software emulation".to_owned(),
            Accelerator::Counting => "QEMU, counting instructions".to_owned(),
        }),
        fio: fio.version.clone(),
        nvfio: env!("CARGO_PKG_VERSION").to_owned(),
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
    namespace: Option<&Namespace>,
) -> Drive {
    let told = |field: fn(&Identity) -> &str| identity.map_or(UNKNOWN, field).to_owned();
    let name = nvfio_driver::DeviceName { drive: nvfio_driver::Drive::Pci(device.address()), nsid };
    Drive {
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
    }
}

pub(super) fn simulator() -> Drive {
    Drive {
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
    }
}
