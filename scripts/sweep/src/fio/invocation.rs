//! One run of fio: a cell's jobs laid out over the drives and their CPUs.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use nvfio_driver::AnyPageSize;
use nvfio_interface::PageDemand;
use nvfio_report::{Mode, Settings, reporting_options};

use super::cpus::Occupancy;
use super::placement::{PlacedSection, TargetDrive};
use crate::job::{Job, Section, Setting};
use crate::plan::axes::{DriveLayout, PAGE_2M, STATIC, page_size};
use crate::plan::{Contents, Detail, Plan};

/// fio's own limit.
const MAX_THREADS: u64 = 4096;
/// For fio to start and the drive to be reset.
const OVERHEAD: Duration = Duration::from_secs(1);

pub struct Invocation {
    pub cell: Settings,
    pub sections: Vec<PlacedSection>,
    /// Some threads share a CPU.
    pub crowded: bool,
    pub detail: Detail,
}

impl Invocation {
    /// One for each of the plan's cells.
    pub fn all(plan: &Plan, targets: &[TargetDrive]) -> Result<Vec<Self>> {
        plan.cells.iter().map(|cell| Self::new(plan, cell, targets)).collect()
    }

    fn new(plan: &Plan, cell: &Settings, targets: &[TargetDrive]) -> Result<Self> {
        let mut invocation = Self::lay_out(&plan.job_in(cell), cell, plan.layout, targets)?;
        invocation.detail = plan.detail;
        if let Some(limit) = plan.write_limit {
            invocation.limit_writes(limit);
        }
        Ok(invocation)
    }

    /// Gives whole namespaces their `contents`, without another binding than `cell` needs.
    pub fn precondition(
        contents: Contents,
        cell: &Settings,
        targets: &[TargetDrive],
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
        Self::lay_out(&Job { sections: vec![section] }, &cell, DriveLayout::Each, targets)
    }

    fn lay_out(
        job: &Job,
        cell: &Settings,
        layout: DriveLayout,
        targets: &[TargetDrive],
    ) -> Result<Self> {
        let (count, drives) = (job.sections.len(), targets.len());
        ensure!(
            layout != DriveLayout::PerSection || count >= drives,
            "--layout per-section needs a section for each of {drives} drives, and has {count}"
        );
        let mut sections = Vec::new();
        for (index, section) in job.sections.iter().enumerate() {
            let copies: Vec<Vec<usize>> = match layout {
                DriveLayout::Each => (0..drives).map(|drive| vec![drive]).collect(),
                DriveLayout::Stripe => vec![(0..drives).collect()],
                DriveLayout::PerSection => vec![vec![index % drives]],
            };
            let is_copied = copies.len() > 1;
            for (copy, chosen) in copies.into_iter().enumerate() {
                let mut placed = PlacedSection::new(section, chosen, targets)?;
                if is_copied {
                    placed.tell_apart(copy, &targets[copy]);
                }
                sections.push(placed);
            }
        }
        let threads: u64 = sections.iter().map(|placed| u64::from(placed.job.numjobs)).sum();
        ensure!(threads <= MAX_THREADS, "{threads} threads are over fio's limit of {MAX_THREADS}");
        let mut invocation =
            Self { cell: cell.clone(), sections, crowded: false, detail: Detail::None };
        invocation.place(targets);
        Ok(invocation)
    }

    /// Sidecores come last, so that the jobs have the same CPUs in every cell.
    fn place(&mut self, targets: &[TargetDrive]) {
        for phase in self.sections.chunk_by_mut(runs_with) {
            let mut occupancy = Occupancy::default();
            let mut take = |targets_used: &[usize]| {
                let (cpu, alone) = occupancy.take(&targets[targets_used[0]].cpus);
                self.crowded |= !alone;
                cpu
            };
            for placed in phase.iter_mut() {
                placed.cpus = (0..placed.job.numjobs).map(|_| take(&placed.targets)).collect();
            }
            for placed in phase {
                placed.sidecore = self.cell.sidecore.then(|| take(&placed.targets));
            }
        }
    }

