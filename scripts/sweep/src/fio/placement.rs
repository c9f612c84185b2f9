//! A section of the job file on its drives, and the options that each mode gives it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use nvfio_driver::AnyPageSize;
use nvfio_interface::{BufferLayout, EngineOptions, PageDemand};
use nvfio_report::{ENGINE_OUTPUT, Mode, Settings};

use super::cpus::{self, CpuList};
use crate::job::{FIXED, Section};
use crate::plan::axes::PAGE_2M;

/// A namespace that jobs are aimed at, as far as their placement depends on it.
#[derive(Clone)]
pub struct TargetDrive {
    /// `0000:01:00.0/1` or `sim`.
    pub device: String,
    pub cpus: CpuList,
    pub node: Option<u32>,
}

impl TargetDrive {
    /// fio splits a filename at its colons.
    pub fn engine_filename(&self) -> String {
        self.device.replace(':', ".")
    }
}

/// A section on its drives.
pub struct PlacedSection {
    pub section: Section,
    pub job: nvfio_report::Job,
    /// Indices into the targets.
    pub targets: Vec<usize>,
    pub cpus: Vec<usize>,
    pub sidecore: Option<usize>,
    pub node: Option<u32>,
}

type Options = Vec<(&'static str, String)>;

impl PlacedSection {
    pub fn new(section: &Section, chosen: Vec<usize>, targets: &[TargetDrive]) -> Result<Self> {
        ensure!(
            section.get("read_iolog").is_none() || chosen.len() == 1,
            "fio replays a log on one drive. Choose another --layout than stripe"
        );
        let job = nvfio_report::Job {
            name: section.name.clone(),
            devices: chosen.iter().map(|&index| targets[index].device.clone()).collect(),
            iodepth: section.count("iodepth")?,
            numjobs: section.count("numjobs")?,
            bs: section.block_size(),
            stonewall: section.is_on("stonewall"),
        };
        let (section, node) = (section.clone(), targets[chosen[0]].node);
        Ok(Self { section, job, targets: chosen, cpus: Vec::new(), sidecore: None, node })
    }

    /// Makes this one of a section's copies, which start together and wait for their own drive's.
    pub fn tell_apart(&mut self, copy: usize, target: &TargetDrive) {
        let drive = target.engine_filename().replace('/', "n");
        self.section.name += &format!("@{drive}");
        if let Some(awaited) = self.section.get("wait_for") {
            self.section.set("wait_for", format!("{awaited}@{drive}"));
        }
        if copy > 0 {
            self.section.remove("stonewall");
            self.job.stonewall = false;
        }
    }

    pub fn common_options(&self, filenames: &[String]) -> Options {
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
    pub fn kernel_options(&self, mode: Mode) -> Options {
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

    pub fn engine_options(&self, cell: &Settings, engine: &Path, scratch: &Path) -> Options {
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

    pub fn log_interval(&self) -> Duration {
        let interval = self.section.duration().map_or(Duration::MAX, |duration| duration / 20);
        interval.clamp(Duration::from_millis(100), Duration::from_secs(1))
    }

    /// What to reserve for one thread's buffers: the engine's need, and a margin for the sizes that
    /// only fio can work out.
    pub fn buffer_bytes(&self, cell: &Settings, size: AnyPageSize) -> u64 {
        let mut options = EngineOptions::default();
        let given = ["dma_span", "dma_stride"].map(|name| (name, self.section.get(name)));
        for (name, value) in given.into_iter().chain([("dma_policy", cell.policy.as_deref())]) {
            // The engine refuses a bad value or layout, and says why.
            let _ = value.map(|value| options.set(name, value));
        }
        let number = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        let (largest_io, shift) = (self.section.largest_block(), self.section.size("iomem_align"));
        let layout = BufferLayout::new(
            &options,
            self.job.iodepth as usize,
            number(largest_io),
            number(shift.unwrap_or(0)),
        );
        let needed = layout.map_or(0, |layout| layout.memory() as u64);
        let bytes = needed.div_ceil(PAGE_2M).max(1).saturating_mul(PAGE_2M);
        let page = size.bytes() as u64;
        match size {
            // Threads share a page only as far as they fit in whole.
            _ if PageDemand::is_shared(size, bytes) => page / (page / bytes),
            _ if size.is_gigantic() => bytes,
            _ => bytes.saturating_add(PAGE_2M),
        }
    }
}
