//! What a sweep will run, and in which order, on whatever drives.

use std::time::Duration;

use anyhow::{Result, ensure};
use nvfio_driver::units::Size;
use nvfio_report::{Mode, Settings, Workload};

use super::axes::{Axes, DriveLayout};
use super::grid::{self, applies};
use super::suite::Suite;
use crate::job::{BLOCK_SIZE_OPTIONS, Job, Scope, Section, Setting, check_override, retarget};

const DEFAULT_REPEATS: u16 = 3;
const QUICK_REPEATS: u16 = 2;
const QUICK_RUNTIME: Duration = Duration::from_millis(500);
/// 200 million instructions. fio reports whole milliseconds, and must start and stop.
const COUNTED_RUNTIME: Duration = Duration::from_millis(200);

/// How long the jobs run.
#[derive(Clone, Copy, Default)]
pub struct Length {
    pub quick: bool,
    /// Every job runs for the same number of instructions.
    pub counted: bool,
}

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
    LatencyHistogram,
}

pub struct Plan {
    pub workload: Workload,
    pub cells: Vec<Settings>,
    pub repeats: usize,
    pub layout: DriveLayout,
    pub write_limit: Option<u64>,
    pub preconditions: bool,
    pub counted: bool,
    pub detail: Detail,
    /// Each round takes the spans of a mode and page size in a random order.
    pub shuffles_spans: bool,
    job: Job,
    one_buffer_a_page: bool,
}

impl Plan {
    /// `axes` are the command line's, and `allowed` its `--allow`.
    pub fn new(suite: Suite, axes: Axes, length: Length, allowed: &[String]) -> Result<Self> {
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
            ensure!(axes.write_limit.is_none(), "--count runs for a set time, not --write-limit");
        }
        let axes = axes.over(base);
        check_overrides(&axes, allowed)?;
        let (mut job, changes) = retarget(&suite.source, allowed)?;
        for section in &mut job.sections {
            adjust(section, &axes, length)?;
        }
        Ok(Self {
            cells: grid::cells(&suite.name, &axes)?,
            workload: Workload { name: suite.name, text: job.to_string(), changes },
            repeats: axes.repeat.unwrap_or(DEFAULT_REPEATS).into(),
            layout: axes.layout.unwrap_or_default(),
            write_limit: axes.write_limit,
            preconditions: axes.precondition.unwrap_or(false),
            counted: length.counted,
            detail: if length.counted { Detail::None } else { Detail::IopsOverTime },
            shuffles_spans: false,
            job,
            one_buffer_a_page: !axes.pages.is_empty(),
        })
    }

    /// The job file with a cell's place on the axes written in.
    pub fn job_in(&self, cell: &Settings) -> Job {
        let stride = cell.page_size.filter(|_| self.one_buffer_a_page);
        let numbers = [
            ("iodepth", cell.iodepth.map(u64::from)),
            ("numjobs", cell.numjobs.map(u64::from)),
            ("bs", cell.bs),
            ("dma_span", cell.span),
            ("dma_stride", stride),
        ];
        let mut job = self.job.clone();
        for section in &mut job.sections {
            let numbers = numbers.iter().filter_map(|(name, value)| Some((*name, (*value)?)));
            numbers.for_each(|(name, value)| replace(section, name, &value.to_string()));
            cell.options.iter().for_each(|(name, value)| replace(section, name, value));
            section.retain(|name| applies(Scope::of(name), cell));
        }
        job
    }

    pub fn any_section(&self, test: impl Fn(&Section) -> bool) -> bool {
        self.cells.iter().any(|cell| self.job_in(cell).any(&test))
    }

    /// Whether it changes what is on the drives.
    pub fn writes(&self) -> bool {
        self.preconditions || self.any_section(Section::may_write)
    }

    /// What the drives must hold before a run of `cell`.
    pub fn contents_for(&self, cell: &Settings) -> Option<Contents> {
        let reads = self.job_in(cell).any(Section::reads);
        self.preconditions.then_some(if reads { Contents::Filled } else { Contents::Deallocated })
    }

    /// Each run as a cell's index and a repeat.
    ///
    /// A round runs every cell once, grouped by binding. Every other round goes backwards, which
    /// evens out drift and saves a rebind. Filling a drive takes long, so reads get their own rounds.
    pub fn schedule(&self) -> Vec<(usize, usize)> {
        let key = |(index, cell): (usize, &Settings)| {
            let binding = (cell.domain.clone(), cell.mode != Mode::Phys);
            (self.contents_for(cell), binding, index)
        };
        let mut order: Vec<_> = self.cells.iter().enumerate().map(key).collect();
        order.sort();
        let mut runs = Vec::new();
        for stage in order.chunk_by_mut(|a, b| a.0 == b.0) {
            for repeat in 0..self.repeats {
                if self.shuffles_spans {
                    let series =
                        |index: usize| (self.cells[index].mode, self.cells[index].page_size);
                    stage
                        .chunk_by_mut(|a, b| series(a.2) == series(b.2))
                        .for_each(fastrand::shuffle);
                }
                runs.extend(stage.iter().map(|&(_, _, index)| (index, repeat)));
                stage.reverse();
            }
        }
        runs
    }

    /// What a reader of the results should know, beyond the cells and the job file.
    pub fn notes(&self) -> Vec<String> {
        let notes = [
            self.preconditions.then(|| {
                "The drives were filled before reads, and deallocated before each run of writes."
                    .to_owned()
            }),
            self.write_limit.map(|bytes| format!("A run wrote at most {} a drive.", Size(bytes))),
            self.one_buffer_a_page.then(|| "Each page of a span held one buffer.".to_owned()),
        ];
        notes.into_iter().flatten().collect()
    }
}

