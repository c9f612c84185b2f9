//! What a sweep will run, and in which order, on whatever drives.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nvfio_driver::units::Size;
use nvfio_report::{Metric, Problem, Settings, Stopping};

use super::adjust::{
    at_place_of, count, keep_options_of, keep_overlapping_writes_apart, keep_verified_writes_whole,
    reliances, set_everywhere, study,
};
use super::axes::{Axes, DriveLayout};
use super::preparation::PrepareStage;
use super::suite::Suite;
use super::timing::{RunLength, check_overlaps, shorten};
use super::{fitness, grid, order};
use crate::job::{BLOCK_SIZE_OPTIONS, Consent, ResolvedJob, Section, check_override, retarget};
use crate::workload::{Reliance, SectionIo};

const DEFAULT_REPEATS: u16 = 5;
const QUICK_REPEATS: u16 = 2;
const QUICK_RUNTIME: Duration = Duration::from_millis(500);
/// 200 million instructions. fio reports whole milliseconds, and must start and stop.
const COUNTED_RUNTIME: Duration = Duration::from_millis(200);

/// What preconditioning leaves on a drive.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Contents {
    Filled,
    Deallocated,
}

/// What fio records beyond its usual figures.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    None,
    IopsOverTime,
}

pub struct Plan {
    pub workload: nvfio_report::JobFileRecord,
    pub cells: Vec<Settings>,
    /// With `stopping`, the least.
    pub repeats: usize,
    pub stopping: Option<Stopping>,
    /// The cells that take most memory, of those that may be added as the run goes.
    pub largest_cells: Vec<Settings>,
    pub preparation: Vec<PrepareStage>,
    pub layout: DriveLayout,
    pub write_limit: Option<u64>,
    pub preconditions: bool,
    pub counted: bool,
    pub detail: Detail,
    pub keeps_logs: bool,
    pub metrics: Vec<Metric>,
    /// The IOTLB probe writes, whatever the job does.
    pub probe_writes: bool,
    pub starts_with_self_test: bool,
    /// In place of the ramp of a run that follows a reset of its drive.
    pub first_ramp: Option<Duration>,
    job: ResolvedJob,
    /// Before the flags changed it.
    original: ResolvedJob,
    /// By section, the most in any cell.
    pub(crate) reliances: Vec<Reliance>,
    /// The names of the options that `--set` gives.
    pub(crate) overrides: BTreeSet<String>,
    /// The sections that a runtime of the sweep's does not cut short.
    uncut: Vec<String>,
    pub(crate) one_buffer_a_page: bool,
}

impl Plan {
    /// For each cell of a kernel engine on this machine, adds what `change` makes of it.
    pub fn add_kernel_cells(&mut self, change: impl Fn(&mut Settings)) {
        let own = self.cells.iter().filter(|cell| cell.mode.is_kernel() && !cell.assign.is_guest());
        let mut added = Vec::from_iter(own.cloned());
        added.iter_mut().for_each(change);
        added.retain(|cell| !self.cells.contains(cell));
        self.cells.extend(BTreeSet::from_iter(added));
    }

