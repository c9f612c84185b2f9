//! What `run.json` holds.
//!
//! Every later release must open these files whole. So a field is never renamed, dropped or given
//! a new meaning, and a new one is optional. A new variant or a field that older readers must not
//! overlook needs a new [`VERSION`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::cell::{Cell, Mode};
use super::metric::Metric;
use super::probe::Probe;
use super::study::StudyRecord;

/// The format that this release writes. It reads all earlier ones too.
///
/// Version 2 added cells that ran in a guest. Version 3 added the paired probe and `libaio`, and keeps
/// in fields what only `notes` had said.
pub(crate) const VERSION: u32 = 3;

/// One sweep, study or IOTLB probe: what was asked for, where it ran, and how far it got.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RunRecord {
    pub(crate) version: u32,
    /// RFC 3339, in UTC.
    pub(crate) started: String,
    /// The command as the user typed it.
    pub command: Vec<String>,
    pub suite: Option<String>,
    /// The user's own name for what was measured, such as a commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub platform: Platform,
    /// How often each cell is to run, or with `stopping`, the most that any has.
    pub repeats: usize,
    /// The guest's clock counted instructions, so no rate or time is a wall-clock figure.
    pub counted: bool,
    /// The drives were filled before reads, and deallocated before each run of writes.
    #[serde(default)]
    pub preconditioned: bool,
    /// The flags and files that the figures depend on, each with its value or a checksum of its
    /// contents. Before version 3 there are none.
    #[serde(default)]
    pub inputs: BTreeMap<String, String>,
    /// What `--metric` chose. Without it, each job is judged by what suits it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<Metric>,
    /// What else a reader should know. These are only ever shown.
    pub notes: Vec<String>,
    pub workloads: Vec<JobFileRecord>,
    pub cells: Vec<Cell>,
    pub probes: Vec<Probe>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopping: Option<Stopping>,
    /// The stages of `--prepare` that are done.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prepared: Vec<Prepared>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub study: Option<StudyRecord>,
}

/// What ends a run that has no set number of repeats.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Stopping {
    pub least_repeats: usize,
    /// The share to which each comparison is to be known.
    pub precision: Option<f64>,
    pub time_limit_ns: Option<u64>,
    /// Over all of its starts, without preparation.
    pub spent_ns: u64,
    /// It was not interrupted.
    pub has_ended: bool,
}

/// A stage that ran once before the grid.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Prepared {
    pub stage: String,
    /// What was done, in words.
    pub method: String,
    /// Whether every block has been written by its end.
    pub is_filled: bool,
    /// For each drive, the bytes that are known to hold data by then.
    #[serde(default)]
    pub written: Vec<Vec<Range<u64>>>,
    /// Of `steady`: for each drive, the IOPS of each round.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Vec<f64>>,
}

impl RunRecord {
    /// A run that starts now, with nothing planned yet.
    pub fn new(command: Vec<String>, platform: Platform, repeats: usize) -> Self {
        Self {
            version: VERSION,
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            command,
            suite: None,
            label: None,
            platform,
            repeats,
            counted: false,
            preconditioned: false,
            inputs: BTreeMap::new(),
            metrics: Vec::new(),
            notes: Vec::new(),
            workloads: Vec::new(),
            cells: Vec::new(),
            probes: Vec::new(),
            stopping: None,
            prepared: Vec::new(),
            study: None,
        }
    }

    /// As this release would have written it. Nothing else knows of earlier versions.
    pub(super) fn upgraded(mut self) -> Self {
        const PRECONDITIONED: &str =
            "The drives were filled before reads, and deallocated before each run of writes.";
        self.preconditioned |= self.version < 3 && self.notes.iter().any(|it| it == PRECONDITIONED);
        self.probes.iter_mut().for_each(Probe::upgrade);
        Self { version: VERSION, ..self }
    }

    /// Has it judged by these `metrics`, if there are any.
    pub fn choose(&mut self, metrics: &[Metric]) -> Result<()> {
        ensure!(
            metrics.is_empty() || !self.counted,
            "--metric chooses among times and rates, and --count measures neither. Remove it"
        );
        if !metrics.is_empty() {
            let mut seen = BTreeSet::new();
            self.metrics = metrics.iter().copied().filter(|metric| seen.insert(*metric)).collect();
        }
        Ok(())
    }

