//! The flags of a study, and the plan and limits that they come to.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use nix::sys::resource::{Resource, getrlimit};
use nvfio_driver::PageSize;
use nvfio_driver::dma::free_hugepages;
use nvfio_driver::units::{Size, parse_size};
use nvfio_report::{Mode, Origin, Settings};

use super::cells::Limits;
use super::experiment::Study;
use super::planner::Planner;
use crate::executor::Executor;
use crate::fio::invocation::Invocation;
use crate::fio::placement::PlacedSection;
use crate::job::{Consent, JobFile, Section};
use crate::plan::axes::{Axes, Override, parse_positive_size, parse_precision, parse_time};
use crate::plan::suite::Suite;
use crate::plan::{Plan, RunLength};

const BLOCK_SIZE: u64 = 4096;
/// Low enough for any CPU to keep up, so that the simulator's rates are its IOTLB's doing alone.
const SIMULATED_RATE: &str = "sim_iops=200000";
const MEMORY: u64 = 1 << 30;
/// The guest clears memory slowly.
const GUEST_MEMORY: u64 = 256 << 20;
/// The search for the best depth and kernel engine gets a round for each this many runs' time.
const RUNS_FOR_A_SEARCH_ROUND: f64 = 240.0;
const MOST_SEARCH_ROUNDS: usize = 5;
/// A study takes some hundred runs, so one run may write only this part of the limit.
const RUNS_IN_WRITE_LIMIT: u64 = 256;
const CHOSEN_BY_THE_STUDY: [&str; 4] = ["iodepth", "dma_span", "runtime", "ramp_time"];

#[derive(Args)]
pub struct StudyOptions {
    /// The most time to take, not counting --prepare. The study ends sooner once every question is
    /// answered. With --resume, the time already spent counts
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = parse_time)]
    time: Duration,

    /// Measure each difference to within this. Below 2.5, two set-ups count as the same only
    /// within twice this, and not within 5% [default: as closely as each answer needs]
    #[arg(long, value_name = "PERCENT", value_parser = parse_precision)]
    precision: Option<f64>,

    /// The most memory that all buffers may take [default: 1g, or less if the machine or the user
    /// has less; with --vm, 256m]
    #[arg(long, value_name = "SIZE", value_parser = parse_positive_size)]
    max_span: Option<u64>,

    /// The most that a job which writes may write to each drive, in all runs together. The study
    /// ends there, and one run gets at most a 256th of it. --prepare does not count
    #[arg(long, value_name = "SIZE", default_value = "256g", value_parser = parse_positive_size)]
    write_limit: u64,

    /// An option of fio or the engine, such as sim_iotlb_entries=64. Repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<Override>,

    /// Bring the drives into a known state first: purge, fill, steady, or a job file
    #[arg(long, value_name = "STAGES", value_delimiter = ',')]
    pub prepare: Vec<String>,

    /// Go on from the runs that --out already holds
    #[arg(long, requires = "out")]
    pub resume: bool,
}

impl StudyOptions {
    /// The study of the drives of this `origin`, which `executor` has. Without a `job`, it reads.
    pub fn study(
        self,
        job: Option<Suite>,
        consent: &Consent,
        executor: &dyn Executor,
        origin: Origin,
    ) -> Result<Study> {
        for option in &self.set {
            let name = option.name();
            ensure!(
                option.0.len() == 1,
                "--set {name}: a study takes one value. A sweep takes more"
            );
            ensure!(
                !CHOSEN_BY_THE_STUDY.contains(&name),
                "--set {name}: a study chooses that itself. Use a sweep"
            );
        }
        // Just under a multiple of the 100 ms at which fio starts jobs.
        let runtime = Duration::from_millis(match origin {
            Origin::Hardware => 380,
            Origin::Emulated => 170,
            Origin::Simulated => 70,
        });
        let mut plan =
            self.plan(job.map_or_else(|| reads(executor), Ok)?, consent, origin, runtime)?;
        let first = Invocation::new(&plan, &plan.cells[0], &executor.targets(&plan)?)?;
        let limits = self.limits(&first, origin, runtime)?;
        let largest =
            |cell: &Settings| Settings { span: Some(limits.largest_span), ..cell.clone() };
        plan.largest_cells = plan.cells.iter().map(largest).collect();

        let runs = self.time.div_duration_f64(first.duration().unwrap_or(runtime));
        let affords = |rounds: &usize| *rounds as f64 * RUNS_FOR_A_SEARCH_ROUND <= runs;
        let search_rounds = (1..=MOST_SEARCH_ROUNDS).rfind(affords).unwrap_or(1);
        let planner = Planner {
            trials: plan.cells.len(),
            search_rounds,
            precision: self.precision,
            limits,
            asks_guests: executor.allows_guests(),
        };
        Ok(Study { plan, planner, write_limit: self.write_limit, resumes: self.resume })
    }

