//! One run: a cell's jobs laid out over the drives and their CPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nvfio_driver::PageSize;
use nvfio_interface::PageDemand;
use nvfio_report::{Assign, Cell, Logging, Mode, Problem, Settings, reporting_options};

use super::cpus::CpuLoad;
use super::groups;
use super::limit::limit_writes;
use super::placement::{PlacedSection, TargetDrive};
use crate::job::{CellScope, JobOption, ResolvedJob, Section, succession};
use crate::plan::adjust::keep_options_of;
use crate::plan::axes::{DriveLayout, PAGE_2M, STATIC, page_size};
use crate::plan::fitness::{self, demands};
use crate::plan::grid::skipped;
use crate::plan::{Detail, Plan};
use crate::workload::{MAX_THREADS, Reliance, SectionIo, arrange};

#[derive(Clone)]
pub struct Invocation {
    pub cell: Settings,
    pub sections: Vec<PlacedSection>,
    /// Some threads share a CPU.
    pub crowded: bool,
    pub detail: Detail,
    pub keeps_logs: bool,
    /// See [`Plan::first_ramp`].
    pub first_ramp: Option<Duration>,
    /// Why the cell's mode cannot do what the job asks.
    pub problem: Option<Problem>,
    /// The drives' size as the layout took it. For a drive that is yet to be made, it is the need.
    pub capacity: u64,
    notes: BTreeSet<&'static str>,
}

impl Invocation {
    /// One for each of the plan's cells.
    pub fn all(plan: &Plan, targets: &[TargetDrive]) -> Result<Vec<Self>> {
        plan.cells.iter().map(|cell| Self::new(plan, cell, targets)).collect()
    }

    /// What a reader of the results should know of their layouts and commands.
    pub fn notes(all: &[Self]) -> Vec<String> {
        let notes: BTreeSet<_> = all.iter().flat_map(|invocation| &invocation.notes).collect();
        // An option that the grid varies is on each cell's label.
        let commands = all.iter().flat_map(|invocation| {
            let scopes = [CellScope::Passthrough, CellScope::OwnCommand, CellScope::Interrupts];
            let sections = invocation.sections.iter().map(|placed| &placed.section);
            let asked = sections
                .flat_map(move |section| scopes.map(|scope| demands(section, scope)))
                .flatten();
            asked.filter(|option| {
                !invocation.cell.options.keys().any(|name| option.starts_with(&format!("{name}=")))
            })
        });
        let commands = Vec::from_iter(commands.collect::<BTreeSet<_>>());
        let commands =
            (!commands.is_empty()).then(|| format!("The job has {}.", commands.join(", ")));
        notes.into_iter().map(|note| (*note).to_owned()).chain(commands).collect()
    }

    pub(crate) fn new(plan: &Plan, cell: &Settings, targets: &[TargetDrive]) -> Result<Self> {
        let mut invocation = Self::lay_out(&plan.job_in(cell), cell, plan.layout, targets)?;
        (invocation.detail, invocation.keeps_logs) = (plan.detail, plan.keeps_logs);
        (invocation.problem, invocation.first_ramp) = (plan.problem(cell), plan.first_ramp);
        let reliances = plan.reliances.iter();
        for (copies, reliance) in invocation.sections.chunk_by_mut(is_copy).zip(reliances) {
            copies
                .iter_mut()
                .for_each(|copy| copy.is_verified_later = *reliance == Reliance::IsVerified);
        }
        let sets_threads = cell.numjobs.is_some() || plan.overrides.contains("numjobs");
        if let Some(placed) =
            invocation.sections.iter().find(|it| sets_threads && it.threads_collide())
        {
            let reason = format!(
                "the threads of [{}] would overwrite each other's verified data",
                placed.job.name
            );
            let remedy = "give each thread a range of its own, with size and offset_increment";
            invocation.problem.get_or_insert(skipped(reason, remedy));
        }
        if let Some(limit) = plan.write_limit {
            for (drives, sections) in invocation.by_drives() {
                limit_writes(sections, limit.saturating_mul(drives.len() as u64))?;
            }
        }
        Ok(invocation)
    }

    /// A job that prepares each drive, without another binding than `cell` needs.
    pub(crate) fn preparing(
        job: &ResolvedJob,
        cell: &Settings,
        targets: &[TargetDrive],
    ) -> Result<Self> {
        let needs_passthrough = targets.iter().any(|target| target.format.has_no_block_io)
            || job.any(|section| !demands(section, CellScope::Passthrough).is_empty());
        let kernel = match cell.mode {
            _ if needs_passthrough => Mode::IoUringCmd,
            Mode::Libaio => Mode::Libaio,
            _ => Mode::IoUring,
        };
        let cell = Settings {
            mode: if cell.mode.is_kernel() { kernel } else { cell.mode },
            policy: cell.policy.as_ref().map(|_| STATIC.to_owned()),
            sidecore: false,
            span: None,
            ..cell.clone()
        };
        if let Some(Problem::Skipped { reason, .. }) = fitness::problem(job, &cell) {
            bail!("it would run in {}, and {reason}", cell.mode);
        }
        let mut job = job.clone();
        keep_options_of(&cell, &mut job);
        Self::lay_out(&job, &cell, DriveLayout::Each, targets)
    }

