//! Chooses what a study runs next. It keeps nothing itself, so it can go on from any folder.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use nvfio_report::{
    Contrast, DEFAULT_PRECISION, Effect, FIRST_LOOK, Metric, Mode, Outcome, Question, Settings,
    StudyRecord, USUAL_SPAN, next_look,
};

use super::cells::{Cells, Choice, Limits, Rounds};
use super::contrasts::{Available, Contrasts};
use super::load::LoadSearch;

/// How much more attention a round counts for if it boots a guest.
const BOOT_WEIGHT: usize = 10;
const KERNEL_MODES: [Mode; 4] = [Mode::IoUring, Mode::IoUringPoll, Mode::IoUringCmd, Mode::Libaio];
/// A run has at least this many I/Os at depth 1, or else lasts this many milliseconds.
const LEAST_IOS: f64 = 1000.0;
const LONGEST_RUN_MS: u64 = 2000;

pub(super) struct Planner {
    /// The first cells, which show what can run here: the engine's modes, by rising page size.
    pub(super) trials: usize,
    /// Of each cell from which the best load or kernel engine is chosen.
    pub(super) search_rounds: usize,
    pub(super) precision: Option<f64>,
    pub(super) limits: Limits,
    pub(super) asks_guests: bool,
}

/// What the folder shows, beside its cells.
#[derive(Clone, Copy)]
pub(super) struct Known {
    pub(super) has_iommu: bool,
    /// The probe has ruled out a miss that costs anything on the smallest pages.
    pub(super) misses_are_free: bool,
    pub(super) main_metric: Metric,
}

impl Planner {
    /// `None` once every question is answered as well as it can be.
    pub(super) fn next(
        &self,
        study: &mut StudyRecord,
        cells: &mut Cells,
        known: Known,
    ) -> Option<Rounds> {
        self.choose(study, cells, known).break_value()
    }

    fn choose(&self, study: &mut StudyRecord, cells: &mut Cells, known: Known) -> Choice {
        let trials: Vec<_> = (0..self.trials).collect();
        let _ = cells.medians(&trials, 1)?;
        let ran = trials.into_iter().filter(|&cell| cells.is_usable(cell));
        let ran = ran.map(|cell| cells.settings(cell).clone()).collect();
        let Some(available) = Available::new(ran) else { return Continue(()) };
        let usual = cells.index(available.usual.clone());
        let iops = cells.0[usual].rates.median().unwrap_or(f64::INFINITY);
        study.runtime_ms.get_or_insert(self.runtime_ms(iops));

        let search = LoadSearch { limits: self.limits, rounds: self.search_rounds };
        if !self.limits.is_paced && study.contrasts.is_empty() {
            if study.saturation.is_none() {
                study.saturation = search.saturation(&available.usual, cells)?;
            }
            let Some(saturation) = study.saturation else { return Continue(()) };
            if study.peak.is_none() {
                study.peak = Some(search.peak(saturation, cells)?);
            }
        }
        if study.contrasts.is_empty() {
            let full = cells.settings(study.saturation.map_or(usual, |it| it.cell)).clone();
            let kernel = self.fastest_kernel_engine(&full, known, cells)?;
            let span = self.span(iops, full.iodepth.unwrap_or(1), known);
            let loads = search.loads(study, &full, cells);
            let mut contrasts = Contrasts { cells, all: Vec::new() };
            contrasts.add_translation(&available, &loads, span, self.limits);
            kernel.iter().for_each(|kernel| contrasts.add_kernel(&available.usual, kernel, &loads));
            contrasts.add_protection(&available, &full, self.asks_guests);
            contrasts.add_copying(
                &available,
                &full,
                Some(self.limits).filter(|_| !study.has_own_job),
            );
            study.contrasts = contrasts.all;
        }
        self.refine(study, cells, known.main_metric)
    }

    /// It stays just under a multiple of the 100 ms at which fio starts jobs.
    fn runtime_ms(&self, iops: f64) -> u64 {
        let least_ios = if self.limits.is_paced { LEAST_IOS / 5.0 } else { LEAST_IOS };
        let usual = self.limits.runtime.as_millis().try_into().unwrap_or(LONGEST_RUN_MS);
        let is_enough = |time: &u64| *time as f64 * iops / 1e3 >= least_ios;
        (usual..LONGEST_RUN_MS).step_by(100).find(is_enough).unwrap_or(LONGEST_RUN_MS)
    }

