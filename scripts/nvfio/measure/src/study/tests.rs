//! The planner on made-up machines, whose truth is known.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nvfio_report::{Metric, Mode, Outcome, Question, Settings, StudyRecord};

use super::cells::{Cells, Limits};
use super::planner::{Known, Planner};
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
    /// The IOPS that one thread reaches without batches.
    thread_iops: f64,
}

impl Machine {
    /// The drive is full at depth 32. Below that, a miss on every I/O costs a tenth.
    fn iops(&self, cell: &Settings) -> f64 {
        let (depth, span) = (cell.iodepth.unwrap(), cell.span.unwrap_or(0));
        let (threads, batches) =
            (cell.numjobs.unwrap_or(1), if cell.options.is_empty() { 1.0 } else { 1.4 });
        let unhindered = (12e3 * f64::from((depth * threads).min(32)))
            .min(self.thread_iops * batches * f64::from(threads));
        let Some(page_size) = cell.page_size else { return unhindered * kernel_share(cell) };
        let is_translated = depth < 32 && cell.mode != Mode::Phys;
        let missing = f64::from(u8::from(
            is_translated && self.iotlb_entries.is_some_and(|it| span / page_size > it),
        ));
        let protection = match cell.policy.as_deref() {
            Some("static") => 1.0,
            Some("copy") => 0.8,
            _ => 0.5,
        };
        unhindered * protection * (1.0 - 0.1 * missing * SMALL as f64 / page_size as f64)
    }

    fn study(&self, seed: u64) -> (StudyRecord, Cells, f64) {
        let (mut study, mut cells) = (StudyRecord::default(), Cells(Vec::new()));
        let engine =
            [Mode::Vfio, Mode::Iommufd].map(|mode| [SMALL, HUGE, 1 << 30].map(|it| (mode, it)));
        for (mode, page_size) in engine.into_iter().flatten().chain([(Mode::Phys, HUGE)]) {
            cells.index(trial(mode, page_size));
        }
        let runtime = Duration::from_secs_f64(RUNTIME);
        let limits = Limits {
            runtime,
            ramp: runtime / 4,
            stride: SMALL,
            largest_span: 1 << 30,
            threads: 1,
            spare_threads: 8,
            own_depth: None,
            has_own_span: false,
            is_paced: false,
        };
        let known = Known {
            has_iommu: true,
            misses_are_free: self.iotlb_entries.is_none(),
            main_metric: Metric::Iops,
        };
        let planner =
            Planner { trials: 7, search_rounds: 5, precision: None, limits, asks_guests: false };
        let (mut round, mut seconds) = (0, 0.0);
        fastrand::seed(seed);
        while let Some(rounds) = planner.next(&mut study, &mut cells, known) {
            let due = rounds.cells.iter().map(|&cell| (cell, cells.settings(cell)));
            for (cell, round) in shuffled(due, round..round + rounds.count) {
                if seconds > self.seconds {
                    return (study, cells, seconds);
                }
                // A run's noise is its own, so that another question does not draw it anew.
                let run = (cell << 20 | cells.0[cell].runs) as u64;
                let mut random = fastrand::Rng::with_seed(seed << 40 | run);
                let wild = if random.u32(..50) == 0 { 0.5 } else { 1.0 };
                let noise =
                    1.0 + self.noise * (random.f64() + random.f64() + random.f64() - 1.5) * 2.0;
                let cell = &mut cells.0[cell];
                let drift = 1.0 - seconds / 6000.0;
                cell.rates.by_round.insert(round, self.iops(&cell.settings) * noise * wild * drift);
                cell.main = cell.rates.clone();
                (cell.runs, seconds) = (cell.runs + 1, seconds + 0.7);
            }
            round += rounds.count;
        }
        (study, cells, seconds)
    }

