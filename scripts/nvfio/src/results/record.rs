//! What `run.json` holds.
//!
//! Every later release must open these files whole. So a field is never renamed, dropped or given
//! a new meaning, and a new one is optional. A new variant or a field that older readers must not
//! overlook needs a new [`VERSION`].

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// The newest format that this release reads, and the one it writes.
pub(super) const VERSION: u32 = 1;

/// One sweep or IOTLB probe: what was asked for, where it ran, and how far it got.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Run {
    pub(super) version: u32,
    /// RFC 3339, in UTC.
    pub(super) started: String,
    /// The command as the user typed it.
    pub(crate) command: Vec<String>,
    pub(crate) suite: Option<String>,
    pub(crate) platform: Platform,
    /// How often each cell is to run.
    pub(crate) repeats: usize,
    /// The guest's clock counted instructions, so no rate or time is a wall-clock figure.
    pub(crate) counted: bool,
    /// What else a reader should know, such as how the drives were preconditioned.
    pub(crate) notes: Vec<String>,
    pub(crate) workloads: Vec<Workload>,
    pub(crate) cells: Vec<Cell>,
    pub(crate) probes: Vec<Probe>,
}

impl Run {
    /// A run that starts now, with nothing planned yet.
    pub(crate) fn new(command: Vec<String>, platform: Platform, repeats: usize) -> Self {
        Self {
            version: VERSION,
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            command,
            suite: None,
            platform,
            repeats,
            counted: false,
            notes: Vec::new(),
            workloads: Vec::new(),
            cells: Vec::new(),
            probes: Vec::new(),
        }
    }
}

/// What the numbers depend on. `None` is what the machine did not tell.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Platform {
    pub(crate) cpu: String,
    pub(crate) cpus: usize,
    pub(crate) governor: Option<String>,
    pub(crate) kernel: String,
    pub(crate) kernel_command_line: String,
    /// The IOMMU's kind, such as "Intel VT-d".
    pub(crate) iommu: Option<String>,
    /// The kernel's default: `strict`, `lazy`, `passthrough` or `none`.
    pub(crate) iommu_setting: Option<String>,
    /// The virtual machine, such as "QEMU, software emulation".
    pub(crate) guest: Option<String>,
    pub(crate) fio: String,
    pub(crate) nvfio: String,
    pub(crate) drives: Vec<Drive>,
}

impl Platform {
    /// The least real of the drives decides what the figures are worth.
    pub(super) fn origin(&self) -> Origin {
        self.drives.iter().map(|drive| drive.origin).max().unwrap_or(Origin::Simulated)
    }
}

/// A namespace under test.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Drive {
    /// As in [`Job::devices`]: `0000:01:00.0/1` or `sim`.
    pub(crate) device: String,
    pub(crate) origin: Origin,
    pub(crate) model: String,
    pub(crate) serial: String,
    pub(crate) firmware: String,
    pub(crate) block_size: Option<u64>,
    pub(crate) capacity: Option<u64>,
    pub(crate) link: Option<Link>,
    pub(crate) numa_node: Option<u32>,
    /// The CPUs that its jobs were pinned to, as a list like `2-5,8`.
    pub(crate) job_cpus: Option<String>,
}

/// What answered the I/O, most real first.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    Hardware,
    Emulated,
    Simulated,
}

/// A PCIe link as negotiated.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Link {
    /// Per lane, in 10⁹ transfers a second.
    pub(crate) gigatransfers: f64,
    pub(crate) width: u32,
    /// In bytes. Only root can read it.
    pub(crate) max_payload: Option<u32>,
}

/// A job file, and what the sweep changed in it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Workload {
    pub(crate) name: String,
    pub(crate) text: String,
    pub(crate) changes: Vec<String>,
}

/// A point of the grid.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Cell {
    pub(crate) settings: Settings,
    /// One for each entry of `jobs` in fio's JSON, in that order.
    pub(crate) jobs: Vec<Job>,
    /// How many repeats lie in the folder.
    pub(super) finished: usize,
    pub(super) problem: Option<Problem>,
}

impl Cell {
    pub(crate) fn new(settings: Settings, jobs: Vec<Job>) -> Self {
        Self { settings, jobs, finished: 0, problem: None }
    }

    /// How many repeats are done.
    pub(crate) fn finished(&self) -> usize {
        self.finished
    }

    pub(crate) fn problem(&self) -> Option<&Problem> {
        self.problem.as_ref()
    }
}

/// A cell's place on each axis; no two cells of a run have the same. `None` is an axis that was
/// not swept or does not apply to the mode. Sizes are in bytes.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) struct Settings {
    /// The name of a [`Workload`].
    pub(crate) workload: String,
    pub(crate) mode: Mode,
    pub(crate) page_size: Option<u64>,
    pub(crate) policy: Option<String>,
    pub(crate) sidecore: bool,
    /// The IOMMU domain under a kernel engine: `identity`, `strict` or `lazy`.
    pub(crate) domain: Option<String>,
    pub(crate) iodepth: Option<u32>,
    pub(crate) numjobs: Option<u32>,
    pub(crate) bs: Option<u64>,
    pub(crate) span: Option<u64>,
    /// Further fio options.
    pub(crate) options: BTreeMap<String, String>,
}

/// The way to the drive.
#[derive(
    Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(crate) enum Mode {
    Phys,
    Vfio,
    Iommufd,
    Sim,
    IoUring,
    #[serde(rename = "io_uring-poll")]
    #[value(name = "io_uring-poll")]
    IoUringPoll,
    IoUringCmd,
}

impl Mode {
    /// Whether the kernel's NVMe driver does the I/O.
    pub(crate) fn is_kernel(self) -> bool {
        matches!(self, Self::IoUring | Self::IoUringPoll | Self::IoUringCmd)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A section of the job file as it ran. The copies of one section on several drives share a name,
/// and the report adds them up.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Job {
    pub(crate) name: String,
    pub(crate) devices: Vec<String>,
    pub(crate) iodepth: u32,
    pub(crate) numjobs: u32,
    /// Bytes in digits, or the job file's own text where sizes are mixed.
    pub(crate) bs: String,
    /// It starts once the jobs before it have ended.
    pub(crate) stonewall: bool,
}

/// Why a cell or a probe has no figures.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub(crate) enum Problem {
    /// It cannot run on this machine.
    Skipped {
        reason: String,
        remedy: String,
    },
    Failed {
        reason: String,
    },
}

/// The IOTLB probe in one mode and page size.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Probe {
    pub(crate) mode: Mode,
    pub(crate) page_size: u64,
    /// By rising page count.
    pub(crate) points: Vec<ProbePoint>,
    pub(crate) problem: Option<Problem>,
}

/// I/O from each of some pages in turn.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct ProbePoint {
    pub(crate) pages: u64,
    /// The median latency of each repeat.
    pub(crate) latency_ns: Vec<f64>,
    /// QEMU's exact count.
    pub(crate) misses_per_io: Option<f64>,
}
