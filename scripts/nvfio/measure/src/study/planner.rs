//! Chooses what a study runs next. It keeps nothing itself, so it can go on from any folder.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use nvfio_driver::PageSize;
use nvfio_report::{
    Assign, Contrast, DEFAULT_PRECISION, Effect, FIRST_LOOK, Mode, Outcome, Question, Saturation,
    Settings, Study, next_look,
};

use super::cells::{Cells, Choice, Limits, Rounds, power_above};
use super::reach;
use crate::plan::axes::STATIC;

const DEPTHS: [u32; 5] = [1, 4, 16, 64, 256];
/// A depth is full if it reaches this share of the highest rate.
const FULL: f64 = 0.9;
/// Far beyond the IOTLBs that are known, even if a slow drive does not get through it in a run.
const LEAST_SPAN: u64 = 32 << 20;
const POLICIES: [&str; 4] = ["strict", "deferred", "optimistic", "tracked"];
const GUESTS: [(Assign, Mode, &str); 4] = [
    (Assign::Pinned, Mode::Phys, STATIC),
    (Assign::Viommu, Mode::Vfio, "strict"),
    (Assign::Viommu, Mode::Vfio, "optimistic"),
    (Assign::Lent, Mode::Phys, "tracked"),
];
/// How much more attention a round counts for if it boots a guest.
const BOOT_WEIGHT: usize = 10;
const KERNEL_MODES: [Mode; 3] = [Mode::IoUring, Mode::IoUringPoll, Mode::IoUringCmd];
/// The search for the IOTLB's size waits for contrasts that have had less attention than this.
const ATTENTION_BEFORE_SEARCH: usize = 14;

pub(super) struct Planner {
    /// The first cells, which show what can run here: the engine's modes, by rising page size.
    pub(super) trials: usize,
    /// Of each cell from which the best depth or kernel engine is chosen.
    pub(super) search_rounds: usize,
    pub(super) precision: Option<f64>,
    pub(super) limits: Limits,
    pub(super) asks_guests: bool,
}

/// The trials that ran.
struct Available {
    all: Vec<Settings>,
    /// Those of the mode that stands for the engine.
    sizes: Vec<Settings>,
    /// That mode on its smallest hugepages, if it has any.
    usual: Settings,
}

impl Available {
    fn new(all: Vec<Settings>) -> Option<Self> {
        let has = |mode: &Mode| all.iter().any(|cell| cell.mode == *mode);
        let mode = [Mode::Sim, Mode::Vfio, Mode::Iommufd, Mode::Phys].into_iter().find(has)?;
        let sizes: Vec<_> = all.iter().filter(|cell| cell.mode == mode).cloned().collect();
        Some(Self { usual: sizes.get(1).unwrap_or(&sizes[0]).clone(), all, sizes })
    }

    /// On the usual pages if it has them.
    fn in_mode(&self, mode: Mode) -> Option<&Settings> {
        let cells = self.all.iter().filter(|cell| cell.mode == mode);
        cells.min_by_key(|cell| cell.page_size != self.usual.page_size)
    }
}

fn at(cell: &Settings, depth: u32, span: Option<u64>) -> Settings {
    Settings { iodepth: Some(depth), span, ..cell.clone() }
}

impl Planner {
    /// `None` once every question is answered as well as it can be.
    pub(super) fn next(&self, study: &mut Study, cells: &mut Cells) -> Option<Rounds> {
        self.choose(study, cells).break_value()
    }

    fn choose(&self, study: &mut Study, cells: &mut Cells) -> Choice {
        let trials: Vec<_> = (0..self.trials).collect();
        let _ = cells.medians(&trials, 1)?;
        let ran = trials.into_iter().filter(|&cell| cells.is_usable(cell));
        let ran = ran.map(|cell| cells.settings(cell).clone()).collect();
        let Some(available) = Available::new(ran) else { return Continue(()) };
        if study.saturation.is_none() {
            study.saturation = self.saturation(&available.usual, cells)?;
        }
        if let Some(saturation) = study.saturation.filter(|_| study.contrasts.is_empty()) {
            let kernel = self.fastest_kernel_engine(&available.usual, saturation.depth, cells)?;
            study.contrasts = self.contrasts(&available, saturation, kernel, cells);
        }
        self.refine(study, cells, ATTENTION_BEFORE_SEARCH)?;
        reach::search(study, cells, self.limits, study.criteria(self.precision))?;
        self.refine(study, cells, usize::MAX)
    }

    /// Tries depths four times apart, and then the one between the two that it lies between.
    fn saturation(&self, engine: &Settings, cells: &mut Cells) -> Choice<Option<Saturation>> {
        let Limits { stride, largest_span, .. } = self.limits;
        let fits = |depth: &u32| *depth == 1 || 4 * u64::from(*depth) * stride <= largest_span;
        let mut depths: Vec<_> = DEPTHS.into_iter().filter(fits).collect();
        let mut among = |depths: &[u32]| {
            let tried: Vec<_> =
                depths.iter().map(|&it| cells.index(at(engine, it, None))).collect();
            let medians = cells.medians(&tried, self.search_rounds)?;
            let highest = medians.iter().map(|(_, iops)| *iops).fold(0.0, f64::max);
            let depth = |cell: usize| cells.settings(cell).iodepth.unwrap_or(1);
            let deepest = medians.iter().map(|(cell, _)| depth(*cell)).max().unwrap_or(1);
            let full = medians.into_iter().filter(|(_, iops)| *iops >= FULL * highest);
            let full = full.map(|(cell, _)| Saturation { depth: depth(cell), cell, deepest });
            Continue(full.min_by_key(|saturation| saturation.depth))
        };
        depths.extend(among(&depths)?.map(|coarse| coarse.depth.div_ceil(2)).filter(|&it| it > 1));
        among(&depths)
    }

