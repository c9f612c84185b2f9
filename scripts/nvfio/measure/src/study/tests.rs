//! The planner on made-up machines, whose truth is known.

use std::collections::BTreeMap;
use std::time::Duration;

use nvfio_report::{Mode, PageSizeAnswer, PageSizeStep, Question, Settings, Study};

use super::cells::{Cells, Limits};
use super::planner::Planner;
use crate::plan::order::shuffled;

const SMALL: u64 = 4 << 10;
const HUGE: u64 = 2 << 20;
const RUNTIME: f64 = 0.38;

#[derive(Clone, Copy)]
struct Machine {
    /// `None` where a miss costs nothing.
    iotlb_entries: Option<u64>,
    noise: f64,
    seconds: f64,
}

impl Machine {
    /// The drive is full at depth 32. Below that, a miss on every I/O costs a tenth.
    fn iops(&self, cell: &Settings) -> f64 {
        let (depth, span) = (cell.iodepth.unwrap(), cell.span.unwrap_or(0));
        let unhindered = 12e3 * f64::from(depth.min(32));
        let Some(page_size) = cell.page_size else { return unhindered * kernel_share(cell) };
        let stride = cell.options.get("dma_stride").map_or(SMALL, |it| it.parse().unwrap());
        let first_lap = (span / stride) as f64 / (unhindered * RUNTIME);
        let missing = match self.iotlb_entries.filter(|_| depth < 32 && cell.mode != Mode::Phys) {
            Some(entries) if span / page_size > entries => 1.0,
            Some(_) if !cell.options.contains_key("ramp_time") => first_lap.min(1.0),
            _ => 0.0,
        };
        let protection = if cell.policy.as_deref() == Some("static") { 1.0 } else { 0.5 };
        unhindered * protection * (1.0 - 0.1 * missing * stride as f64 / page_size as f64)
    }

    fn study(&self, seed: u64) -> (Study, Cells, f64) {
        let (mut study, mut cells) = (Study::default(), Cells(Vec::new()));
        let engine =
            [Mode::Vfio, Mode::Iommufd].map(|mode| [SMALL, HUGE, 1 << 30].map(|it| (mode, it)));
        for (mode, page_size) in engine.into_iter().flatten().chain([(Mode::Phys, HUGE)]) {
            cells.index(trial(mode, page_size));
        }
        let runtime = Duration::from_secs_f64(RUNTIME);
        let limits = Limits { runtime, stride: SMALL, largest_span: 1 << 30, threads: 1 };
        let planner =
            Planner { trials: 7, search_rounds: 5, precision: None, limits, asks_guests: false };
        let (mut random, mut round, mut seconds) = (fastrand::Rng::with_seed(seed), 0, 0.0);
        fastrand::seed(seed);
        while let Some(rounds) = planner.next(&mut study, &mut cells) {
            let due = rounds.cells.iter().map(|&cell| (cell, cells.settings(cell)));
            for (cell, round) in shuffled(due, round..round + rounds.count) {
                if seconds > self.seconds {
                    return (study, cells, seconds);
                }
                let wild = if random.u32(..50) == 0 { 0.5 } else { 1.0 };
                let noise =
                    1.0 + self.noise * (random.f64() + random.f64() + random.f64() - 1.5) * 2.0;
                let cell = &mut cells.0[cell];
                let drift = 1.0 - seconds / 6000.0;
                cell.rates.by_round.insert(round, self.iops(&cell.settings) * noise * wild * drift);
                (cell.runs, seconds) = (cell.runs + 1, seconds + 0.7);
            }
            round += rounds.count;
        }
        (study, cells, seconds)
    }

    fn answers(&self) -> Vec<Option<PageSizeAnswer>> {
        let answer = |(study, cells, _): (Study, Cells, f64)| {
            let steps = study.contrasts.iter().filter(|it| it.question == Question::PageSize);
            let steps = steps.map(|step| PageSizeStep {
                smaller: cells.settings(step.pair.cell).page_size.unwrap(),
                larger: cells.settings(step.pair.base).page_size.unwrap(),
                effect: cells.effect(step.pair, study.criteria(None)),
            });
            PageSizeAnswer::of(steps.collect())
        };
        (0..40).map(|seed| answer(self.study(seed))).collect()
    }
}

fn kernel_share(cell: &Settings) -> f64 {
    if cell.mode == Mode::IoUringPoll { 0.7 } else { 0.5 }
}

fn trial(mode: Mode, page_size: u64) -> Settings {
    Settings {
        workload: "study".into(),
        mode,
        page_size: Some(page_size),
        policy: Some("static".into()),
        assign: Default::default(),
        sidecore: false,
        domain: None,
        iodepth: Some(1),
        numjobs: None,
        bs: None,
        span: None,
        options: BTreeMap::new(),
    }
}

const QUIET: Machine = Machine { iotlb_entries: None, noise: 0.005, seconds: 600.0 };

#[test]
fn the_page_size_is_found_for_any_iotlb_and_is_never_wrong_under_load() {
    for iotlb_entries in [None, Some(4), Some(64), Some(4096), Some(1 << 20)] {
        let truth = iotlb_entries.map_or(PageSizeAnswer::Any, |_| PageSizeAnswer::Size(HUGE));
        for (noise, least_found) in [(0.01, 38), (0.1, 0)] {
            let answers = Machine { iotlb_entries, noise, ..QUIET }.answers();
            let found: Vec<_> = answers.into_iter().flatten().collect();
            println!("{iotlb_entries:?} entries, noise {noise}: {} of 40", found.len());
            assert!(found.len() >= least_found && found.iter().all(|it| *it == truth), "{found:?}");
        }
    }
}

#[test]
fn it_finds_the_full_depth_the_fastest_kernel_engine_and_each_iotlbs_reach() {
    for entries in [16, 64, 2048, 32768] {
        let (study, cells, _) = Machine { iotlb_entries: Some(entries), ..QUIET }.study(1);
        assert_eq!(study.saturation.map(|it| (it.depth, it.deepest)), Some((32, 256)));
        let kernel = study.contrasts.iter().filter(|it| it.question == Question::Kernel);
        let kernel = kernel.map(|it| cells.settings(it.pair.base)).map(|it| (it.mode, it.iodepth));
        assert!(kernel.eq([8, 32].map(|depth| (Mode::IoUringPoll, Some(depth)))));

        let spans = study
            .reaches
            .iter()
            .map(|reach| [reach.fits, reach.outgrows].map(|pair| cells.settings(pair?.cell).span));
        let around = |page: u64| match entries * page {
            fits if fits < 1 << 30 => [Some(fits), Some(2 * fits)],
            _ => [Some(1 << 30), None],
        };
        assert_eq!(spans.collect::<Vec<_>>(), [around(SMALL), around(HUGE), [None, None]]);
    }
}

#[test]
fn it_ends_when_nothing_is_open_and_spends_its_time_on_what_is() {
    let (study, _, seconds) = QUIET.study(2);
    assert!(seconds < 300.0 && study.reaches.is_empty(), "{seconds}");

    let (study, cells, seconds) = Machine { noise: 0.05, ..QUIET }.study(2);
    let runs = |question| {
        let contrast = study.contrasts.iter().find(|it| it.question == question).unwrap();
        cells.0[contrast.pair.cell].runs
    };
    assert!(seconds > 600.0 && runs(Question::Api) >= 2 * runs(Question::Policy));
}