    /// `axes` are the command line's.
    pub fn new(suite: Suite, axes: Axes, length: RunLength, consent: &Consent) -> Result<Self> {
        let brief = |runtime, repeat| Axes {
            runtime: Some(runtime),
            repeat,
            precondition: Some(false),
            ..Axes::default()
        };
        let mut base = suite.axes;
        if length.quick {
            base = suite.quick.over(brief(QUICK_RUNTIME, Some(QUICK_REPEATS))).over(base);
        }
        if length.counted {
            base = Axes { write_limit: None, ..brief(COUNTED_RUNTIME, None).over(base) };
            ensure!(axes.metrics.is_empty(), "--count measures no time or rate. Remove --metric");
            ensure!(axes.write_limit.is_none(), "--count runs for a set time, not --write-limit");
        }
        let further = suite.also.into_iter().map(|also| axes.clone().over(also.over(base.clone())));
        let further: Vec<_> = further.collect();
        let axes = axes.over(base);
        check_overrides(&axes, consent)?;
        let repeats = axes.repeat.unwrap_or(DEFAULT_REPEATS).into();
        let stopping = (axes.precision.is_some() || axes.time.is_some()).then(|| Stopping {
            least_repeats: repeats,
            precision: axes.precision,
            time_limit_ns: axes.time.and_then(|time| time.as_nanos().try_into().ok()),
            spent_ns: 0,
            has_ended: false,
        });
        ensure!(
            stopping.is_none() || !length.counted,
            "the figures of --count are exact. Remove --precision and --time"
        );
        ensure!(
            axes.prepare.is_empty() || axes.precondition != Some(true),
            "--precondition would undo what --prepare does. Choose one of them"
        );
        let preparation = axes.prepare.iter().map(|name| PrepareStage::named(name, consent));
        let (original, changes) = retarget(&suite.source, consent)?;
        for name in axes.set.iter().filter_map(|option| option.section.as_ref()) {
            let sections =
                || original.sections.iter().filter(|it| it.uses_drive()).map(|it| it.name.as_str());
            ensure!(
                sections().any(|it| it == name),
                "--set {name}:…: no such section uses the drive. These do: {}",
                Vec::from_iter(sections()).join(", ")
            );
        }
        let mut job = original.clone();
        set_everywhere(&mut job, &axes);
        let mut cells = grid::cells(&suite.name, &axes)?;
        for axes in &further {
            let known: BTreeSet<_> = cells.iter().cloned().collect();
            cells.extend(
                grid::cells(&suite.name, axes)?.into_iter().filter(|it| !known.contains(it)),
            );
        }
        let reliances = reliances(&job, &cells)?;
        let is_spared = |reliance: &Reliance| *reliance > Reliance::None && !length.counted;
        let runtimes =
            Vec::from_iter(reliances.iter().map(|it| axes.runtime.filter(|_| !is_spared(it))));
        shorten(&mut job, &runtimes, length)?;
        let mut uncut = Vec::new();
        for (section, &reliance) in job.sections.iter_mut().zip(&reliances) {
            uncut.extend(
                axes.runtime.filter(|_| is_spared(&reliance)).map(|_| section.name.clone()),
            );
            if length.counted {
                count(section, reliance)?;
            } else if length.studied {
                study(section, reliance)?;
            }
        }
        // Once more, since `--set` wins over `--quick` and `--count` too.
        set_everywhere(&mut job, &axes);
        let plan = Self {
            cells,
            workload: nvfio_report::JobFileRecord {
                name: suite.name,
                text: job.to_string(),
                changes,
            },
            repeats,
            stopping,
            largest_cells: Vec::new(),
            preparation: preparation.collect::<Result<_>>()?,
            layout: axes.layout.unwrap_or_default(),
            write_limit: axes.write_limit,
            preconditions: axes.precondition.unwrap_or(false),
            counted: length.counted,
            detail: if length.counted { Detail::None } else { Detail::IopsOverTime },
            keeps_logs: consent.keeps_logs,
            metrics: axes.metrics.clone(),
            probe_writes: false,
            starts_with_self_test: false,
            first_ramp: None,
            job,
            original,
            reliances,
            uncut,
            overrides: axes.set.iter().map(|option| option.name().to_owned()).collect(),
            one_buffer_a_page: !axes.pages.is_empty(),
        };
        if plan.overrides.contains("runtime") && !plan.overrides.contains("startdelay") {
            let mut jobs = plan.cells.iter().map(|cell| plan.job_in(cell));
            jobs.try_for_each(|job| check_overlaps(&plan.original, &job))?;
        }
        let problems: Option<Vec<_>> = plan.cells.iter().map(|cell| plan.problem(cell)).collect();
        if let Some([Problem::Skipped { reason, remedy }, ..]) = problems.as_deref() {
            bail!("no cell of this sweep can run the job: {reason}.\n       Remedy: {remedy}");
        }
        Ok(plan)
    }

    /// Why the cell cannot do what the job asks.
    pub fn problem(&self, cell: &Settings) -> Option<Problem> {
        let sets_sizes =
            cell.bs.is_some() || BLOCK_SIZE_OPTIONS.iter().any(|&it| self.overrides.contains(it));
        let resized =
            || fitness::problem_with_other_sizes(&self.job, &self.reliances).filter(|_| sets_sizes);
        fitness::problem(&at_place_of(cell, &self.job), cell).or_else(resized)
    }

