//! A section of the job file on its drives, and the options that each mode gives it.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use nvfio_driver::{Format, PageSize, QueueOptions};
use nvfio_host::drive::KernelNamespace;
use nvfio_interface::{BufferLayout, EngineOptions, PageDemand};
use nvfio_report::{ENGINE_OUTPUT, Mode, Settings};

use super::cpus::{self, CpuList};
use crate::job::{FIXED, Section};
use crate::plan::axes::PAGE_2M;
use crate::workload::{Capacity, SectionIo};

/// A namespace that jobs are aimed at, as far as their placement depends on it.
#[derive(Clone)]
pub struct TargetDrive {
    /// `0000:01:00.0/1` or `sim`.
    pub device: String,
    pub cpus: CpuList,
    pub node: Option<u32>,
    pub capacity: Capacity,
    pub format: TargetFormat,
}

/// What is known of a namespace's format. The default is plain blocks.
#[derive(Clone, Copy, Default)]
pub struct TargetFormat {
    pub block_size: u64,
    pub metadata_size: u64,
    pub is_extended: bool,
    /// A block's bytes in `bs` under `pi_act=1`, where its metadata is among them.
    pub extended_block_size: Option<u64>,
    pub zone_size: Option<u64>,
    pub has_no_block_io: bool,
}

impl From<Format> for TargetFormat {
    fn from(Format { data_size, metadata_size, is_extended, .. }: Format) -> Self {
        Self {
            block_size: data_size as u64,
            metadata_size: metadata_size as u64,
            is_extended,
            ..Self::default()
        }
    }
}

impl TargetFormat {
    pub fn of(namespace: &KernelNamespace) -> Self {
        let &KernelNamespace {
            block_size,
            is_extended,
            extended_block_size,
            zone_size,
            has_no_block_io,
            ..
        } = namespace;
        // Before Linux 6.8, only root learns the size. It is no less than a tuple.
        let metadata_size = namespace.metadata_size.max(if namespace.has_metadata { 8 } else { 0 });
        Self {
            block_size,
            metadata_size,
            is_extended,
            extended_block_size,
            zone_size,
            has_no_block_io,
        }
    }

    /// The bytes of separate metadata for `bytes` of data.
    fn metadata_for(&self, bytes: u64) -> u64 {
        let blocks = bytes.checked_div(self.block_size).filter(|_| !self.is_extended);
        blocks.unwrap_or(0).saturating_mul(self.metadata_size)
    }

    /// Makes a section of the sweep's own, which is written for plain blocks, do the same here.
    pub fn fit(&self, section: &mut Section) -> Result<()> {
        if let Some(zone) = self.zone_size {
            section.set("zonemode", "zbd");
            // A drive may reorder writes, which a zone does not take. A trim resets a whole zone.
            section.set("iodepth", 1);
            if section.only_trims() {
                section.set("bs", zone);
            }
        }
        if let Some((size, bs)) = self.extended_block_size.zip(section.integer("bs")?) {
            section.set("bs", bs.div_ceil(self.block_size) * size);
        }
        Ok(())
    }
}

impl TargetDrive {
    /// fio splits a filename at its colons.
    pub fn engine_filename(&self) -> String {
        self.device.replace(':', ".")
    }

    /// What a section's copy on this drive is called.
    pub fn name_of_copy(&self, section: &str) -> String {
        format!("{section}@{}", self.engine_filename().replace('/', "n"))
    }
}

/// A section on its drives.
#[derive(Clone)]
pub struct PlacedSection {
    pub section: Section,
    pub workload: SectionIo,
    pub job: nvfio_report::JobRecord,
    /// Indices into the targets. A load has none.
    pub targets: Vec<usize>,
    /// It is its section's only copy, or the one on the first drive.
    pub is_first_copy: bool,
    /// The bytes of a thread's I/O in one loop, where they are known.
    pub amount: Option<u64>,
    /// By thread, on each of its drives.
    pub ranges: Vec<Range<u64>>,
    pub is_verified_later: bool,
    pub cpus: Vec<usize>,
    pub sidecore: Option<usize>,
    pub node: Option<u32>,
    /// Of its drive with the most metadata.
    pub format: TargetFormat,
}

