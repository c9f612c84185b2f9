//! What a guest is to be like, which is also the flags of `nvfio vm`.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, ValueEnum, value_parser};
use nvfio_driver::PageSize;
use nvfio_driver::pci::PciAddress;
use nvfio_driver::units::{parse_duration, parse_size};

use crate::EmulatedDrive;

/// How the guest's kernel uses the IOMMU for its own drivers.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Iommu {
    /// Translate, and flush the IOTLB at every unmap
    Strict,
    /// Translate, and flush in batches
    Lazy,
    /// Do not translate; VFIO still does
    Passthrough,
    /// The guest has no IOMMU
    None,
}

/// Whose IOMMU an x86 guest has.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum IommuModel {
    /// Intel VT-d
    Intel,
    /// VT-d in scalable mode, with second-stage tables. It takes a newer QEMU, which is fetched once
    IntelScalable,
    /// The same with first-stage tables
    IntelFirstStage,
    /// AMD-Vi. It takes the newer QEMU too
    Amd,
}

/// A drive of this machine, for the guest to have. The nth is at 0000:0n:00.0 there.
#[derive(Clone, Debug)]
pub enum AssignedDrive {
    /// Through QEMU's `vfio-pci`. The guest waits for this many namespaces.
    Vfio { address: PciAddress, namespaces: usize },
    /// From the `nvfio lend` at this socket.
    Lent(PathBuf),
}

/// A guest to boot. Start from `Guest::default()`, which is that of a bare `nvfio vm`.
#[derive(Clone, Debug, Parser)]
pub struct Guest {
    /// An NVMe drive; the nth is at 0000:0n:00.0. Repeatable
    ///
    /// SPEC is a comma-separated list of: size=SIZE, block-size=SIZE, null, file=PATH,
    /// serial=TEXT, mdts=N, queue-pairs=N, namespaces=N, metadata=BYTES, extended, pi=TYPE,
    /// guard=BITS, pi-first, zoned, zone-size=SIZE, zone-capacity=SIZE, max-open=N, max-active=N,
    /// fdp=N, multipath, iops=N, fail-read=SECTOR, fail-write=SECTOR
    #[arg(long = "drive", value_name = "SPEC")]
    #[arg(default_values = ["block-size=512", "block-size=4k"])]
    pub drives: Vec<EmulatedDrive>,

    /// A folder in which the guest's writes reach the host. Repeatable
    #[arg(long = "share", value_name = "DIR")]
    pub shares: Vec<PathBuf>,

    /// Number of CPUs
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..=16))]
    pub cpus: u8,

    /// Memory, hugepages included
    #[arg(long, value_name = "SIZE", default_value = "4g", value_parser = parse_size)]
    pub memory: u64,

    /// How the guest's kernel uses the IOMMU
    #[arg(long, value_name = "SETTING", default_value = "strict")]
    pub iommu: Iommu,

    /// Whose IOMMU it is. An Arm guest has an SMMUv3
    #[arg(long, value_name = "MODEL", default_value = "intel")]
    pub iommu_model: IommuModel,

    /// The IOMMU's address width
    #[arg(long, value_name = "BITS", default_value_t = 48)]
    #[arg(value_parser = PossibleValuesParser::new(["39", "48"]).try_map(|bits| bits.parse::<u8>()))]
    pub address_width: u8,

    /// 2 MiB pages to reserve at boot
    #[arg(long, value_name = "N", default_value_t = 256)]
    pub hugepages_2m: u32,

    /// 1 GiB pages to reserve at boot
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub hugepages_1g: u32,

    /// More for the kernel's command line. Repeatable
    #[arg(long, value_name = "KERNEL_ARGS")]
    pub append: Vec<String>,

    /// Boot this kernel image, not the one that nvfio fetches and caches
    #[arg(long, value_name = "PATH")]
    pub kernel: Option<PathBuf>,

    /// Give the guest this folder's programs in place of this machine's, as for an Arm --kernel
    #[arg(long, value_name = "DIR", requires = "kernel")]
    pub root: Option<PathBuf>,

    /// Run udev, with the tools and rules for md, bcache, btrfs and XFS
    #[arg(long)]
    pub udev: bool,

    /// Let the guest be the host of KVM guests, as for sweep --assign. It takes a newer QEMU, which
    /// is fetched once. Several emulated CPUs get one more, and CPU 0 stays idle
    #[arg(long)]
    pub nested: bool,

    /// Stop the guest after this long
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_duration)]
    pub timeout: Duration,

    /// Use KVM also where this machine is itself virtual
    #[arg(long, conflicts_with_all = ["no_kvm", "count"])]
    pub kvm: bool,

    /// Emulate the CPU even where KVM works
    #[arg(long)]
    pub no_kvm: bool,

    /// One emulated CPU, on which a nanosecond is exactly one instruction
    #[arg(long, conflicts_with = "cpus")]
    pub count: bool,

    /// Log this QEMU trace event or pattern. Repeatable
    #[arg(long = "trace", value_name = "EVENT", requires = "trace_file")]
    pub traces: Vec<String>,

    /// Where the trace goes
    #[arg(long, value_name = "PATH")]
    pub trace_file: Option<PathBuf>,

    /// One more argument for QEMU. Repeatable
    #[arg(long = "qemu-arg", value_name = "ARG", allow_hyphen_values = true)]
    pub qemu_args: Vec<OsString>,

    /// In place of emulated drives.
    #[arg(skip)]
    pub assigned: Vec<AssignedDrive>,

    /// The hugepages of this machine that a guest with assigned drives lies on, and their NUMA node.
    #[arg(skip)]
    pub host_hugepages: Option<(PageSize, Option<u32>)>,

    /// The command's standard input and output. It then goes on when nobody reads its messages any more.
    #[arg(skip)]
    pub link: Option<Arc<UnixStream>>,
}

impl Default for Guest {
    fn default() -> Self {
        Self::parse_from(["vm"])
    }
}
