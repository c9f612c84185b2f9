use std::io;
use std::path::{Path, PathBuf};

use super::{Mode, PageSize, Policy};
use crate::pci::PciAddress;
use crate::setting::{MODE, PAGE_SIZE, POLICY, QUOTA, SIDECORE};
use crate::units::Size;

/// Why memory cannot be made reachable in the way that was asked for.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(
        "{address}: is bound to {driver}, which {MODE}={mode} cannot use.\n\
         Bind it: sudo nvfio bind {address} --mode {mode}"
    )]
    WrongDriver { address: PciAddress, driver: String, mode: Mode },
    #[error(
        "{0}: has no IOMMU, which vfio and iommufd need.\n\
         Turn VT-d or AMD-Vi on in the firmware and boot with intel_iommu=on, or use {MODE}=phys"
    )]
    NoIommu(PciAddress),
    #[error(
        "{0}: this kernel has no IOMMUFD for it.\n\
         Use {MODE}=vfio, or Linux 6.6 or later with CONFIG_IOMMUFD and CONFIG_VFIO_DEVICE_CDEV"
    )]
    NoIommufd(PciAddress),
    #[error(
        "{address}: shares IOMMU group {group} with {member}, which is bound to {driver}.\n\
         Move the drive to a slot with a group of its own. `nvfio doctor {address}` says more"
    )]
    SharedGroup { address: PciAddress, group: u32, member: String, driver: String },
    #[error(
        "{address}: no permission to open {}.\n\
         Run as root, or grant it: sudo nvfio bind {address} --mode {mode} --user $USER",
        node.display()
    )]
    NoPermission { address: PciAddress, node: PathBuf, mode: Mode },
    #[error(
        "{0}: {MODE}=phys needs root, since it reads physical addresses.\n\
         Run as root, or use {MODE}=vfio or iommufd"
    )]
    NotRoot(PciAddress),
    #[error(
        "{address}: its IOMMU domain ({domain}) translates, so physical addresses would not reach \
         memory.\nGive it an identity domain: sudo nvfio bind {address} --mode phys"
    )]
    Translating { address: PciAddress, domain: String },
    #[error(
        "{0}: kernel lockdown (Secure Boot) forbids {MODE}=phys.\n\
         Use {MODE}=vfio or iommufd. Without Secure Boot, a disk whose key is in the TPM no longer \
         unlocks"
    )]
    Lockdown(PciAddress),
    #[error(
        "{0}: with SEV-SNP on, the kernel gives no drive an identity domain.\n\
         Use vfio, iommufd, or a strict or lazy domain, or turn SEV-SNP off in the firmware"
    )]
    NoIdentityDomain(PciAddress),
    #[error(
        "{address}: memory is encrypted ({kind}), so at a physical address the drive would not find \
         the job's data.\nUse {MODE}=vfio or iommufd"
    )]
    Encrypted { address: PciAddress, kind: &'static str },
    #[error(
        "{MODE}=phys cannot use {PAGE_SIZE}={}: the kernel may move such pages under the \
         drive.\nUse 2m or 1g",
        PageSize::base()
    )]
    SmallPhysicalPages,
    #[error(
        "needs {needed} free {page_size} pages, and {place} has {free}.\n\
         Reserve them: echo {total} | sudo tee {}",
        control.display()
    )]
    Hugepages {
        page_size: PageSize,
        needed: u64,
        free: u64,
        place: String,
        total: u64,
        control: PathBuf,
    },
    #[error("this machine has no {0} pages.\nUse another {PAGE_SIZE}")]
    NoSuchPages(PageSize),
    #[error(
        "the kernel gives no transparent hugepages.\n\
         Turn them on: echo madvise | sudo tee /sys/kernel/mm/transparent_hugepage/enabled"
    )]
    NoTransparentPages,
    #[error("this kernel cannot map a file for DMA.\nUse IOMMUFD in Linux 6.13 or later")]
    NoFileMapping,
    #[error(
        "needs {} KiB of pinned memory, and the memlock limit is {} KiB.\n\
         Raise it to {suggested_kib} KiB (ulimit -l {suggested_kib}; memlock in \
         /etc/security/limits.conf), or run as root",
        needed.div_ceil(1024), limit / 1024
    )]
    Memlock { needed: u64, limit: u64, suggested_kib: u64 },
    #[error(
        "the kernel allows no more IOMMU mappings.\n\
         Use iommufd, larger pages or less memory, or raise the limit: echo 16777216 | sudo tee \
         /sys/module/vfio_iommu_type1/parameters/dma_entry_limit"
    )]
    MappingLimit,
    #[error("the IOMMU has no {} of free addresses in one piece.\nUse less memory", Size(*.0))]
    NoAddresses(u64),
    #[error("{POLICY}={policy} cannot be used with {with}: {reason}")]
    Senseless { policy: Policy, with: String, reason: &'static str },
    #[error(
        "{QUOTA}={} is below the {} that the I/Os in flight need.\n\
         Raise it, or lower the depth or block size",
        Size(*quota), Size(*needed)
    )]
    Quota { quota: u64, needed: u64 },
    #[error("{SIDECORE}={cpu}: {reason}.\nName a CPU that is online and runs no job")]
    Sidecore { cpu: usize, reason: &'static str },
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: io::Error },
    #[error(
        "this process has an IPC namespace of its own, so a kill would free memory that the drive \
         still writes to.\nShare the host's (--ipc=host for a container, PrivateIPC=no for a \
         service), or use vfio or iommufd in place of phys"
    )]
    PrivateIpc,
    #[error(
        "kernel.shm_rmid_forced is set, so a kill would free memory that the drive still writes \
         to.\nTurn it off: sudo sysctl kernel.shm_rmid_forced=0"
    )]
    ForcedRemoval,
    #[error(
        "phys must pin hugepages through io_uring, which is off here: {0}.\n\
         Allow it for root: sudo sysctl kernel.io_uring_disabled=1"
    )]
    NoIoUring(io::Error),
    #[error(
        "{address}: its IOMMU has no interrupt remapping, so the kernel refuses it to a program.\n\
         Turn that on in the firmware or the virtual machine. Or trust the drive not to forge \
         interrupts: echo 1 | sudo tee {waiver}"
    )]
    NoInterruptRemapping { address: PciAddress, waiver: &'static str },
    #[error("{address}: the kernel refused to {action}: {cause}.\n{likely}")]
    KernelRefused { address: PciAddress, action: &'static str, cause: io::Error, likely: String },
    #[error(
        "{address}: this machine has no {page_size} pages for {MODE}={mode}.\n\
         Use {PAGE_SIZE}={offered}"
    )]
    PageSizeNotOffered { address: PciAddress, mode: Mode, page_size: PageSize, offered: String },
    #[error(
        "the drive's host pins no more memory for this guest.\n\
         Raise the --quota or the memlock limit of nvfio lend there, or use less memory"
    )]
    HostQuota,
    #[error(
        "{0}: is lent by a host that does not poll, so there is no {SIDECORE}.\n\
         Start nvfio lend there with --sidecore CPU"
    )]
    NoHostSidecore(PciAddress),
    #[error(
        "{0}: is lent by this machine's host, which maps its memory in place of an IOMMU here.\n\
         Use {MODE}=phys: sudo nvfio bind {0} --mode phys"
    )]
    Lent(PciAddress),
    #[error(
        "{lent} is lent by this machine's host and {other} is not, so they cannot share memory.\n\
         Give each a job of its own"
    )]
    PartlyLent { lent: PciAddress, other: PciAddress },
}

impl Error {
    /// For `map_err` on a system call.
    pub(crate) fn doing(action: impl std::fmt::Display) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System { action: action.to_string(), cause }
    }

    /// For `map_err` on opening one of the nodes that `mode` needs.
    pub(super) fn opening(
        node: &Path,
        address: PciAddress,
        mode: Mode,
    ) -> impl FnOnce(io::Error) -> Self {
        move |cause| match cause.kind() {
            io::ErrorKind::PermissionDenied => {
                Self::NoPermission { address, node: node.to_owned(), mode }
            }
            _ => Self::doing(format!("open {} for {address}", node.display()))(cause),
        }
    }
}
