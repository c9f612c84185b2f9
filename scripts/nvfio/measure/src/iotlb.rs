//! The IOTLB probe: the smallest I/O, one at a time, to each of N pages in turn.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, value_parser};
use nvfio_driver::units::{Size, parse_size};
use nvfio_report::{Folder, Mode, Origin, Probe, ProbePoint, Problem, Repeat, Run, Settings};

use crate::executor::Executor;
use crate::experiment::{Experiment, Recorder, Turn, shared, turns};
use crate::fio::invocation::Invocation;
use crate::fio::placement::TargetDrive;
use crate::job::{Consent, JobFile};
use crate::plan::axes::{Axes, Override, parse_page_size};
use crate::plan::grid::skipped;
use crate::plan::suite::Suite;
use crate::plan::{Detail, Plan, RunLength};
use crate::trace::TraceCounts;

const IOS_ON_HARDWARE: u64 = 65536;
const IOS_OTHERWISE: u64 = 4096;
/// The first round misses on every page, whatever the IOTLB's size.
const FEWEST_ROUNDS: u64 = 8;
/// A step shows only with two points on each side of it.
const FEWEST_PAGES: u64 = 8;
const SMALLEST_BLOCK: u64 = 512;
/// The guest clears memory slowly.
const GUEST_SPAN: u64 = 256 << 20;

#[derive(Args)]
pub struct IotlbOptions {
    /// phys uses no IOTLB, and is the control [default: phys,vfio]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(["phys", "vfio", "iommufd"])
        .try_map(|mode| Mode::from_str(&mode, false)))]
    modes: Vec<Mode>,

    /// Page sizes to probe [default: 4k,2m,1g]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_page_size)]
    page_sizes: Vec<u64>,

    /// The number of pages doubles from 1 up to this
    #[arg(long, value_name = "N", default_value_t = 4096)]
    #[arg(value_parser = value_parser!(u32).range(8..=65536))]
    max_pages: u32,

    /// The most memory that those pages may take [default: half of all; with --vm, 256m]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_span: Option<u64>,

    /// How often each number of pages runs
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(3..=1000))]
    repeat: u16,

    /// Write instead of reading: a drive's write cache answers faster and more evenly
    #[arg(long)]
    write: bool,

    /// An option of fio or the engine, such as sim_iotlb_entries=64. Repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<Override>,
}

/// The experiment of `nvfio iotlb`.
pub struct IotlbProbe {
    plan: Plan,
    /// Without points.
    probes: Vec<Probe>,
}

impl Experiment for IotlbProbe {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn is_traced(&self) -> bool {
        true
    }

    fn open(
        &self,
        out: &Path,
        run: Run,
        invocations: &[Invocation],
        _: &[TargetDrive],
    ) -> Result<Box<dyn Recorder + '_>> {
        let (mut folder, cells) = (Folder::create(out, run)?, &self.plan.cells);
        self.probes.iter().try_for_each(|probe| folder.set_probe(probe.clone()))?;
        let due = turns(self.plan.schedule(), &shared(invocations));
        Ok(Box::new(ProbeRecorder { folder, cells, due }))
    }

    fn how_to_go_on(&self, _: &[String], out: &Path) -> String {
        format!("The points so far are in {}. A probe cannot be resumed", out.display())
    }
}

impl IotlbOptions {
    /// The probe of one drive of this `origin`, which `executor` has.
    pub fn probe(&self, executor: &dyn Executor, origin: Origin) -> Result<IotlbProbe> {
        ensure!(self.set.iter().all(|option| option.0.len() == 1), "--set takes one value here");
        let [block_size] = executor.block_sizes()[..] else { bail!("probe one drive at a time") };
        let mut plan = self.plan(block_size.unwrap_or(SMALLEST_BLOCK), origin)?;
        let probes = self.fit_into_memory(&mut plan, origin)?;
        Ok(IotlbProbe { plan, probes })
    }