type FioOptions = Vec<(&'static str, String)>;

impl PlacedSection {
    pub fn new(
        section: &Section,
        workload: &SectionIo,
        chosen: Vec<usize>,
        targets: &[TargetDrive],
    ) -> Result<Self> {
        ensure!(
            workload.replay.is_none() || chosen.len() == 1,
            "fio replays a log on one drive. Choose another --layout than stripe"
        );
        let bs = workload.all_sizes().label;
        let by_direction = workload.sizes.clone().map(|size| size.label);
        let job = nvfio_report::JobRecord {
            name: section.name.clone(),
            devices: chosen.iter().map(|&index| targets[index].device.clone()).collect(),
            iodepth: workload.iodepth,
            numjobs: workload.numjobs,
            bs_by_direction: Some(by_direction).filter(|labels| labels.iter().any(|l| *l != bs)),
            bs,
            stonewall: section.is_on("stonewall"),
            load: section.load.map(String::from),
            by_thread: false,
        };
        let formats = chosen.iter().map(|&index| targets[index].format);
        Ok(Self {
            section: section.clone(),
            workload: workload.clone(),
            job,
            node: chosen.first().and_then(|&first| targets[first].node),
            format: formats
                .max_by_key(|format| format.metadata_for(1 << 20).max(format.metadata_size))
                .unwrap_or_default(),
            targets: chosen,
            is_first_copy: true,
            amount: None,
            ranges: Vec::new(),
            is_verified_later: false,
            cpus: Vec::new(),
            sidecore: None,
        })
    }

    /// Whether one of its threads may overwrite data that is verified as another's.
    pub fn threads_collide(&self) -> bool {
        let section = &self.section;
        let meet = |pair: &[Range<u64>]| pair[1].start < pair[0].end;
        (section.verifies() || self.is_verified_later)
            && self.workload.write_share > 0.0
            && section.get("verify") != Some("pattern")
            && self.ranges.windows(2).any(meet)
    }

    /// Makes this one of a section's copies, which start together.
    pub fn tell_apart(&mut self, copy: usize, target: &TargetDrive) {
        self.section.name = target.name_of_copy(&self.section.name);
        if copy > 0 {
            self.section.remove("stonewall");
            (self.job.stonewall, self.is_first_copy) = (false, false);
        }
    }

    pub fn common_options(&self, filenames: &[String]) -> FioOptions {
        let filenames: Vec<_> = self.targets.iter().map(|&index| &*filenames[index]).collect();
        let mut options =
            vec![("cpus_allowed", cpus::join(&self.cpus)), ("cpus_allowed_policy", "split".into())];
        options.extend(FIXED.map(|(name, value)| (name, value.into())));
        if let Some(first) = filenames.first() {
            options.push(("filename", filenames.join(":")));
            options.extend(
                self.workload.replay.as_ref().map(|_| ("replay_redirect", (*first).into())),
            );
        }
        options
    }

    /// The kernel at its best, unless `--set` says otherwise.
    pub fn kernel_options(&self, mode: Mode) -> FioOptions {
        let mut options = match mode {
            // A character device has no page cache, and refuses O_DIRECT.
            Mode::IoUringCmd => {
                vec![("ioengine", "io_uring_cmd"), ("cmd_type", "nvme"), ("direct", "0")]
            }
            Mode::Libaio => return vec![("ioengine", "libaio".into())],
            Mode::IoUringPoll => vec![("ioengine", "io_uring"), ("hipri", "1")],
            _ => vec![("ioengine", "io_uring")],
        };
        // A replayed log opens its files late, and a job that only trims has no buffers.
        let best = [
            ("registerfiles", self.workload.replay.is_none()),
            ("fixedbufs", !self.section.only_trims()),
        ];
        let wanted = best.into_iter().filter(|&(name, on)| on && self.section.get(name).is_none());
        options.extend(wanted.map(|(name, _)| (name, "1")));
        let mut options: FioOptions =
            options.into_iter().map(|(name, value)| (name, value.to_owned())).collect();
        // The engine and the block layer work that out themselves.
        let metadata = self.format.metadata_for(self.workload.largest_io);
        if mode == Mode::IoUringCmd && metadata > 0 && self.section.get("md_per_io_size").is_none()
        {
            options.push(("md_per_io_size", metadata.to_string()));
        }
        options
    }

    pub fn engine_options(&self, cell: &Settings, engine: &Path, scratch: &Path) -> FioOptions {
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

    /// What each entry of fio's logs covers. `None` is a single I/O, as a latency log that the job
    /// file asks for has by default.
    pub fn log_interval(&self, keeps_logs: bool) -> Result<Option<Duration>> {
        let own = self.section.integer("log_avg_msec")?.map(Duration::from_millis);
        let logs_each_io = keeps_logs && self.section.original.get("write_lat_log").is_some();
        let interval = self.workload.duration.map_or(Duration::MAX, |duration| duration / 20);
        let interval = interval.clamp(Duration::from_millis(100), Duration::from_secs(1));
        Ok(own.or((!logs_each_io).then_some(interval)))
    }

    /// What to reserve for one thread's buffers: the engine's need, and a margin.
    pub fn buffer_bytes(&self, cell: &Settings, size: PageSize) -> u64 {
        let mut options = EngineOptions::default();
        let given = ["dma_span", "dma_stride"].map(|name| (name, self.section.get(name)));
        for (name, value) in given.into_iter().chain([("dma_policy", cell.policy.as_deref())]) {
            // The engine refuses a bad value or layout, and says why.
            let _ = value.map(|value| options.set(name, value));
        }
        let number = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        let layout = BufferLayout::new(
            &options,
            self.job.iodepth as usize,
            number(self.workload.largest_io),
            number(self.workload.buffer_shift),
        );
        let needed = layout.map_or(0, |layout| {
            let own = self.section.integer("md_per_io_size").ok().flatten();
            let metadata = match self.format.metadata_for(self.workload.largest_io) {
                0 => 0,
                least => own.unwrap_or(least).min(PAGE_2M),
            };
            let mut queue =
                QueueOptions::new(self.job.iodepth as usize, number(self.workload.largest_io));
            queue.page_size = Some(size);
            (queue.buffer_size, queue.protection) = (layout.memory(), options.protection);
            queue.memory_with(number(metadata)) as u64
        });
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