    fn fastest_kernel_engine(
        &self,
        full: &Settings,
        known: Known,
        cells: &mut Cells,
    ) -> Choice<Option<Settings>> {
        // Under SEV-SNP there is no identity domain, and a lazy one is the kernel's best case.
        for domain in ["identity", "lazy"].map(|name| known.has_iommu.then(|| name.to_owned())) {
            let cell = |mode| Settings {
                mode,
                page_size: None,
                policy: None,
                domain: domain.clone(),
                ..full.clone()
            };
            let modes = KERNEL_MODES.into_iter().filter(|_| full.mode != Mode::Sim);
            let tried: Vec<_> = modes.map(|mode| cells.index(cell(mode))).collect();
            let ran = cells.medians(&tried, self.search_rounds)?.into_iter().map(|(cell, _)| cell);
            let loss = |cell: usize| Some(cells.0[cell].main.median()? * known.main_metric.sign());
            let losses = ran.filter_map(|cell| Some((cell, loss(cell)?)));
            if let Some((best, _)) = losses.min_by(|a, b| a.1.total_cmp(&b.1)) {
                return Continue(Some(cells.settings(best).clone()));
            }
        }
        Continue(None)
    }

    /// That on which page sizes are compared. `None` leaves the job its own.
    fn span(&self, iops: f64, depth: u32, known: Known) -> Option<u64> {
        let Limits { ramp, stride, largest_span, threads, has_own_span, .. } = self.limits;
        // A page's first use misses in an IOTLB of any size, so the ramp must get through them all.
        let lap = iops / f64::from(threads) * ramp.as_secs_f64() * stride as f64;
        let mut spans = (0..=USUAL_SPAN.ilog2()).rev().map(|exponent| 1u64 << exponent);
        let span = spans.find(|&span| !known.misses_are_free || span as f64 <= lap).unwrap_or(1);
        let least =
            (u64::from(depth.max(self.limits.own_depth.unwrap_or(1))) * stride).next_power_of_two();
        (!has_own_span).then(|| span.max(4 * least).min(largest_span))
    }

    /// Takes the open contrasts that have had the least attention to their next look.
    fn refine(&self, study: &StudyRecord, cells: &Cells, metric: Metric) -> Choice {
        let usable = study.contrasts.iter().filter(|contrast| cells.are_usable(contrast.pair));
        let open = usable.filter_map(|&Contrast { question, pair }| {
            let effect = cells.effect(pair, study.criteria(question, metric, self.precision));
            let rounds = effect.map_or(0, |effect| effect.rounds);
            let weight = match effect {
                Some(effect) if rounds >= FIRST_LOOK => self.weight(question, &effect)?,
                _ => 0,
            };
            let attention = match question {
                Question::Assign => BOOT_WEIGHT * (1 + rounds * weight),
                _ => rounds * weight,
            };
            Some((attention, rounds, pair))
        });
        let mut open: Vec<_> = open.collect();
        let least = open.iter().map(|(attention, ..)| *attention).min().unwrap_or(0);
        open.retain(|(attention, ..)| 2 * attention <= 3 * least);
        let Some(rounds) = open.iter().map(|(_, rounds, _)| *rounds).min() else {
            return Continue(());
        };
        let due: BTreeSet<_> = open.iter().flat_map(|(.., pair)| [pair.cell, pair.base]).collect();
        let target = if rounds < FIRST_LOOK { FIRST_LOOK } else { next_look(rounds) };
        Break(Rounds { cells: due.into_iter().collect(), count: target - rounds })
    }

    /// How much attention a round counts for. `None` if the contrast needs no more.
    fn weight(&self, question: Question, effect: &Effect) -> Option<usize> {
        match effect.outcome() {
            Outcome::Alike => None,
            Outcome::Unknown => {
                let is_main = question <= Question::Iommu || question == Question::Api;
                effect.rounds_needed().map(|_| if is_main { 1 } else { 2 })
            }
            // A large difference need not be known as closely as a small one.
            Outcome::Differs => {
                let least = effect.criteria.margin.min(2.0 * DEFAULT_PRECISION);
                let precision =
                    self.precision.unwrap_or(least.max(effect.ratio.value.ln().abs() / 4.0));
                (!effect.is_within(precision)).then_some(3)
            }
        }
    }
}
