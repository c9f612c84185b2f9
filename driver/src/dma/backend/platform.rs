//! What the machine's IOMMU can do, as far as that shows before a drive is opened.

use std::path::Path;

use nvfio_util::{attribute, names_in};

use crate::dma::{Error, Mode, PageSize};
use crate::pci::PciDevice;
use crate::setting::MODE;

/// In the capability register of Intel's IOMMU: its bits for 2 MiB and 1 GiB pages (SLLPS).
const INTEL_LARGE_PAGES: u32 = 34;
/// In its extended capability register: the bits for second-stage and first-stage tables.
const INTEL_STAGES: u32 = 46;

fn intel_register(device: &PciDevice, name: &str) -> Option<u64> {
    u64::from_str_radix(&device.attribute(&format!("iommu/intel-iommu/{name}"))?, 16).ok()
}

fn lacks_second_stage(device: &PciDevice) -> bool {
    intel_register(device, "ecap").is_some_and(|bits| bits >> INTEL_STAGES & 0b11 == 0b10)
}

/// The sizes of page that the drive's IOMMU maps as one.
pub(in crate::dma) fn page_sizes(device: &PciDevice) -> Vec<PageSize> {
    let capabilities = intel_register(device, "cap");
    let large = capabilities.map_or(u32::MAX, |bits| (bits >> INTEL_LARGE_PAGES).trailing_ones());
    PageSize::levels().into_iter().take((large as usize).saturating_add(1)).collect()
}

/// How many pages one call may map. The kernel merges contiguous memory within a call into any
/// larger page that the IOMMU has, which would make the page size a lie.
pub fn pages_per_call(devices: &[&PciDevice]) -> usize {
    // On AMD's every power of two is a page size, and one that we do not know may be like it.
    let has_only_levels = |device: &&PciDevice| {
        let unit = nvfio_util::link_name(device.path().join("iommu")).unwrap_or_default();
        unit.starts_with("dmar") || unit.starts_with("smmu")
    };
    if devices.iter().all(has_only_levels) { PageSize::base().entries_per_table() - 1 } else { 1 }
}

/// Both kernel APIs refuse a device that could raise any interrupt it likes.
pub(in crate::dma) fn check_interrupt_remapping(
    device: &PciDevice,
    mode: Mode,
) -> Result<(), Error> {
    let is_waived = attribute::<String>(waiver(mode)).is_some_and(|value| value == "Y");
    let interrupts = Path::new("/sys/kernel/irq");
    let chips: Vec<String> = (names_in(interrupts).iter())
        .filter_map(|number| attribute(interrupts.join(number).join("chip_name")))
        .collect();
    // On other architectures only the kernel's refusal tells.
    let is_missing = cfg!(target_arch = "x86_64")
        && !chips.is_empty()
        && !chips.iter().any(|chip| chip.starts_with("IR-"));
    if is_missing && !is_waived { Err(no_remapping(device, mode)) } else { Ok(()) }
}

fn waiver(mode: Mode) -> &'static str {
    match mode {
        Mode::Iommufd => "/sys/module/iommufd/parameters/allow_unsafe_interrupts",
        _ => "/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts",
    }
}

fn no_remapping(device: &PciDevice, mode: Mode) -> Error {
    Error::NoInterruptRemapping { address: device.address(), waiver: waiver(mode) }
}

/// For `map_err` on the steps by which either API gives us a drive.
pub(super) fn explain_refusal(
    device: &PciDevice,
    mode: Mode,
    action: &'static str,
) -> impl FnOnce(std::io::Error) -> Error {
    move |cause| {
        let likely = match cause.raw_os_error() {
            Some(libc::EPERM) if !is_direct_mapped(device) => return no_remapping(device, mode),
            _ if is_direct_mapped(device) => &format!(
                "The firmware reserves memory for it (RMRR). Use another slot, or {MODE}=phys"
            ),
            Some(libc::EBUSY) => {
                "Another process has it, or a device of its group. Stop that first"
            }
            Some(libc::ENOMEM) => "Memory is short. Free some",
            Some(libc::EINVAL) if mode == Mode::Iommufd && lacks_second_stage(device) => &format!(
                "Its IOMMU has only first-stage tables, which this kernel's IOMMUFD cannot use. \
                 Use a newer kernel, or {MODE}=vfio"
            ),
            Some(libc::EINVAL) => {
                "Its IOMMU may differ from that of the other drives, or be held by the other API. \
                 Give it a job of its own"
            }
            _ => "The kernel log says why",
        };
        Error::KernelRefused { address: device.address(), action, cause, likely: likely.into() }
    }
}

fn is_direct_mapped(device: &PciDevice) -> bool {
    let regions = device.attribute("iommu_group/reserved_regions").unwrap_or_default();
    regions.lines().any(|region| region.ends_with(" direct"))
}
