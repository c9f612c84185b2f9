//! One run of fio: a cell's jobs laid out over the drives and their CPUs.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::axes::{Layout, PAGE_2M, STATIC};
use super::cpus::Occupancy;
use super::job::{Job, Section, Setting};
use super::part::{Part, Target};
use super::plan::{Contents, Detail, Plan};
use crate::results::{self, Mode, Settings, reporting_options};

/// fio's own limit.
const MAX_THREADS: u64 = 4096;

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