    /// For each of 40 studies, whether the smallest pages lose and no larger ones do, if it can tell.
    fn answers(&self) -> Vec<Option<bool>> {
        let answer = |(study, cells, _): (StudyRecord, Cells, f64)| {
            let criteria = study.criteria(Question::PageSize, Metric::Iops, None);
            let steps = study.contrasts.iter().filter(|it| it.question == Question::PageSize);
            let steps = steps.map(|it| {
                Some((cells.settings(it.pair.cell).page_size?, cells.effect(it.pair, criteria)?))
            });
            let steps: Vec<_> = steps.collect::<Option<_>>()?;
            assert!(steps.iter().all(|(size, effect)| *size == SMALL || !effect.is_loss()));
            let are_alike = steps.iter().all(|(_, effect)| effect.outcome() == Outcome::Alike);
            steps
                .iter()
                .any(|(_, effect)| effect.is_loss())
                .then_some(true)
                .or(are_alike.then_some(false))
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

const QUIET: Machine =
    Machine { iotlb_entries: None, noise: 0.005, seconds: 600.0, thread_iops: 1e6 };

#[test]
fn the_page_size_is_found_for_any_iotlb_and_is_never_wrong_under_load() {
    for iotlb_entries in [None, Some(4), Some(64), Some(4096)] {
        let truth = iotlb_entries.is_some();
        for (noise, least_found) in [(0.01, 38), (0.1, 0)] {
            let answers = Machine { iotlb_entries, noise, ..QUIET }.answers();
            let found: Vec<_> = answers.into_iter().flatten().collect();
            println!("{iotlb_entries:?} entries, noise {noise}: {} of 40", found.len());
            assert!(found.len() >= least_found && found.iter().all(|it| *it == truth), "{found:?}");
        }
    }
}

#[test]
fn it_finds_the_full_depth_and_the_fastest_kernel_engine_and_looks_at_the_depths_between() {
    let (study, cells, _) = Machine { iotlb_entries: Some(64), ..QUIET }.study(1);
    assert_eq!(study.saturation.map(|it| (it.depth, it.deepest)), Some((32, 256)));
    let on = |question| study.contrasts.iter().filter(move |it| it.question == question);
    let kernel =
        on(Question::Kernel).map(|it| cells.settings(it.pair.base)).map(|it| (it.mode, it.iodepth));
    assert!(kernel.eq([1, 32].map(|depth| (Mode::IoUringPoll, Some(depth)))));
    let small = on(Question::PageSize).map(|it| cells.settings(it.pair.cell));
    let depths = small.filter(|it| it.page_size == Some(SMALL)).filter_map(|it| it.iodepth);
    assert_eq!(BTreeSet::from_iter(depths), [1, 4, 8, 16, 32].into());
    let kernel = cells.0.iter().filter(|it| it.settings.mode.is_kernel());
    assert!(kernel.clone().any(|it| it.settings.mode == Mode::Libaio));
}

#[test]
fn it_adds_batches_and_threads_until_the_drive_is_the_limit() {
    for (thread_iops, threads, lacks_cpus) in
        [(1e6, None, false), (80e3, Some(4), false), (20e3, Some(8), true)]
    {
        let (study, cells, _) = Machine { thread_iops, ..QUIET }.study(1);
        let peak = study.peak.unwrap();
        assert_eq!((cells.settings(peak.cell).numjobs, peak.lacks_cpus), (threads, lacks_cpus));
        let compared = study.contrasts.iter().filter(|it| it.question == Question::Iommu);
        assert_eq!(compared.filter_map(|it| cells.settings(it.pair.cell).numjobs).max(), threads);
    }
}

#[test]
fn it_ends_when_nothing_is_open_and_spends_its_time_on_what_is() {
    let (study, _, seconds) = QUIET.study(2);
    assert!(seconds < 300.0 && !study.contrasts.is_empty(), "{seconds}");

    let (study, cells, seconds) = Machine { noise: 0.05, ..QUIET }.study(2);
    let runs = |question| {
        let contrast = study.contrasts.iter().find(|it| it.question == question).unwrap();
        cells.0[contrast.pair.cell].runs
    };
    assert!(seconds > 600.0 && runs(Question::Api) >= 2 * runs(Question::Policy));
}
