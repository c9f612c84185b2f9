//! `nvfio iotlb`: the probe alone, at every power of two.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, value_parser};
use nvfio_driver::units::Size;
use nvfio_report::{Folder, Mode, Origin, Probe, Problem, RunRecord, Settings};

use crate::experiment::{Experiment, KnownDrives, Recorder, shared};
use crate::fio::invocation::Invocation;
use crate::fio::placement::TargetDrive;
use crate::job::{Consent, JobFile};
use crate::plan::axes::{Axes, Override, parse_page_size, parse_positive_size, parse_time};
use crate::plan::grid::{label, skipped};
use crate::plan::suite::Suite;
use crate::plan::{Plan, RunLength};
use crate::probe::{FEWEST_PAGES, MOST_PAGES, ProbeGoal, ProbeTurn, largest_span};

const SMALLEST_BLOCK: u64 = 512;
/// For each mode and page size. It lies within the write cache of any drive.
const WRITE_LIMIT: u64 = 1 << 30;

#[derive(Args)]
pub struct IotlbOptions {
    /// phys uses no IOTLB, and so must show no step [default: vfio]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(["phys", "vfio", "iommufd"])
        .try_map(|mode| Mode::from_str(&mode, false)))]
    modes: Vec<Mode>,

    /// Page sizes to probe [default: 4k,2m,1g]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_page_size)]
    page_sizes: Vec<u64>,

    /// The number of pages doubles from 1 up to this
    #[arg(long, value_name = "N", default_value_t = MOST_PAGES)]
    #[arg(value_parser = value_parser!(u64).range(FEWEST_PAGES..=65536))]
    max_pages: u64,

    /// The most addresses that those pages may span. They take the memory of one page [default:
    /// 256g; with --vm, 4g]
    #[arg(long, value_name = "SIZE", value_parser = parse_positive_size)]
    max_span: Option<u64>,

    /// The fewest blocks of 512 pairs that each number of pages gets
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(3..=1000))]
    repeat: u16,

    /// The most time for each mode and page size. The probe ends sooner once it knows the answer
    /// [default: 1m; with --vm, 15s]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    time: Option<Duration>,

    /// Write instead of reading, at most 1 GiB for each mode and page size. A drive's write cache
    /// answers faster and more evenly
    #[arg(long)]
    write: bool,

    /// An option of the engine, such as sim_profile=epyc. Repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<Override>,
}

/// The experiment of `nvfio iotlb`. Its plan has a cell for each probe, but none runs in fio.
pub struct IotlbProbe {
    plan: Plan,
    /// For pages of any size.
    goal: ProbeGoal,
    span: u64,
    /// The cells whose pages are too large for that span.
    left_out: Vec<Settings>,
}

impl IotlbOptions {
    /// The probe of one drive, which is of this `origin`.
    pub fn probe(&self, drives: &dyn KnownDrives, origin: Origin) -> Result<IotlbProbe> {
        ensure!(self.set.iter().all(|it| it.values.len() == 1), "--set takes one value here");
        let [block_size] = drives.block_sizes()[..] else { bail!("probe one drive at a time") };
        let mut plan = self.plan(block_size.unwrap_or(SMALLEST_BLOCK), origin)?;
        let (span, left_out) = (self.max_span.unwrap_or(largest_span(origin)), Vec::new());
        let usual_time = Duration::from_secs(if origin == Origin::Emulated { 15 } else { 60 });
        let goal = ProbeGoal {
            most_pages: self.max_pages,
            least_blocks: self.repeat.into(),
            time: self.time.unwrap_or(usual_time),
            write_limit: self.write.then_some(WRITE_LIMIT),
        };
        let cells = std::mem::take(&mut plan.cells);
        let mut probe = IotlbProbe { plan, goal, span, left_out };
        (probe.plan.cells, probe.left_out) =
            cells.into_iter().partition(|cell| probe.goal_for(cell).most_pages >= FEWEST_PAGES);
        ensure!(!probe.plan.cells.is_empty(), "{FEWEST_PAGES} pages do not fit. Raise --max-span");
        Ok(probe)
    }

    fn plan(&self, block_size: u64, origin: Origin) -> Result<Plan> {
        let rw = if self.write { "write" } else { "read" };
        let job = format!("[iotlb]\nrw={rw}\nbs={block_size}\niodepth=1\n");
        let source = JobFile::parse(Path::new("iotlb"), &job, &|_| None)?;
        let modes = vec![if origin == Origin::Simulated { Mode::Sim } else { Mode::Vfio }];
        let axes = Axes {
            modes: self.modes.clone(),
            page_sizes: self.page_sizes.clone(),
            set: self.set.clone(),
            repeat: Some(self.repeat),
            ..Axes::default()
        };
        let (suite, axes) =
            (Suite::of("iotlb".into(), source), axes.over(Axes { modes, ..Axes::default() }));
        Plan::new(suite, axes, RunLength::default(), &Consent::default())
    }
}

fn probe_of(cell: &Settings) -> Probe {
    Probe::new(cell.mode, cell.page_size.expect("the engine's cells have a page size"))
}

impl IotlbProbe {
    fn goal_for(&self, cell: &Settings) -> ProbeGoal {
        self.goal.within(self.span, probe_of(cell).page_size)
    }
}

impl Experiment for IotlbProbe {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn is_traced(&self) -> bool {
        true
    }

    fn own_description(&self) -> Option<String> {
        let verb = if self.plan.writes() { "writes to" } else { "reads from" };
        let line = |cell: &Settings| {
            let (pages, seconds) = (self.goal_for(cell).most_pages, self.goal.time.as_secs());
            format!(
                "# {}: nvfio itself {verb} the drive, through 1 to {pages} pages, for at most {seconds} s.",
                label(cell)
            )
        };
        Some(Vec::from_iter(self.plan.cells.iter().map(line)).join("\n"))
    }

    fn open(
        &self,
        out: &Path,
        run: RunRecord,
        invocations: &[Invocation],
        _: &[TargetDrive],
    ) -> Result<Box<dyn Recorder + '_>> {
        let mut folder = Folder::create(out, run)?;
        for cell in &self.left_out {
            let (probe, least) = (probe_of(cell), FEWEST_PAGES * probe_of(cell).page_size);
            let reason = format!("the fewest pages that show a step span {}", Size(least));
            folder
                .set_probe(Probe { problem: Some(skipped(reason, "raise --max-span")), ..probe })?;
        }
        Ok(Box::new(ProbeRecorder {
            experiment: self,
            folder,
            due: shared(invocations).into_iter(),
        }))
    }
}

struct ProbeRecorder<'a> {
    experiment: &'a IotlbProbe,
    folder: Folder,
    due: std::vec::IntoIter<Rc<Invocation>>,
}

impl Recorder for ProbeRecorder<'_> {
    fn next_probe(&mut self) -> Option<ProbeTurn> {
        let invocation = self.due.next()?;
        let (probe, goal) =
            (probe_of(&invocation.cell), self.experiment.goal_for(&invocation.cell));
        Some(ProbeTurn { invocation, probe, goal })
    }

    fn folder(&mut self) -> &mut Folder {
        &mut self.folder
    }

    fn outcomes(&self) -> Vec<Option<Problem>> {
        self.folder.run().probes.iter().map(|probe| probe.problem.clone()).collect()
    }
}