    /// The job file with a cell's place on the axes written in, and the options that its mode has.
    pub fn job_in(&self, cell: &Settings) -> ResolvedJob {
        let mut job = at_place_of(cell, &self.job);
        if let Some(stride) = cell.page_size.filter(|_| self.one_buffer_a_page) {
            // Larger buffers reach every page anyway.
            let fits = |io: SectionIo| io.largest_io + io.buffer_shift <= stride;
            for section in job.sections.iter_mut().filter(|it| SectionIo::of(it).is_ok_and(fits)) {
                section.set("dma_stride", stride);
            }
        }
        if self.overrides.contains("runtime") {
            keep_verified_writes_whole(&mut job, &self.original, &self.reliances);
        }
        if cell.iodepth.is_some() || self.overrides.contains("iodepth") {
            keep_overlapping_writes_apart(&mut job);
        }
        keep_options_of(cell, &mut job);
        job
    }

    pub fn any_section(&self, test: impl Fn(&Section) -> bool) -> bool {
        self.cells.iter().any(|cell| self.job_in(cell).any(&test))
    }

    /// The files that fio reads in any cell or stage, beside the job that it is given.
    pub fn files_read(&self) -> BTreeSet<PathBuf> {
        let stages = self.preparation.iter().filter_map(PrepareStage::job).cloned();
        let jobs = self.cells.iter().map(|cell| self.job_in(cell)).chain(stages);
        let sections = jobs.flat_map(|job| job.sections);
        sections.flat_map(|section| section.files_read()).map(PathBuf::from).collect()
    }

    /// Whether it changes what is on the drives.
    pub fn writes(&self) -> bool {
        let writes =
            |stage: &PrepareStage| stage.job().is_none_or(|job| job.any(Section::may_write));
        self.preconditions
            || self.probe_writes
            || self.preparation.iter().any(writes)
            || self.any_section(Section::may_write)
    }

    pub fn time_limit(&self) -> Option<Duration> {
        self.stopping?.time_limit_ns.map(Duration::from_nanos)
    }

    /// What the drives must hold before a run of `cell`.
    pub fn contents_for(&self, cell: &Settings) -> Option<Contents> {
        let reads = || self.job_in(cell).any(Section::reads);
        self.preconditions.then(|| if reads() { Contents::Filled } else { Contents::Deallocated })
    }

    /// Each run of its repeats, as a cell's index and a round.
    pub fn schedule(&self) -> Vec<(usize, usize)> {
        self.rounds(self.cells.iter().enumerate(), 0..self.repeats)
    }

    /// The same for any cells. Filling a drive takes long, so reads get their own rounds.
    pub(crate) fn rounds<'a>(
        &self,
        cells: impl Iterator<Item = (usize, &'a Settings)>,
        rounds: Range<usize>,
    ) -> Vec<(usize, usize)> {
        let mut by_contents = BTreeMap::<_, Vec<_>>::new();
        cells.for_each(|cell| by_contents.entry(self.contents_for(cell.1)).or_default().push(cell));
        by_contents.into_values().flat_map(|cells| order::shuffled(cells, rounds.clone())).collect()
    }

    /// What a reader of the results should know, beyond the cells and the job file.
    pub fn notes(&self) -> Vec<String> {
        let stages: Vec<_> = self.preparation.iter().map(PrepareStage::name).collect();
        let notes = [
            self.preconditions.then(|| "The drives were filled before reads, and deallocated before each run of writes.".to_owned()),
            (!stages.is_empty()).then(|| format!("The preparation was: {}.", stages.join(", "))),
            self.write_limit.map(|bytes| format!("A run wrote at most {} a drive.", Size(bytes))),
            self.one_buffer_a_page.then(|| "Each page of a span held one buffer.".to_owned()),
            self.keeps_logs.then(|| "fio logged latencies, which costs some CPU time.".to_owned()),
            self.uncut_in_words(),
        ];
        notes.into_iter().flatten().collect()
    }

    pub(crate) fn uncut_in_words(&self) -> Option<String> {
        let names = Some(self.uncut.join(", ")).filter(|names| !names.is_empty())?;
        Some(format!("Later sections rely on {names}, so the sweep's runtime does not hold there."))
    }
}