    fn fastest_kernel_engine(
        &self,
        engine: &Settings,
        depth: u32,
        cells: &mut Cells,
    ) -> Choice<Option<Settings>> {
        let cell = |mode| {
            let domain = Some("identity".into());
            Settings { mode, page_size: None, policy: None, domain, ..at(engine, depth, None) }
        };
        let modes = KERNEL_MODES.into_iter().filter(|_| engine.mode != Mode::Sim);
        let tried: Vec<_> = modes.map(|mode| cells.index(cell(mode))).collect();
        let medians = cells.medians(&tried, self.search_rounds)?;
        let fastest = medians.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        Continue(fastest.map(|(cell, _)| cells.settings(cell).clone()))
    }

    /// A span that a run does not get through, so that no I/O finds its buffer in any IOTLB.
    fn unrepeated_span(&self, saturation: Saturation, cells: &Cells) -> u64 {
        let Limits { runtime, stride, largest_span, threads } = self.limits;
        let iops = cells.0[saturation.cell].rates.median().unwrap_or(0.0) / f64::from(threads);
        let buffers = (iops * runtime.as_secs_f64()).max(saturation.depth.into());
        power_above(buffers * stride as f64).max(LEAST_SPAN).min(largest_span)
    }

    fn contrasts(
        &self,
        available: &Available,
        saturation: Saturation,
        kernel: Option<Settings>,
        cells: &mut Cells,
    ) -> Vec<Contrast> {
        let Available { sizes, usual, .. } = available;
        let (full, span) = (saturation.depth, Some(self.unrepeated_span(saturation, cells)));
        let mut contrasts = Vec::new();
        let mut add = |question: Question, subject: &Settings, base: &Settings, depth, span| {
            debug_assert!(question.compares(subject, base), "{question:?}: {subject:?}, {base:?}");
            let pair = cells.pair(at(subject, depth, span), at(base, depth, span));
            contrasts.push(Contrast { question, pair });
        };
        let [phys, vfio, iommufd] =
            [Mode::Phys, Mode::Vfio, Mode::Iommufd].map(|mode| available.in_mode(mode));
        for depth in BTreeSet::from([full.div_ceil(4), full]) {
            if let Some((translated, phys)) = vfio.or(iommufd).zip(phys) {
                add(Question::Iommu, translated, phys, depth, span);
            }
            if let Some((iommufd, vfio)) = iommufd.zip(vfio) {
                add(Question::Api, iommufd, vfio, depth, span);
            }
            for step in sizes.windows(2) {
                add(Question::PageSize, &step[0], &step[1], depth, span);
            }
            kernel.iter().for_each(|kernel| add(Question::Kernel, usual, kernel, depth, None));
        }
        for policy in POLICIES.into_iter().filter(|_| usual.mode != Mode::Phys) {
            let subject = Settings { policy: Some(policy.into()), ..sizes[0].clone() };
            add(Question::Policy, &subject, &sizes[0], full, None);
        }
        for (kernel, domain) in kernel.iter().flat_map(|it| [(it, "strict"), (it, "lazy")]) {
            let subject = Settings { domain: Some(domain.into()), ..kernel.clone() };
            add(Question::Domain, &subject, kernel, full, None);
        }
        for (assign, mode, policy) in GUESTS.into_iter().filter(|_| self.asks_guests) {
            let size = if policy == STATIC { PageSize::HUGE } else { PageSize::base() };
            let (page_size, policy) = (Some(size.bytes() as u64), Some(policy.into()));
            let subject = Settings { assign, mode, page_size, policy, ..usual.clone() };
            add(Question::Assign, &subject, phys.unwrap_or(usual), full, None);
        }
        contrasts
    }

    /// Takes the open contrasts that have had the least attention to their next look, unless that
    /// attention has reached `enough`.
    fn refine(&self, study: &Study, cells: &Cells, enough: usize) -> Choice {
        let criteria = study.criteria(self.precision);
        let usable = study.contrasts.iter().filter(|contrast| cells.are_usable(contrast.pair));
        let open = usable.filter_map(|contrast| {
            let effect = cells.effect(contrast.pair, criteria);
            let rounds = effect.map_or(0, |effect| effect.rounds);
            let weight = match effect {
                Some(effect) if rounds >= FIRST_LOOK => self.weight(contrast.question, &effect)?,
                _ => 0,
            };
            let attention = match contrast.question {
                Question::Assign => ATTENTION_BEFORE_SEARCH + BOOT_WEIGHT * rounds * weight,
                _ => rounds * weight,
            };
            Some((attention, rounds, contrast.pair))
        });
        let mut open: Vec<_> = open.filter(|(attention, ..)| *attention < enough).collect();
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
                let is_main =
                    matches!(question, Question::Iommu | Question::Api | Question::PageSize);
                effect.rounds_needed().map(|_| if is_main { 1 } else { 2 })
            }
            // A large difference need not be known as closely as a small one.
            Outcome::Differs => {
                let precision = self.precision.unwrap_or_else(|| {
                    (2.0 * DEFAULT_PRECISION).max(effect.ratio.value.ln().abs() / 4.0)
                });
                (!effect.is_within(precision)).then_some(3)
            }
        }
    }
}
