//! The guest: QEMU with an emulated IOMMU and NVMe drives, running one command among the host's
//! files.

mod cache;
mod clock;
mod drive;
mod initramfs;
mod lockstep;
mod machine;
mod qemu;
mod session;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, ValueEnum, value_parser};
use nvfio_driver::units::{parse_duration, parse_size};

pub(crate) use drive::Drive;

use super::process::Interrupt;

/// A KVM guest that has not booted by now never will.
const KVM_PROBE_LIMIT: Duration = Duration::from_secs(10);

/// How the guest's kernel uses the IOMMU for its own drivers.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Iommu {
    /// Translate, and flush the IOTLB at every unmap
    Strict,
    /// Translate, and flush in batches
    Lazy,
    /// Do not translate; VFIO still does
    Passthrough,
    /// The guest has no IOMMU
    None,
}

/// What executes the guest's instructions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Accelerator {
    Kvm,
    Emulation,
    /// Emulation in which a nanosecond is one instruction.
    Counting,
}

impl Accelerator {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Kvm => "kvm",
            Self::Emulation => "tcg",
            Self::Counting => "icount",
        }
    }
}

/// What runs this process, if it is in the guest. Drives and IOMMU are emulated under all three.
pub(crate) fn inside() -> Option<Accelerator> {
    let name = std::fs::read_to_string("/run/nvfio-guest").ok()?;
    [Accelerator::Kvm, Accelerator::Emulation, Accelerator::Counting]
        .into_iter()
        .find(|accelerator| accelerator.name() == name.trim())
}

/// A guest to boot. Start from `Guest::default()`, which is that of a bare `nvfio vm`.
#[derive(Clone, Debug, Parser)]
pub(crate) struct Guest {
    /// An NVMe drive; the nth is at 0000:0n:00.0. Repeatable
    ///
    /// SPEC is a comma-separated list of: size=SIZE, block-size=SIZE, null, file=PATH,
    /// serial=TEXT, mdts=N, queue-pairs=N, namespaces=N, metadata=BYTES, zoned, multipath, iops=N,
    /// fail-read=SECTOR, fail-write=SECTOR
    #[arg(long = "drive", value_name = "SPEC")]
    #[arg(default_values = ["block-size=512", "block-size=4k"])]
    pub(crate) drives: Vec<Drive>,

    /// A folder in which the guest's writes reach the host. Repeatable
    #[arg(long = "share", value_name = "DIR")]
    pub(crate) shares: Vec<PathBuf>,

    /// Number of CPUs
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..=16))]
    pub(crate) cpus: u8,

    /// Memory, hugepages included
    #[arg(long, value_name = "SIZE", default_value = "4g", value_parser = parse_size)]
    pub(crate) memory: u64,

    /// How the guest's kernel uses the IOMMU
    #[arg(long, value_name = "SETTING", default_value = "strict")]
    pub(crate) iommu: Iommu,

    /// The IOMMU's address width
    #[arg(long, value_name = "BITS", default_value_t = 48)]
    #[arg(value_parser = PossibleValuesParser::new(["39", "48"]).try_map(|bits| bits.parse::<u8>()))]
    pub(crate) address_width: u8,

    /// 2 MiB pages to reserve at boot
    #[arg(long, value_name = "N", default_value_t = 256)]
    pub(crate) hugepages_2m: u32,

    /// 1 GiB pages to reserve at boot
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(crate) hugepages_1g: u32,

    /// More for the kernel's command line. Repeatable
    #[arg(long, value_name = "KERNEL_ARGS")]
    pub(crate) append: Vec<String>,

    /// Boot this kernel image, not the one that nvfio builds and caches
    #[arg(long, value_name = "PATH")]
    pub(crate) kernel: Option<PathBuf>,

    /// Stop the guest after this long
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_duration)]
    pub(crate) timeout: Duration,

    /// Emulate the CPU even where KVM works
    #[arg(long)]
    pub(crate) no_kvm: bool,

    /// One emulated CPU, on which a nanosecond is exactly one instruction
    #[arg(long, conflicts_with = "cpus")]
    pub(crate) count: bool,

    /// Log this QEMU trace event or pattern. Repeatable
    #[arg(long = "trace", value_name = "EVENT", requires = "trace_file")]
    pub(crate) traces: Vec<String>,

    /// Where the trace goes
    #[arg(long, value_name = "PATH")]
    pub(crate) trace_file: Option<PathBuf>,

    /// One more argument for QEMU. Repeatable
    #[arg(long = "qemu-arg", value_name = "ARG", allow_hyphen_values = true)]
    pub(crate) qemu_args: Vec<OsString>,
}

impl Default for Guest {
    fn default() -> Self {
        Self::parse_from(["vm"])
    }
}

impl Guest {
    /// Runs `command` in the guest as root, in this folder and environment. Its output goes to
    /// ours, and its exit status is returned; `None` if a signal to us ended it.
    pub(crate) fn run(&self, command: &[OsString]) -> Result<Option<u8>> {
        ensure!(cfg!(target_arch = "x86_64"), "the guest runs the host's programs, on x86-64 only");
        self.check()?;
        let kernel = self.kernel.clone().map_or_else(cache::kernel, Ok)?;
        let boots_under_kvm = || {
            let probe = Self::default().machine(&kernel, Accelerator::Kvm, &["true".into()]);
            probe.and_then(|qemu| session::run(qemu, KVM_PROBE_LIMIT, || false)).is_ok()
        };
        let accelerator = if self.count {
            Accelerator::Counting
        } else if !self.no_kvm && cache::kvm_works(boots_under_kvm)? {
            Accelerator::Kvm
        } else {
            Accelerator::Emulation
        };
        let (qemu, interrupt) = (self.machine(&kernel, accelerator, command)?, Interrupt::catch()?);
        let status = session::run(qemu, self.timeout, || interrupt.happened());
        if interrupt.happened() { Ok(None) } else { status.map(Some) }
    }
}