fn check_overrides(axes: &Axes, consent: &Consent) -> Result<()> {
    let has_loads = !axes.loads.is_empty();
    for (index, option) in axes.set.iter().enumerate() {
        let name = option.name();
        check_override(name, consent)?;
        let has_axis = match name {
            "iodepth" => has_loads || !axes.iodepths.is_empty(),
            "numjobs" => has_loads || !axes.numjobs.is_empty(),
            "bs" | "bsrange" | "bssplit" => !axes.block_sizes.is_empty(),
            "dma_span" => !axes.spans.is_empty() || !axes.pages.is_empty(),
            "dma_stride" => !axes.pages.is_empty(),
            _ => false,
        };
        ensure!(
            !has_axis && axes.set[..index].iter().all(|earlier| earlier.key() != option.key()),
            "--set {name}: another flag or the suite already sweeps it. Give all values there"
        );
    }
    Ok(())
}

#[cfg(test)]
pub(super) mod tests {
    use std::path::Path;

    use clap::Parser;

    use super::*;
    use crate::job::JobFile;

    pub(crate) fn plan(job: &str, flags: &str) -> Result<Plan> {
        let source = JobFile::parse(Path::new("a.fio"), &job.replace(' ', "\n"), &|_| None)?;
        let axes = Axes::try_parse_from(flags.split_whitespace())?;
        Plan::new(Suite::of("a".into(), source), axes, RunLength::default(), &Consent::default())
    }

    #[test]
    fn an_axis_wins_over_every_form_of_its_option() {
        let job = "[a] bssplit=4k/50:8k/50 iodepth=9 dma_span=1m dma_quota=1g";
        let plan =
            plan(job, "--modes vfio,io_uring --page-sizes 2m --bs 16k --iodepths 2").unwrap();
        let text = |index| plan.job_in(&plan.cells[index]).to_string();
        assert_eq!(text(0), "[a]\ndma_span=1m\niodepth=2\nbs=16384\n");
        assert_eq!(text(1), "[a]\niodepth=2\nbs=16384\n");
    }

    #[test]
    fn set_reaches_no_target_and_counts_as_writing() {
        let error = |flags| plan("[a]", flags).err().unwrap().to_string();
        assert!(error("--set filename=/x").contains("the sweep chooses the drive"));
        assert!(error("--set exec_prerun=x").contains("--allow exec_prerun"));
        assert!(error("--set blocksize=4k --bs 8k").contains("already sweeps it"));
        assert!(plan("[a]", "--set readwrite=read,trim").unwrap().any_section(Section::may_write));
    }

    #[test]
    fn rounds_are_shuffled_but_keep_each_binding_and_each_depth_together() {
        let flags =
            "--modes vfio,io_uring,phys,iommufd --page-sizes 2m --iodepths 1,2 --repeat 200";
        let plan = plan("[a]", flags).unwrap();
        let cells: Vec<_> = plan.schedule().iter().map(|run| &plan.cells[run.0]).collect();
        let changes = |pair: &&[&Settings]| order::binding(pair[0]) != order::binding(pair[1]);
        assert_eq!(cells.windows(2).filter(changes).count(), 2 * 200);
        for round in cells.chunks(8) {
            assert_eq!(round.iter().collect::<BTreeSet<_>>().len(), 8);
            let apis: Vec<_> = round
                .iter()
                .filter(|it| order::binding(it) == (Default::default(), None, true))
                .collect();
            assert_eq!(apis[0].iodepth, apis[1].iodepth);
        }
        assert!(cells.chunks(8).collect::<BTreeSet<_>>().len() > 50);
    }

    #[test]
    fn a_round_boots_each_guest_once() {
        let plan = plan("[a]", "--assign none,pinned,viommu,lent --repeat 50").unwrap();
        // Each way has a guest on ordinary pages of the host, and one on its hugepages.
        let guest =
            |cell: &Settings| (cell.assign, cell.assign.is_guest() && cell.page_size > Some(4096));
        let guests: Vec<_> = plan.schedule().iter().map(|run| guest(&plan.cells[run.0])).collect();
        assert_eq!(guests.chunk_by(PartialEq::eq).count(), 1 + 6 * 50);
    }

    #[test]
    fn a_preconditioned_drive_is_filled_only_once() {
        let flags = "--modes vfio --page-sizes 2m --repeat 2 --precondition --set rw=write,read";
        assert_eq!(plan("[a]", flags).unwrap().schedule(), [(1, 0), (1, 1), (0, 0), (0, 1)]);
    }
}
