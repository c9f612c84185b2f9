//! One run of fio: a cell's jobs laid out over the drives and their CPUs.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::axes::{Layout, PAGE_1G, PAGE_2M, PAGE_4K, STATIC};
use super::cpus::{self, CpuList, Occupancy};
use super::job::{FIXED, Job, Section, Setting};
use super::plan::{Contents, Detail, Plan};
use crate::results::{self, ENGINE_OUTPUT, Mode, Settings, reporting_options};

/// fio's own limit.
const MAX_THREADS: u64 = 4096;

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
    sidecore: Option<usize>,
    node: Option<u32>,
}

pub(super) struct Script {
    pub(super) cell: Settings,
    pub(super) parts: Vec<Part>,
    /// Some threads share a CPU.
    pub(super) crowded: bool,
    pub(super) detail: Detail,
}

impl Script {
    pub(super) fn new(plan: &Plan, cell: &Settings, targets: &[Target]) -> Result<Self> {
        let mut script = Self::lay_out(&plan.job_in(cell), cell, plan.layout, targets)?;
        script.detail = plan.detail;
        if let Some(limit) = plan.write_limit {
            script.limit_writes(limit);
        }
        Ok(script)
    }

    /// Gives whole namespaces their `contents`, without another binding than `cell` needs.
    pub(super) fn precondition(
        contents: Contents,
        cell: &Settings,
        targets: &[Target],
    ) -> Result<Self> {
        let (rw, bs, iodepth) = match contents {
            Contents::Filled => ("write", "128k", 16),
            Contents::Deallocated => ("trim", "32m", 1),
        };
        let mut section = Section::named("precondition");
        section.set("rw", rw);
        section.set("bs", bs);
        section.set("iodepth", iodepth);
        let mode = if cell.mode.is_kernel() { Mode::IoUring } else { cell.mode };
        let policy = cell.policy.as_ref().map(|_| STATIC.to_owned());
        let cell = Settings { mode, policy, sidecore: false, ..cell.clone() };
        Self::lay_out(&Job { sections: vec![section] }, &cell, Layout::Each, targets)
    }

    fn lay_out(job: &Job, cell: &Settings, layout: Layout, targets: &[Target]) -> Result<Self> {
        let (sections, drives) = (job.sections.len(), targets.len());
        ensure!(
            layout != Layout::PerSection || sections >= drives,
            "--layout per-section needs a section for each of {drives} drives, and has {sections}"
        );
        let mut parts = Vec::new();
        for (index, section) in job.sections.iter().enumerate() {
            let copies: Vec<Vec<usize>> = match layout {
                Layout::Each => (0..drives).map(|drive| vec![drive]).collect(),
                Layout::Stripe => vec![(0..drives).collect()],
                Layout::PerSection => vec![vec![index % drives]],
            };
            let is_copied = copies.len() > 1;
            for (copy, chosen) in copies.into_iter().enumerate() {
                let mut part = Part::new(section, chosen, targets)?;
                if is_copied {
                    part.tell_apart(copy, &targets[copy]);
                }
                parts.push(part);
            }
        }
        let threads: u64 = parts.iter().map(|part| u64::from(part.record.numjobs)).sum();
        ensure!(threads <= MAX_THREADS, "{threads} threads are over fio's limit of {MAX_THREADS}");
        let mut script = Self { cell: cell.clone(), parts, crowded: false, detail: Detail::None };
        script.place(targets);
        Ok(script)
    }

    /// Sidecores come last, so that the jobs have the same CPUs in every cell.
    fn place(&mut self, targets: &[Target]) {
        for phase in self.parts.chunk_by_mut(runs_with) {
            let mut occupancy = Occupancy::default();
            let mut take = |targets_used: &[usize]| {
                let (cpu, alone) = occupancy.take(&targets[targets_used[0]].cpus);
                self.crowded |= !alone;
                cpu
            };
            for part in phase.iter_mut() {
                part.cpus = (0..part.record.numjobs).map(|_| take(&part.targets)).collect();
            }
            for part in phase {
                part.sidecore = self.cell.sidecore.then(|| take(&part.targets));
            }
        }
    }