    fn plan(
        &self,
        job: Suite,
        consent: &Consent,
        origin: Origin,
        runtime: Duration,
    ) -> Result<Plan> {
        let (modes, set) = match origin {
            Origin::Simulated => (vec![Mode::Sim], vec![SIMULATED_RATE.parse()?]),
            _ => (vec![Mode::Phys, Mode::Vfio, Mode::Iommufd], Vec::new()),
        };
        let axes = Axes {
            modes,
            iodepths: vec![1],
            set: self.set.clone(),
            repeat: Some(1),
            precision: self.precision,
            time: Some(self.time),
            runtime: Some(runtime),
            prepare: self.prepare.clone(),
            ..Axes::default()
        };
        let (axes, length) = (
            axes.over(Axes { set, ..Axes::default() }),
            RunLength { studied: true, ..RunLength::default() },
        );
        let mut plan = Plan::new(job, axes, length, consent)?;
        let writes = plan.any_section(Section::may_write);
        plan.write_limit = writes.then_some(self.write_limit / RUNS_IN_WRITE_LIMIT);
        // Without an IOMMU the page size makes no difference to the drive.
        let smallest_huge = PageSize::levels()[1].bytes() as u64;
        plan.cells.retain(|cell| cell.mode != Mode::Phys || cell.page_size == Some(smallest_huge));
        Ok(plan)
    }

    fn limits(&self, first: &Invocation, origin: Origin, runtime: Duration) -> Result<Limits> {
        let sections = || first.sections.iter().filter(|placed| placed.section.uses_drive());
        let threads: u32 = sections().map(|placed| placed.job.numjobs).sum();
        let stride = |placed: &PlacedSection| {
            let own = placed.section.get("dma_stride").and_then(|text| parse_size(text).ok());
            own.unwrap_or(placed.workload.largest_io)
        };
        let stride = sections().map(stride).max().unwrap_or(0);
        ensure!(
            stride > 0,
            "the job only trims, so no data passes the IOMMU. Study one that reads or writes"
        );
        let memory = self.max_span.map_or_else(|| default_memory(origin), Ok)?;
        let largest_span =
            (memory / u64::from(threads)).checked_ilog2().map_or(0, |bits| 1 << bits);
        ensure!(
            largest_span >= stride,
            "the buffers of {threads} threads do not fit in {}. Raise --max-span, and the memlock limit",
            Size(memory)
        );
        Ok(Limits { runtime, stride, largest_span, threads })
    }
}

fn reads(executor: &dyn Executor) -> Result<Suite> {
    let size = executor.block_sizes().into_iter().flatten().fold(BLOCK_SIZE, u64::max);
    let job = format!("[random-reads]\nrw=randread\nbs={size}\nnorandommap\n");
    Ok(Suite::of("study".into(), JobFile::parse(Path::new("study"), &job, &|_| None)?))
}

/// Root can reserve and pin what it needs, and any other user has only what was set aside.
fn default_memory(origin: Origin) -> Result<u64> {
    let memory = match origin {
        Origin::Emulated => return Ok(GUEST_MEMORY),
        _ => MEMORY.min(nix::sys::sysinfo::sysinfo()?.ram_total() / 4),
    };
    if origin == Origin::Simulated || nix::unistd::geteuid().is_root() {
        return Ok(memory);
    }
    let huge = PageSize::levels()[1];
    // Each limit is halved, to leave room for queues and for rounding up to pages.
    let reserved = Some(free_hugepages(huge, None) * huge.bytes() as u64 / 2).filter(|&it| it > 0);
    Ok(memory.min(getrlimit(Resource::RLIMIT_MEMLOCK)?.1 / 2).min(reserved.unwrap_or(memory)))
}