    fn plan(&self, block_size: u64, origin: Origin) -> Result<Plan> {
        let rw = if self.write { "write" } else { "read" };
        let job = format!("[iotlb]\nrw={rw}\nbs={block_size}\niodepth=1\n");
        let source = JobFile::parse(Path::new("iotlb"), &job, &|_| None)?;
        let simulated = origin == Origin::Simulated;
        let modes = if simulated { vec![Mode::Sim] } else { vec![Mode::Phys, Mode::Vfio] };
        let axes = Axes {
            modes: self.modes.clone(),
            page_sizes: self.page_sizes.clone(),
            pages: (0..=self.max_pages.ilog2()).map(|exponent| 1 << exponent).collect(),
            set: self.set.clone(),
            repeat: Some(self.repeat),
            ..Axes::default()
        };
        let axes = axes.over(Axes { modes, ..Axes::default() });
        let mut plan = Plan::new(
            Suite::of("iotlb".into(), source),
            axes,
            RunLength::default(),
            &Consent::default(),
        )?;
        // A miss costs less than the width of one of fio's percentile buckets.
        plan.detail = Detail::LatencyHistogram;
        let ios = if origin == Origin::Hardware { IOS_ON_HARDWARE } else { IOS_OTHERWISE };
        for cell in &mut plan.cells {
            let ios = ios.max(FEWEST_ROUNDS * pages(cell));
            cell.options.insert("number_ios".into(), ios.to_string());
        }
        Ok(plan)
    }

    /// Drops the cells whose pages take too much memory. Returns every probe, without points.
    fn fit_into_memory(&self, plan: &mut Plan, origin: Origin) -> Result<Vec<Probe>> {
        let budget = match self.max_span {
            Some(bytes) => bytes,
            None if origin == Origin::Emulated => GUEST_SPAN,
            None => nix::sys::sysinfo::sysinfo()?.ram_total() / 2,
        };
        let probe = |cell: &Settings| {
            let least = FEWEST_PAGES * page_size(cell);
            let problem = (least > budget).then(|| {
                let reason = format!("the fewest pages that show a step take {}", Size(least));
                skipped(reason, "raise --max-span")
            });
            Probe { mode: cell.mode, page_size: page_size(cell), points: Vec::new(), problem }
        };
        let probes = plan.cells.iter().filter(|cell| pages(cell) == 1).map(probe).collect();
        plan.cells.retain(|cell| pages(cell).max(FEWEST_PAGES) * page_size(cell) <= budget);
        ensure!(!plan.cells.is_empty(), "{FEWEST_PAGES} pages do not fit. Raise --max-span");
        Ok(probes)
    }
}

fn page_size(cell: &Settings) -> u64 {
    cell.page_size.expect("the engine's cells have a page size")
}

fn pages(cell: &Settings) -> u64 {
    cell.span.expect("the probe's cells have a span") / page_size(cell)
}

struct ProbeRecorder<'a> {
    folder: Folder,
    cells: &'a [Settings],
    due: Vec<Turn>,
}

impl ProbeRecorder<'_> {
    fn update(&mut self, cell: usize, change: impl FnOnce(&mut Probe)) -> Result<()> {
        let key = (self.cells[cell].mode, page_size(&self.cells[cell]));
        let mut probes = self.folder.run().probes.iter();
        let probe = probes.find(|probe| (probe.mode, probe.page_size) == key);
        let mut probe = probe.expect("every cell has its probe").clone();
        change(&mut probe);
        self.folder.set_probe(probe)
    }
}

impl Recorder for ProbeRecorder<'_> {
    fn next_turns(&mut self) -> Result<Vec<Turn>> {
        Ok(std::mem::take(&mut self.due))
    }

    fn folder(&mut self) -> &mut Folder {
        &mut self.folder
    }

    fn keep(&mut self, cell: usize, repeat: Repeat, counts: Option<TraceCounts>) -> Result<()> {
        let median = repeat.fio.medians_ns().pop().flatten().context("fio timed no I/O")?;
        let misses = counts.map(|counts| counts.iotlb_misses as f64 / repeat.fio.ios() as f64);
        let pages = pages(&self.cells[cell]);
        self.update(cell, |probe| {
            let index = probe.points.partition_point(|point| point.pages < pages);
            if probe.points.get(index).is_none_or(|point| point.pages != pages) {
                let point = ProbePoint { pages, latency_ns: Vec::new(), misses_per_io: misses };
                probe.points.insert(index, point);
            }
            probe.points[index].latency_ns.push(median);
        })
    }

    /// A probe that runs out of hugepages still has the points below.
    fn give_up(&mut self, cell: usize, problem: Problem) -> Result<()> {
        let is_needed = pages(&self.cells[cell]) <= FEWEST_PAGES;
        self.update(cell, |probe| {
            if is_needed || matches!(problem, Problem::Failed { .. }) {
                probe.problem.get_or_insert(problem);
            }
        })
    }

    fn outcomes(&self) -> Vec<Option<&Problem>> {
        self.folder.run().probes.iter().map(|probe| probe.problem.as_ref()).collect()
    }
}
