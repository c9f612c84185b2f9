//! The flags of a study, and the plan and limits that they come to.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use nix::sys::resource::{Resource, getrlimit};
use nvfio_driver::PageSize;
use nvfio_driver::dma::free_hugepages;
use nvfio_driver::units::{Size, parse_size};
use nvfio_report::{Metric, Mode, Origin, Settings};

use super::cells::Limits;
use super::experiment::Study;
use super::planner::Planner;
use crate::experiment::KnownDrives;
use crate::fio::invocation::Invocation;
use crate::fio::placement::{PlacedSection, TargetDrive};
use crate::job::{Consent, Section, retarget};
use crate::plan::axes::{Axes, Override, parse_positive_size, parse_precision, parse_time};
use crate::plan::suite::Suite;
use crate::plan::{Plan, RunLength};
use crate::probe::{MOST_PAGES, ProbeGoal, largest_span};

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
const PACES: [&str; 2] = ["rate", "rate_iops"];
const CHOSEN_BY_THE_STUDY: [&str; 3] = ["iodepth", "runtime", "ramp_time"];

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

    /// The most that the study may write to each drive, in all runs and probes together. The study
    /// ends there, and one run gets at most a 256th of it. --prepare does not count
    #[arg(long, value_name = "SIZE", default_value = "256g", value_parser = parse_positive_size)]
    write_limit: u64,

    /// What to judge by, the main one first: iops, bandwidth, cpu, mean, or a percentile such as p50
    /// [default: iops,p50,p99,p99.9,cpu, and for a job that limits its rate no iops]
    #[arg(long = "metric", value_name = "LIST", value_delimiter = ',')]
    metrics: Vec<Metric>,

    /// An option of fio or the engine, such as sim_profile=xeon or dma_span=1g. Repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<Override>,

    /// Bring the drives into a known state first: purge, fill, steady, or a job file
    #[arg(long, value_name = "STAGES", value_delimiter = ',')]
    pub prepare: Vec<String>,

    /// Go on from the runs that --out already holds
    #[arg(long, requires = "out")]
    pub resume: bool,
}

/// How long a study's runs and probes take.
struct Times {
    runtime: Duration,
    /// The warm-up before each run, and before the first one after a reset.
    ramp: Duration,
    first_ramp: Duration,
    probe: Duration,
}

impl Times {
    /// A ramp and a run end just before a multiple of the 100 ms at which fio starts jobs. A loss
    /// of 1% in the user's own job shows only in runs that fio's rounding blurs by less.
    fn of(origin: Origin, has_own_job: bool) -> Self {
        let [runtime, ramp, first_ramp, probe] = match origin {
            Origin::Hardware => [380, 100, 500, 60_000],
            Origin::Emulated => [170, 100, 200, 3000],
            Origin::Simulated => [if has_own_job { 270 } else { 70 }, 20, 20, 60_000],
        }
        .map(Duration::from_millis);
        Self { runtime, ramp, first_ramp, probe }
    }
}

impl StudyOptions {
    /// The study of `drives`, which are of this `origin`. Without a `job`, it reads.
    /// Its probe writes if it `may_write`.
    pub fn study(
        self,
        job: Option<Suite>,
        consent: &Consent,
        drives: &dyn KnownDrives,
        origin: Origin,
        may_write: bool,
    ) -> Result<Study> {
        for option in &self.set {
            let name = option.name();
            ensure!(
                option.values.len() == 1,
                "--set {name}: a study takes one value. A sweep takes more"
            );
            ensure!(
                !CHOSEN_BY_THE_STUDY.contains(&name),
                "--set {name}: a study chooses that itself. Use a sweep"
            );
        }
        let has_own_job =
            job.is_some() || self.set.iter().any(|it| it.name().starts_with("dma_span"));
        let (job, times) = (
            job.map_or_else(|| Suite::of_random_reads("study", drives.block_sizes()), Ok)?,
            Times::of(if drives.are_emulated() { Origin::Emulated } else { origin }, has_own_job),
        );
        let own_depth = own_depth(&job, consent)?.filter(|_| has_own_job);
        let mut plan = self.plan(job, consent, origin, &times)?;
        let targets = drives.targets(&plan)?;
        let first = Invocation::new(&plan, &plan.cells[0], &targets)?;
        let limits = Limits { own_depth, ..self.limits(&first, &targets, origin, &times)? };
        // A zone is written in order, and a job that verifies may rely on what is there.
        let is_zoned = targets[0].format.zone_size.is_some()
            || first.any(|it| it.get("sim_format").is_some() || it.is_on("zonemode"));
        plan.probe_writes =
            may_write && !is_zoned && !first.any(|it| it.verifies() && !it.may_write());
        let largest =
            |cell: &Settings| Settings { span: Some(limits.largest_span), ..cell.clone() };
        plan.largest_cells = if limits.has_own_span {
            plan.cells.clone()
        } else {
            plan.cells.iter().map(largest).collect()
        };
        let runtime = times.runtime;
        let runs = self.time.div_duration_f64(first.duration().unwrap_or(runtime));
        let affords = |rounds: &usize| *rounds as f64 * RUNS_FOR_A_SEARCH_ROUND <= runs;
        let search_rounds = (1..=MOST_SEARCH_ROUNDS).rfind(affords).unwrap_or(1);
        let planner = Planner {
            trials: plan.cells.len(),
            search_rounds,
            precision: self.precision,
            limits,
            asks_guests: drives.allows_guests(),
        };
        let goal = ProbeGoal {
            most_pages: MOST_PAGES,
            least_blocks: 0,
            time: times.probe,
            write_limit: None,
        };
        let (write_limit, resumes, probe) =
            (self.write_limit, self.resume, (goal, largest_span(origin)));
        Ok(Study { plan, planner, write_limit, resumes, has_own_job, probe })
    }

