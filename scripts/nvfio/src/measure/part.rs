//! A section of the job file on its drives, and the options that each mode gives it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::axes::{PAGE_1G, PAGE_2M, PAGE_4K, STATIC};
use super::cpus::{self, CpuList};
use super::job::{FIXED, Section};
use crate::results::{self, ENGINE_OUTPUT, Mode, Settings};

/// A namespace, as far as the layout depends on it.
pub(super) struct Target {
    /// `0000:01:00.0/1` or `sim`.
    pub(super) device: String,
    pub(super) cpus: CpuList,
    pub(super) node: Option<u32>,
}

impl Target {
    /// fio splits a filename at its colons.
    pub(super) fn engine_filename(&self) -> String {
        self.device.replace(':', ".")
    }
}

/// A section on its drives.
pub(super) struct Part {
    pub(super) section: Section,
    pub(super) record: results::Job,
    /// Indices into the targets.
    pub(super) targets: Vec<usize>,
    pub(super) cpus: Vec<usize>,
    pub(super) sidecore: Option<usize>,
    pub(super) node: Option<u32>,
}

type Options = Vec<(&'static str, String)>;

impl Part {
    pub(super) fn new(section: &Section, chosen: Vec<usize>, targets: &[Target]) -> Result<Self> {
        ensure!(
            section.get("read_iolog").is_none() || chosen.len() == 1,
            "fio replays a log on one drive. Choose another --layout than stripe"
        );
        let record = results::Job {
            name: section.name.clone(),
            devices: chosen.iter().map(|&index| targets[index].device.clone()).collect(),
            iodepth: section.count("iodepth")?,
            numjobs: section.count("numjobs")?,
            bs: section.block_size(),
            stonewall: section.is_on("stonewall"),
        };
        let (section, node) = (section.clone(), targets[chosen[0]].node);
        Ok(Self { section, record, targets: chosen, cpus: Vec::new(), sidecore: None, node })
    }

    /// Makes this one of a section's copies, which start together and wait for their own drive's.
    pub(super) fn tell_apart(&mut self, copy: usize, target: &Target) {
        let drive = target.engine_filename().replace('/', "n");
        self.section.name += &format!("@{drive}");
        if let Some(awaited) = self.section.get("wait_for") {
            self.section.set("wait_for", format!("{awaited}@{drive}"));
        }
        if copy > 0 {
            self.section.remove("stonewall");
            self.record.stonewall = false;
        }
    }

    pub(super) fn common_options(&self, filenames: &[String]) -> Options {
        let filenames: Vec<_> = self.targets.iter().map(|&index| &*filenames[index]).collect();
        let mut options = vec![
            ("filename", filenames.join(":")),
            ("cpus_allowed", cpus::join(&self.cpus)),
            ("cpus_allowed_policy", "split".into()),
        ];
        options.extend(FIXED.map(|(name, value)| (name, value.into())));
        if self.section.get("read_iolog").is_some() {
            options.push(("replay_redirect", filenames[0].into()));
        }
        // Each section reports as a group of its own, which exitall would end alone.
        let ends_others = self.section.is_on("exitall") || self.section.is_on("exitall_on_error");
        if ends_others && self.section.get("exit_what").is_none_or(|what| what == "group") {
            options.push(("exit_what", "stonewall".into()));
        }
        options
    }

    /// The kernel at its best, unless `--set` says otherwise.
    pub(super) fn kernel_options(&self, mode: Mode) -> Options {
        let mut options = match mode {
            // A character device has no page cache, and refuses O_DIRECT.
            Mode::IoUringCmd => {
                vec![("ioengine", "io_uring_cmd"), ("cmd_type", "nvme"), ("direct", "0")]
            }
            Mode::IoUringPoll => vec![("ioengine", "io_uring"), ("hipri", "1")],
            _ => vec![("ioengine", "io_uring")],
        };
        // A replayed log opens its files late, and a job that only trims has no buffers.
        let best = [
            ("registerfiles", self.section.get("read_iolog").is_none()),
            ("fixedbufs", !self.section.only_trims()),
        ];
        let wanted = best.into_iter().filter(|&(name, on)| on && self.section.get(name).is_none());
        options.extend(wanted.map(|(name, _)| (name, "1")));
        options.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
    }

    pub(super) fn engine_options(&self, cell: &Settings, engine: &Path, scratch: &Path) -> Options {
        let options = [
            ("ioengine", Some(format!("external:{}", engine.display()))),
            ("dma_mode", (cell.mode != Mode::Sim).then(|| cell.mode.to_string())),
            ("dma_page_size", cell.page_size.map(|size| size.to_string())),
            ("dma_policy", cell.policy.clone()),
            ("dma_sidecore", self.sidecore.map(|cpu| cpu.to_string())),
            ("nvfio_stats", Some(scratch.join(ENGINE_OUTPUT).display().to_string())),
        ];
        options.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub(super) fn log_interval(&self) -> Duration {
        let interval = self.section.duration().map_or(Duration::MAX, |duration| duration / 20);
        interval.clamp(Duration::from_millis(100), Duration::from_secs(1))
    }

    /// What one thread takes of its pages.
    pub(super) fn buffer_bytes(&self, cell: &Settings, page_size: u64) -> u64 {
        let option = |name| self.section.engine_size(name).unwrap_or(0);
        // A policy gives each buffer pages of its own.
        let is_static = cell.policy.as_deref() == Some(STATIC);
        let unit = if is_static { PAGE_4K } else { page_size };
        let buffer = self.section.largest_block().next_multiple_of(unit).max(option("dma_stride"));
        let needed = buffer.saturating_mul(self.record.iodepth.into()).max(option("dma_span"));
        let bytes = needed.div_ceil(PAGE_2M).saturating_mul(PAGE_2M);
        match page_size {
            // Threads share a 1 GiB page only as far as they fit in whole.
            PAGE_1G if bytes < PAGE_1G => PAGE_1G / (PAGE_1G / bytes),
            PAGE_1G => bytes.div_ceil(PAGE_1G).saturating_mul(PAGE_1G),
            // fio adds room for alignment.
            _ => bytes.saturating_add(PAGE_2M),
        }
    }
}