    fn limit_writes(&mut self, limit: u64) {
        let mut writers = BTreeMap::<usize, u64>::new();
        for placed in self.sections.iter().filter(|placed| placed.section.may_write()) {
            *writers.entry(placed.targets[0]).or_default() += u64::from(placed.job.numjobs);
        }
        for placed in self.sections.iter_mut().filter(|placed| placed.section.may_write()) {
            let share = limit * placed.targets.len() as u64 / writers[&placed.targets[0]];
            let section = &mut placed.section;
            let own = section.size("io_size").or(section.size("size"));
            let own = own.filter(|_| !section.is_on("time_based")).unwrap_or(share);
            // fio overlooks io_size in a job that is time_based, and multiplies it by loops.
            section.retain(|name| !matches!(name, "time_based" | "loops"));
            section.set("io_size", own.min(share).max(1));
        }
    }

    /// The groups of sections that run together.
    pub fn phases(&self) -> impl Iterator<Item = &[PlacedSection]> {
        self.sections.chunk_by(runs_with)
    }

    pub fn any(&self, test: impl Fn(&Section) -> bool) -> bool {
        self.sections.iter().any(|placed| test(&placed.section))
    }

    pub fn jobs(&self) -> Vec<nvfio_report::Job> {
        self.sections.iter().map(|placed| placed.job.clone()).collect()
    }

    /// How long it will take, if all of the jobs have a time limit.
    pub fn expected_time(&self) -> Option<Duration> {
        let longest = |phase: &[PlacedSection]| {
            let mut durations = phase.iter().map(|placed| placed.section.duration());
            durations.try_fold(Duration::ZERO, |longest, duration| Some(longest.max(duration?)))
        };
        self.phases().map(longest).chain([Some(OVERHEAD)]).sum()
    }

    /// The most pages that the engine holds at once, by NUMA node and page size.
    pub fn pages(&self) -> BTreeMap<(Option<u32>, AnyPageSize), u64> {
        let mut most = BTreeMap::new();
        let size = self.cell.page_size.filter(|_| self.cell.mode != Mode::Sim);
        let Some(size) = size.and_then(page_size) else { return most };
        for phase in self.phases() {
            let mut demand = PageDemand::default();
            for placed in phase {
                let (bytes, threads) =
                    (placed.buffer_bytes(&self.cell, size), placed.job.numjobs.into());
                // Where 1 GiB pages are short, the engine puts the drives in one address space.
                demand.add_buffers(placed.node, size, 0, bytes, threads);
                if self.cell.mode == Mode::Phys {
                    // A page for the job and, to be on the safe side, each of its drives.
                    demand.add_physical_queues(
                        placed.node,
                        PAGE_2M * (1 + placed.targets.len() as u64) * threads,
                    );
                }
            }
            for (key, pages) in demand.pages() {
                most.insert(key, pages.max(most.get(&key).copied().unwrap_or(0)));
            }
        }
        most
    }

    /// The job file. `filenames` has one for each target.
    pub fn text(&self, filenames: &[String], engine: &Path, scratch: &Path) -> Result<String> {
        let mut job = Job::default();
        for (index, placed) in self.sections.iter().enumerate() {
            let mut options = placed.common_options(filenames);
            options.extend(match self.cell.mode {
                mode if mode.is_kernel() => placed.kernel_options(mode),
                _ => placed.engine_options(&self.cell, engine, scratch),
            });
            let interval = (self.detail == Detail::IopsOverTime).then(|| placed.log_interval());
            options.extend(reporting_options(scratch, index, interval));
            let mut section = placed.section.clone();
            for (name, value) in options {
                section.push(Setting::new(name, Some(&value))?);
            }
            job.sections.push(section);
        }
        Ok(job.to_string())
    }
}

fn runs_with(_: &PlacedSection, next: &PlacedSection) -> bool {
    !next.job.stonewall
}