    /// Makes a job of the sweep's own suit each drive's format.
    pub(crate) fn fit_to_formats(mut self) -> Result<Self> {
        for placed in &mut self.sections {
            placed.format.fit(&mut placed.section)?;
            placed.workload = SectionIo::of(&placed.section)?;
            (placed.job.iodepth, placed.job.bs) =
                (placed.workload.iodepth, placed.workload.all_sizes().label);
        }
        Ok(self)
    }

    fn lay_out(
        job: &ResolvedJob,
        cell: &Settings,
        layout: DriveLayout,
        targets: &[TargetDrive],
    ) -> Result<Self> {
        let mut invocation = Self {
            cell: cell.clone(),
            sections: distribute(job, layout, targets)?,
            crowded: false,
            detail: Detail::None,
            keeps_logs: false,
            first_ramp: None,
            problem: None,
            capacity: 0,
            notes: BTreeSet::new(),
        };
        invocation.give_ranges(targets)?;
        if layout == DriveLayout::Each && targets.len() > 1 {
            invocation.tell_copies_apart(targets);
        }
        groups::assign(&mut invocation.sections)?;
        invocation.give_cpus(targets);
        Ok(invocation)
    }

    /// The sections on each drive, or on each set of drives that they span.
    fn by_drives(&mut self) -> BTreeMap<Vec<usize>, Vec<&mut PlacedSection>> {
        let mut by_drives = BTreeMap::<_, Vec<_>>::new();
        for placed in self.sections.iter_mut().filter(|placed| placed.section.uses_drive()) {
            by_drives.entry(placed.targets.clone()).or_default().push(placed);
        }
        by_drives
    }

    fn give_ranges(&mut self, targets: &[TargetDrive]) -> Result<()> {
        for drives in self.by_drives().into_keys().collect::<Vec<_>>() {
            // Loads take no room, but others may start after them.
            let is_here =
                |placed: &&mut PlacedSection| placed.targets.is_empty() || placed.targets == drives;
            let here: Vec<_> = self.sections.iter_mut().filter(is_here).collect();
            let jobs: Vec<_> =
                here.iter().map(|placed| (&placed.section, &placed.workload)).collect();
            let least = drives.iter().map(|&drive| targets[drive].capacity).min();
            let ranges =
                arrange(&jobs, least.expect("a section has a drive"), drives.len() as u64)?;
            for (placed, ranged) in here.into_iter().zip(ranges.sections) {
                (placed.section, placed.ranges, placed.amount) =
                    (ranged.section, ranged.ranges, ranged.amount);
            }
            self.capacity = self.capacity.max(ranges.capacity);
            self.notes.extend(ranges.note);
        }
        Ok(())
    }

    /// A copy waits for the copy on its own drive, and a load for that on the last.
    fn tell_copies_apart(&mut self, targets: &[TargetDrive]) {
        let mut copied = BTreeSet::new();
        for placed in &mut self.sections {
            let drive = placed.targets.first().copied();
            if let Some(awaited) =
                placed.section.get("wait_for").filter(|name| copied.contains(*name))
            {
                let copy = targets[drive.unwrap_or(targets.len() - 1)].name_of_copy(awaited);
                placed.section.set("wait_for", copy);
            }
            if let Some(drive) = drive {
                copied.insert(placed.section.name.clone());
                placed.tell_apart(drive, &targets[drive]);
            }
        }
    }

    /// Loads come after the drives' jobs, and sidecores last, so that the jobs have the same CPUs in
    /// every cell.
    fn give_cpus(&mut self, targets: &[TargetDrive]) {
        let order = succession(self.sections.iter().map(|placed| &placed.section));
        let (jobs, loads): (Vec<_>, Vec<_>) =
            (0..self.sections.len()).partition(|&index| self.sections[index].section.uses_drive());
        let threads = jobs.iter().chain(&loads).map(|&index| (index, false));
        let sidecores = jobs.iter().filter(|_| self.cell.sidecore).map(|&index| (index, true));
        for (index, is_sidecore) in threads.chain(sidecores) {
            let beside =
                self.sections.iter().enumerate().filter(|(other, _)| order.overlap(index, *other));
            let mut occupancy: CpuLoad = beside
                .flat_map(|(_, other)| other.cpus.iter().copied().chain(other.sidecore))
                .collect();
            let placed = &mut self.sections[index];
            let mut take = || {
                let (cpu, alone) =
                    occupancy.take(&targets[*placed.targets.first().unwrap_or(&0)].cpus);
                self.crowded |= !alone;
                cpu
            };
            if is_sidecore {
                placed.sidecore = Some(take());
            } else {
                placed.cpus = (0..placed.job.numjobs).map(|_| take()).collect();
            }
        }
    }

    /// The groups of sections that run together.
    pub fn phases(&self) -> impl Iterator<Item = &[PlacedSection]> {
        self.sections.chunk_by(runs_with)
    }