    /// The names of the inputs that are otherwise in the `other` run, if both have recorded theirs.
    pub(crate) fn changed_inputs<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let names = self.inputs.keys().chain(other.inputs.keys());
        let are_known = !self.inputs.is_empty() && !other.inputs.is_empty();
        let differs =
            |name: &&String| are_known && self.inputs.get(*name) != other.inputs.get(*name);
        names.filter(differs).map(String::as_str).collect()
    }

    /// All cells but those of a study at a depth that is more than the drive's queues hold, or with
    /// more threads than it has queues. Those only end a search.
    pub fn needed_cells(&self) -> impl Iterator<Item = &Cell> {
        let deepest = self.study.as_ref().and_then(|study| study.saturation).map(|it| it.deepest);
        let is_needed = move |cell: &&Cell| {
            deepest.is_none()
                || cell.settings.iodepth <= deepest
                    && (cell.settings.numjobs.is_none() || cell.finished > 0)
        };
        self.cells.iter().filter(is_needed)
    }

    /// Not every machine tells, so a mode that needs one and has run counts too.
    pub fn has_iommu(&self) -> bool {
        let translates = |cell: &Cell| {
            cell.finished > 0 && matches!(cell.settings.mode, Mode::Vfio | Mode::Iommufd)
        };
        self.platform.iommu.is_some() || self.cells.iter().any(translates)
    }

    /// A cell with fewer repeats than this is unfinished.
    pub(crate) fn repeats_due(&self) -> usize {
        self.stopping.map_or(self.repeats, |stopping| stopping.least_repeats)
    }

    /// Whether nvfio wrote every block before the jobs read any.
    pub(super) fn is_filled(&self) -> bool {
        self.preconditioned || self.prepared.last().is_some_and(|stage| stage.is_filled)
    }
}

/// What the numbers depend on. `None` is what the machine did not tell.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Platform {
    pub cpu: String,
    pub cpus: usize,
    pub governor: Option<String>,
    pub kernel: String,
    pub kernel_command_line: String,
    /// The IOMMU's kind, such as "Intel VT-d".
    pub iommu: Option<String>,
    /// The kernel's default: `strict`, `lazy`, `passthrough` or `none`.
    pub iommu_setting: Option<String>,
    /// The virtual machine, such as "QEMU, software emulation".
    pub guest: Option<String>,
    pub fio: String,
    pub nvfio: String,
    pub drives: Vec<DriveRecord>,
}

impl Platform {
    /// The least real of the drives decides what the figures are worth.
    pub(crate) fn origin(&self) -> Origin {
        self.drives.iter().map(|drive| drive.origin).max().unwrap_or(Origin::Simulated)
    }
}

/// A namespace under test.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct DriveRecord {
    /// As in [`JobRecord::devices`](crate::JobRecord::devices): `0000:01:00.0/1` or `sim`.
    pub device: String,
    pub origin: Origin,
    pub model: String,
    pub serial: String,
    pub firmware: String,
    pub block_size: Option<u64>,
    pub capacity: Option<u64>,
    pub link: Option<Link>,
    pub numa_node: Option<u32>,
    /// The CPUs that its jobs were pinned to, as a list like `2-5,8`.
    pub job_cpus: Option<String>,
    /// Those of the drive and its link before the run, such as `write cache on` and `ASPM off`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<String>,
}

/// What answered the I/O, most real first.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Hardware,
    Emulated,
    Simulated,
}

/// A PCIe link as negotiated.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Link {
    /// Per lane, in 10⁹ transfers a second.
    pub gigatransfers: f64,
    pub width: u32,
    /// In bytes. Only root can read it.
    pub max_payload: Option<u32>,
}

/// A job file, and what the sweep changed in it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct JobFileRecord {
    pub name: String,
    pub text: String,
    pub changes: Vec<String>,
}

impl JobFileRecord {
    fn lines_of(&self, section: &str) -> impl Iterator<Item = &str> {
        let starts = [format!("[{section}]"), format!("name={section}")];
        let lines = self.text.lines().skip_while(move |line| !starts.iter().any(|s| s == line));
        lines.skip(1).take_while(|line| !line.starts_with('['))
    }

    /// A section's options that have no value.
    pub(super) fn flags_of(&self, section: &str) -> impl Iterator<Item = &str> {
        self.lines_of(section).filter(|line| !line.contains('='))
    }

    pub(crate) fn value_of(&self, section: &str, option: &str) -> Option<&str> {
        self.lines_of(section)
            .filter_map(|line| line.strip_prefix(option)?.strip_prefix('='))
            .last()
    }
}