fn check_overrides(axes: &Axes, allowed: &[String]) -> Result<()> {
    let has_loads = !axes.loads.is_empty();
    for (index, option) in axes.set.iter().enumerate() {
        let name = option.name();
        check_override(name, allowed)?;
        let has_axis = match name {
            "iodepth" => has_loads || !axes.iodepths.is_empty(),
            "numjobs" => has_loads || !axes.numjobs.is_empty(),
            "bs" | "bsrange" | "bssplit" => !axes.block_sizes.is_empty(),
            "dma_span" => !axes.spans.is_empty() || !axes.pages.is_empty(),
            "dma_stride" => !axes.pages.is_empty(),
            _ => false,
        };
        ensure!(
            !has_axis && axes.set[..index].iter().all(|earlier| earlier.name() != name),
            "--set {name}: another flag or the suite already sweeps it. Give all values there"
        );
    }
    Ok(())
}

/// Writes in what is the same in every cell.
fn adjust(section: &mut Section, axes: &Axes, length: Length) -> Result<()> {
    if let Some(runtime) = axes.runtime {
        section.set("runtime", format_args!("{}ms", runtime.as_millis()));
    }
    if length.quick || length.counted {
        section.retain(|name| !matches!(name, "ramp_time" | "startdelay"));
    }
    if length.counted {
        ensure!(section.get("wait_for").is_none(), "--count cannot follow wait_for. Use stonewall");
        section.retain(|name| !matches!(name, "number_ios" | "io_size" | "loops" | "steadystate"));
        section.set("time_based", 1);
        // Timing each I/O would only dilute the count.
        section.set("gtod_reduce", 1);
    }
    for option in &axes.set {
        if let [Setting { name, value: Some(value) }] = &option.0[..] {
            replace(section, name, value);
        }
    }
    Ok(())
}

/// Also removes the options that would win over the new one.
fn replace(section: &mut Section, name: &str, value: &str) {
    if BLOCK_SIZE_OPTIONS.contains(&name) {
        section.retain(|other| !BLOCK_SIZE_OPTIONS.contains(&other));
    }
    section.set(name, value);
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use clap::Parser;

    use super::*;
    use crate::job::JobFile;

    pub(crate) fn plan(job: &str, flags: &str) -> Result<Plan> {
        let source = JobFile::parse(Path::new("a.fio"), &job.replace(' ', "\n"), &|_| None)?;
        let axes = Axes::try_parse_from(flags.split_whitespace())?;
        Plan::new(Suite::of("a".into(), source), axes, Length::default(), &[])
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
    fn rounds_interleave_the_cells_and_share_a_binding_at_each_turn() {
        let flags = "--modes vfio,io_uring,phys,iommufd --page-sizes 2m --repeat 3";
        let cells: Vec<_> =
            plan("[a]", flags).unwrap().schedule().iter().map(|run| run.0).collect();
        assert_eq!(cells, [2, 0, 3, 1, 1, 3, 0, 2, 2, 0, 3, 1]);
    }

    #[test]
    fn shuffled_spans_stay_with_their_mode_and_page_size() {
        let flags = "--modes phys,vfio --page-sizes 2m,1g --pages 1,2,4,8,16,32 --repeat 2";
        let mut plan = plan("[a]", flags).unwrap();
        let in_order = plan.schedule();
        plan.shuffles_spans = true;
        let shuffled = plan.schedule();
        assert_ne!(shuffled, in_order);
        let series = |runs: &[(usize, usize)]| -> Vec<BTreeSet<_>> {
            runs.chunks(6).map(|runs| runs.iter().copied().collect()).collect()
        };
        assert_eq!(series(&shuffled), series(&in_order));
    }

    #[test]
    fn a_preconditioned_drive_is_filled_only_once() {
        let flags = "--modes vfio --page-sizes 2m --repeat 2 --precondition --set rw=write,read";
        assert_eq!(plan("[a]", flags).unwrap().schedule(), [(1, 0), (1, 1), (0, 0), (0, 1)]);
    }
}