    pub fn any(&self, test: impl Fn(&Section) -> bool) -> bool {
        self.sections.iter().any(|placed| test(&placed.section))
    }

    pub fn jobs(&self) -> Vec<nvfio_report::JobRecord> {
        self.sections.iter().map(|placed| placed.job.clone()).collect()
    }

    /// Its cell, as a result folder starts it.
    pub(crate) fn record(&self) -> Cell {
        Cell::new(self.cell.clone(), self.jobs())
    }

    /// How long its jobs run, if all of them have a time limit.
    pub(crate) fn duration(&self) -> Option<Duration> {
        let order = succession(self.sections.iter().map(|placed| &placed.section));
        let mut ends: Vec<Duration> = Vec::new();
        for (index, placed) in self.sections.iter().enumerate() {
            let awaited = (0..index).filter(|&earlier| order.precedes(earlier, index));
            let start = awaited.map(|earlier| ends[earlier]).max().unwrap_or_default();
            ends.push(start.saturating_add(placed.workload.duration?));
        }
        ends.into_iter().max()
    }

    /// The most pages that the engine holds at once, by NUMA node and page size.
    pub fn pages(&self) -> BTreeMap<(Option<u32>, PageSize), u64> {
        let mut most = BTreeMap::new();
        let size = self.cell.page_size.filter(|_| self.cell.mode != Mode::Sim);
        let Some(size) = size.and_then(page_size) else { return most };
        // Lent memory lies in hugepages, with one more for each mailbox and tracking table.
        let is_lent = self.cell.assign == Assign::Lent;
        let (size, pages_per_drive) = if is_lent { (PageSize::HUGE, 3) } else { (size, 1) };
        for phase in self.phases() {
            let mut demand = PageDemand::default();
            for placed in phase.iter().filter(|placed| placed.section.uses_drive()) {
                let (bytes, threads) =
                    (placed.buffer_bytes(&self.cell, size), placed.job.numjobs.into());
                // Where 1 GiB pages are short, the engine puts the drives in one address space.
                demand.add_buffers(placed.node, size, 0, bytes, threads);
                if self.cell.mode == Mode::Phys {
                    // A page for the job and, to be on the safe side, each of its drives.
                    demand.add_physical_queues(
                        placed.node,
                        PAGE_2M * (1 + pages_per_drive * placed.targets.len() as u64) * threads,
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
        let mut job = ResolvedJob::default();
        for (index, placed) in self.sections.iter().enumerate() {
            let mut options = placed.common_options(filenames);
            options.extend(match self.cell.mode {
                _ if !placed.section.uses_drive() => Vec::new(),
                mode if mode.is_kernel() => placed.kernel_options(mode),
                _ => placed.engine_options(&self.cell, engine, scratch),
            });
            let interval = placed.log_interval(self.keeps_logs)?;
            let logging = match (self.detail, interval) {
                _ if !placed.section.uses_drive() => Logging::None,
                _ if self.keeps_logs => Logging::All(interval),
                (Detail::IopsOverTime, Some(interval)) => Logging::Iops(interval),
                _ => Logging::None,
            };
            let reporting = reporting_options(scratch, index, logging).into_iter();
            options.extend(reporting.filter(|(name, _)| placed.section.get(name).is_none()));
            let mut section = placed.section.clone();
            for (name, value) in options {
                section.push(JobOption::new(name, Some(&value))?);
            }
            job.sections.push(section);
        }
        Ok(job.to_string())
    }
}

fn runs_with(_: &PlacedSection, next: &PlacedSection) -> bool {
    !next.job.stonewall
}

fn is_copy(_: &PlacedSection, next: &PlacedSection) -> bool {
    !next.is_first_copy
}

/// Each section on its drives, once or as a copy on each.
fn distribute(
    job: &ResolvedJob,
    layout: DriveLayout,
    targets: &[TargetDrive],
) -> Result<Vec<PlacedSection>> {
    let (mut sections, mut count, drives) = (Vec::new(), 0, targets.len());
    for section in &job.sections {
        let copies: Vec<Vec<usize>> = match layout {
            _ if !section.uses_drive() => vec![Vec::new()],
            DriveLayout::Each => (0..drives).map(|drive| vec![drive]).collect(),
            DriveLayout::Stripe => vec![(0..drives).collect()],
            DriveLayout::PerSection => vec![vec![count % drives]],
        };
        count += usize::from(section.uses_drive());
        let workload = SectionIo::of(section)?;
        for chosen in copies {
            sections.push(PlacedSection::new(section, &workload, chosen, targets)?);
        }
    }
    ensure!(
        layout != DriveLayout::PerSection || count >= drives,
        "--layout per-section needs a section for each of {drives} drives, and has {count}"
    );
    let threads: u64 = sections.iter().map(|placed| u64::from(placed.job.numjobs)).sum();
    ensure!(
        threads <= MAX_THREADS.into(),
        "{threads} threads are over fio's limit of {MAX_THREADS}"
    );
    Ok(sections)
}
