//! What `run.json` holds of one cell.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::assign::Assign;
use crate::text;

/// A point of the grid.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Cell {
    pub settings: Settings,
    /// In the order of `jobs` in fio's JSON.
    pub jobs: Vec<JobRecord>,
    /// How many repeats lie in the folder.
    pub(crate) finished: usize,
    pub(crate) problem: Option<Problem>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub events: Option<EventCounts>,
}

/// What the kernel and the IOMMU counted for each I/O, in a short run of the cell that was not timed.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct EventCounts {
    pub maps: Option<f64>,
    pub unmaps: Option<f64>,
    pub invalidations: Option<f64>,
    pub bounces: Option<f64>,
    pub iotlb_lookups: Option<f64>,
    pub iotlb_misses: Option<f64>,
}

impl Cell {
    pub fn new(settings: Settings, jobs: Vec<JobRecord>) -> Self {
        Self { settings, jobs, finished: 0, problem: None, events: None }
    }

    /// How many repeats are done.
    pub fn finished(&self) -> usize {
        self.finished
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.problem.as_ref()
    }
}

/// A cell's place on each axis; no two cells of a run have the same. `None` is an axis that was
/// not swept or does not apply to the mode. Sizes are in bytes.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Settings {
    /// The name of a [`JobFileRecord`](crate::JobFileRecord).
    pub workload: String,
    #[serde(default, skip_serializing_if = "Assign::is_none")]
    pub assign: Assign,
    pub mode: Mode,
    pub page_size: Option<u64>,
    pub policy: Option<String>,
    pub sidecore: bool,
    /// The IOMMU domain under a kernel engine: `identity`, `strict` or `lazy`.
    pub domain: Option<String>,
    pub iodepth: Option<u32>,
    pub numjobs: Option<u32>,
    pub bs: Option<u64>,
    pub span: Option<u64>,
    /// Further fio options.
    pub options: BTreeMap<String, String>,
}

impl Settings {
    /// What has a job submit and reap in batches, as `options`.
    pub const BATCHES: [(&str, &str); 2] =
        [("iodepth_batch_submit", "16"), ("iodepth_batch_complete_max", "32")];

    /// Such as `depth 64, 2 threads, in batches`.
    pub(crate) fn load_in_words(&self) -> String {
        let parts = [
            self.iodepth.map(|depth| format!("depth {depth}")),
            self.numjobs.map(|jobs| text::plural(jobs as usize, "thread")),
            self.options.contains_key(Self::BATCHES[0].0).then(|| "in batches".into()),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }
}

/// The way to the drive.
#[derive(
    Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Mode {
    Phys,
    Vfio,
    Iommufd,
    Sim,
    IoUring,
    #[serde(rename = "io_uring-poll")]
    #[value(name = "io_uring-poll")]
    IoUringPoll,
    IoUringCmd,
    Libaio,
}

impl Mode {
    /// Whether the kernel's NVMe driver does the I/O.
    pub fn is_kernel(self) -> bool {
        matches!(self, Self::IoUring | Self::IoUringPoll | Self::IoUringCmd | Self::Libaio)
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
pub struct JobRecord {
    pub name: String,
    pub devices: Vec<String>,
    pub iodepth: u32,
    pub numjobs: u32,
    /// Bytes in digits, or the job file's own text where sizes are mixed.
    pub bs: String,
    /// It starts once the jobs before it have ended.
    pub stonewall: bool,
    /// In place of `bs` for reads, writes and trims, where those differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bs_by_direction: Option<[String; 3]>,
    /// The engine of a section that ran beside the others, and did no I/O to a drive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<String>,
    /// fio's JSON has an entry for each of its threads, and not one for all.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_thread: bool,
}

/// Why a cell or a probe was given up.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Problem {
    /// It cannot run on this machine.
    Skipped {
        reason: String,
        remedy: String,
    },
    Failed {
        reason: String,
    },
}