    fn limit_writes(&mut self, limit: u64) {
        let mut writers = BTreeMap::<usize, u64>::new();
        for part in self.parts.iter().filter(|part| part.section.may_write()) {
            *writers.entry(part.targets[0]).or_default() += u64::from(part.record.numjobs);
        }
        for part in self.parts.iter_mut().filter(|part| part.section.may_write()) {
            let share = limit * part.targets.len() as u64 / writers[&part.targets[0]];
            let section = &mut part.section;
            let own = section.size("io_size").or(section.size("size"));
            let own = own.filter(|_| !section.is_on("time_based")).unwrap_or(share);
            // fio overlooks io_size in a job that is time_based, and multiplies it by loops.
            section.retain(|name| !matches!(name, "time_based" | "loops"));
            section.set("io_size", own.min(share).max(1));
        }
    }

    /// The groups of parts that run together.
    pub(super) fn phases(&self) -> impl Iterator<Item = &[Part]> {
        self.parts.chunk_by(runs_with)
    }

    pub(super) fn any(&self, test: impl Fn(&Section) -> bool) -> bool {
        self.parts.iter().any(|part| test(&part.section))
    }

    pub(super) fn records(&self) -> Vec<results::Job> {
        self.parts.iter().map(|part| part.record.clone()).collect()
    }

    /// How long the jobs run at most, if all of them have a limit.
    pub(super) fn duration(&self) -> Option<Duration> {
        let longest = |phase: &[Part]| {
            let mut durations = phase.iter().map(|part| part.section.duration());
            durations.try_fold(Duration::ZERO, |longest, duration| Some(longest.max(duration?)))
        };
        self.phases().map(longest).sum()
    }

    /// The most pages that the engine holds at once, by NUMA node and page size.
    pub(super) fn pages(&self) -> BTreeMap<(Option<u32>, u64), u64> {
        let mut most = BTreeMap::new();
        let Some(page_size) = self.cell.page_size.filter(|_| self.cell.mode != Mode::Sim) else {
            return most;
        };
        for phase in self.phases() {
            let mut bytes = BTreeMap::<_, u64>::new();
            for part in phase {
                let mut add = |page_size, each: u64| {
                    let total = bytes.entry((part.node, page_size)).or_default();
                    *total = total.saturating_add(each.saturating_mul(part.record.numjobs.into()));
                };
                add(page_size, part.buffer_bytes(&self.cell, page_size));
                if self.cell.mode == Mode::Phys {
                    // Queues: a page for the job and, to be on the safe side, each of its drives.
                    add(PAGE_2M, PAGE_2M * (1 + part.targets.len() as u64));
                }
            }
            for (key @ (_, page_size), bytes) in bytes {
                let pages = most.entry(key).or_default();
                *pages = bytes.div_ceil(page_size).max(*pages);
            }
        }
        most
    }

    /// The job file. `filenames` has one for each target.
    pub(super) fn text(
        &self,
        filenames: &[String],
        engine: &Path,
        scratch: &Path,
    ) -> Result<String> {
        let mut job = Job::default();
        for (index, part) in self.parts.iter().enumerate() {
            let mut options = part.common_options(filenames);
            options.extend(match self.cell.mode {
                mode if mode.is_kernel() => part.kernel_options(mode),
                _ => part.engine_options(&self.cell, engine, scratch),
            });
            let interval = (self.detail == Detail::IopsOverTime).then(|| part.log_interval());
            options.extend(reporting_options(scratch, index, interval));
            let mut section = part.section.clone();
            for (name, value) in options {
                section.push(Setting::new(name, Some(&value))?);
            }
            job.sections.push(section);
        }
        Ok(job.to_string())
    }
}

fn runs_with(_: &Part, next: &Part) -> bool {
    !next.record.stonewall
}

type Options = Vec<(&'static str, String)>;

impl Part {
    fn new(section: &Section, chosen: Vec<usize>, targets: &[Target]) -> Result<Self> {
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
    fn tell_apart(&mut self, copy: usize, target: &Target) {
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

    fn common_options(&self, filenames: &[String]) -> Options {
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
    fn kernel_options(&self, mode: Mode) -> Options {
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

    fn engine_options(&self, cell: &Settings, engine: &Path, scratch: &Path) -> Options {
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

    fn log_interval(&self) -> Duration {
        let interval = self.section.duration().map_or(Duration::MAX, |duration| duration / 20);
        interval.clamp(Duration::from_millis(100), Duration::from_secs(1))
    }

    /// What one thread takes of its pages.
    fn buffer_bytes(&self, cell: &Settings, page_size: u64) -> u64 {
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