    fn plan(&self, job: Suite, consent: &Consent, origin: Origin, times: &Times) -> Result<Plan> {
        let mut sections = retarget(&job.source, consent)?.0.sections;
        sections.retain(Section::uses_drive);
        let has = |section: &Section, names: [&str; 2]| {
            names.iter().any(|name| {
                section.get(name).is_some() || self.set.iter().any(|it| it.name() == *name)
            })
        };
        let is_paced = sections.iter().all(|section| has(section, PACES));
        let needs_rate = origin == Origin::Simulated
            && !sections.iter().any(|section| has(section, ["sim_iops", "sim_profile"]));
        let ramp = format!("ramp_time={}ms", times.ramp.as_millis());
        let set = [ramp.as_str()].into_iter().chain(needs_rate.then_some(SIMULATED_RATE));
        let axes = Axes {
            modes: match origin {
                Origin::Simulated => vec![Mode::Sim],
                _ => vec![Mode::Phys, Mode::Vfio, Mode::Iommufd],
            },
            iodepths: if is_paced { Vec::new() } else { vec![1] },
            set: set
                .map(str::parse)
                .chain(self.set.iter().cloned().map(Ok))
                .collect::<Result<_>>()?,
            metrics: self.metrics.clone(),
            repeat: Some(1),
            precision: self.precision,
            time: Some(self.time),
            runtime: Some(times.runtime),
            prepare: self.prepare.clone(),
            ..Axes::default()
        };
        let mut plan =
            Plan::new(job, axes, RunLength { studied: true, ..RunLength::default() }, consent)?;
        plan.starts_with_self_test = true;
        plan.first_ramp = Some(times.first_ramp);
        let writes = plan.any_section(Section::may_write);
        plan.write_limit = writes.then_some(self.write_limit / RUNS_IN_WRITE_LIMIT);
        // Without an IOMMU the page size makes no difference to the drive.
        let smallest_huge = PageSize::levels()[1].bytes() as u64;
        plan.cells.retain(|cell| cell.mode != Mode::Phys || cell.page_size == Some(smallest_huge));
        Ok(plan)
    }

    fn limits(
        &self,
        first: &Invocation,
        targets: &[TargetDrive],
        origin: Origin,
        times: &Times,
    ) -> Result<Limits> {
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
        let own_span = |placed: &PlacedSection| {
            let hot =
                placed.section.get("dma_span_order").and_then(|order| order.strip_prefix("hot:"));
            parse_size(hot.or(placed.section.get("dma_span"))?).ok()
        };
        let own_span = sections().filter_map(own_span).min();
        let largest_span = own_span
            .unwrap_or((memory / u64::from(threads)).checked_ilog2().map_or(0, |bits| 1 << bits));
        ensure!(
            largest_span >= stride,
            "the buffers of {threads} threads do not fit in {}. Raise --max-span, and the memlock limit",
            Size(memory)
        );
        let cpus = BTreeSet::from_iter(targets.iter().flat_map(|target| &target.cpus.0)).len();
        let can_multiply = sections()
            .all(|placed| placed.job.numjobs == 1 && !placed.section.verifies())
            && own_span.is_none();
        Ok(Limits {
            runtime: times.runtime,
            ramp: times.ramp,
            stride,
            largest_span,
            threads,
            spare_threads: if can_multiply { (u32::try_from(cpus)? / threads).max(1) } else { 1 },
            own_depth: None,
            has_own_span: own_span.is_some(),
            is_paced: first.cell.iodepth.is_none(),
        })
    }
}

fn own_depth(job: &Suite, consent: &Consent) -> Result<Option<u32>> {
    let sections = retarget(&job.source, consent)?.0.sections;
    Ok(sections.iter().filter_map(|section| section.get("iodepth")?.parse().ok()).max())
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
