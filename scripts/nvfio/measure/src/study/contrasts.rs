//! What a study compares with what.

use nvfio_driver::PageSize;
use nvfio_report::{Assign, Contrast, Mode, Question, Settings};

use super::cells::{Cells, Limits};
use super::load::Loads;
use crate::plan::axes::STATIC;

const POLICIES: [&str; 5] = ["strict", "deferred", "optimistic", "tracked", "copy"];
/// Beyond the job's own, at which `copy` is compared with `strict`, and the most depth for them.
const BLOCK_SIZES: [u64; 3] = [32 << 10, 256 << 10, 2 << 20];
const DEPTH_OF_LARGE_BLOCKS: u32 = 8;
const GUESTS: [(Assign, Mode, &str); 4] = [
    (Assign::Pinned, Mode::Phys, STATIC),
    (Assign::Viommu, Mode::Vfio, "strict"),
    (Assign::Viommu, Mode::Vfio, "optimistic"),
    (Assign::Lent, Mode::Phys, "tracked"),
];

/// The trials that ran.
pub(super) struct Available {
    all: Vec<Settings>,
    /// Those of the mode that stands for the engine.
    pub(super) sizes: Vec<Settings>,
    /// That mode on its smallest hugepages, if it has any.
    pub(super) usual: Settings,
}

impl Available {
    pub(super) fn new(all: Vec<Settings>) -> Option<Self> {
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

pub(super) struct Contrasts<'a> {
    pub(super) cells: &'a mut Cells,
    pub(super) all: Vec<Contrast>,
}

impl Contrasts<'_> {
    /// Both sides get the depth, threads and batches of `load`.
    fn add(
        &mut self,
        question: Question,
        sides: [&Settings; 2],
        load: &Settings,
        span: Option<u64>,
    ) {
        debug_assert!(question.compares(sides[0], sides[1]), "{question:?}: {sides:?}");
        let Settings { iodepth, numjobs, .. } = *load;
        let [subject, base] = sides.map(|side| Settings {
            iodepth,
            numjobs,
            span,
            options: load.options.clone(),
            ..side.clone()
        });
        self.all.push(Contrast { question, pair: self.cells.pair(subject, base) });
    }

    /// The smallest pages run under every load, since their loss peaks between the ends.
    pub(super) fn add_translation(
        &mut self,
        available: &Available,
        loads: &Loads,
        span: Option<u64>,
        limits: Limits,
    ) {
        let [phys, vfio, iommufd] =
            [Mode::Phys, Mode::Vfio, Mode::Iommufd].map(|mode| available.in_mode(mode));
        let span_of = |load: &Settings| {
            span.map(|span| span.min(limits.largest_span / u64::from(load.numjobs.unwrap_or(1))))
        };
        for (index, step) in available.sizes.windows(2).enumerate() {
            let between = if index == 0 { &loads.between[..] } else { &[] };
            for load in
                loads.ends.iter().chain(between).chain(loads.peak.iter().filter(|_| index == 0))
            {
                self.add(Question::PageSize, [&step[0], &step[1]], load, span_of(load));
            }
        }
        for load in loads.ends.iter().chain(&loads.peak) {
            if let Some(sides) = vfio.or(iommufd).zip(phys) {
                self.add(Question::Iommu, sides.into(), load, span_of(load));
            }
        }
        for (load, sides) in loads.ends.iter().filter_map(|load| Some((load, iommufd.zip(vfio)?))) {
            self.add(Question::Api, sides.into(), load, span);
        }
    }

    /// `kernel` is at full load, and has a domain if the machine has an IOMMU.
    pub(super) fn add_kernel(&mut self, engine: &Settings, kernel: &Settings, loads: &Loads) {
        let is_untranslated = kernel.domain.as_deref() == Some("identity");
        for domain in ["strict", "lazy"].into_iter().filter(|_| is_untranslated) {
            let subject = Settings { domain: Some(domain.into()), ..kernel.clone() };
            self.add(Question::Domain, [&subject, kernel], kernel, None);
        }
        for load in loads.ends.iter().chain(&loads.peak) {
            self.add(Question::Kernel, [engine, kernel], load, None);
        }
    }

    /// A job of the user's keeps its block size, so `limits` are only for the study's own.
    pub(super) fn add_copying(
        &mut self,
        available: &Available,
        full: &Settings,
        limits: Option<Limits>,
    ) {
        if matches!(available.usual.mode, Mode::Phys | Mode::Sim) {
            return;
        }
        let larger = BLOCK_SIZES.into_iter().filter_map(|size| {
            // The pool is as large as the buffers.
            let room = limits.filter(|it| size > it.stride).map(|it| it.largest_span / size / 2)?;
            let depth =
                full.iodepth?.min(DEPTH_OF_LARGE_BLOCKS).min(room.try_into().unwrap_or(u32::MAX));
            (depth > 0).then(|| Settings { bs: Some(size), iodepth: Some(depth), ..full.clone() })
        });
        for load in [full.clone()].into_iter().chain(larger) {
            let [copy, strict] = ["copy", "strict"].map(|policy| Settings {
                policy: Some(policy.into()),
                bs: load.bs,
                ..available.sizes[0].clone()
            });
            self.add(Question::Copy, [&copy, &strict], &load, None);
        }
    }

    pub(super) fn add_protection(
        &mut self,
        available: &Available,
        full: &Settings,
        asks_guests: bool,
    ) {
        let Available { sizes, usual, .. } = available;
        for policy in POLICIES.into_iter().filter(|_| usual.mode != Mode::Phys) {
            let subject = Settings { policy: Some(policy.into()), ..sizes[0].clone() };
            self.add(Question::Policy, [&subject, &sizes[0]], full, None);
        }
        for (assign, mode, policy) in GUESTS.into_iter().filter(|_| asks_guests) {
            let size = if policy == STATIC { PageSize::HUGE } else { PageSize::base() };
            let (page_size, policy) = (Some(size.bytes() as u64), Some(policy.into()));
            let subject = Settings { assign, mode, page_size, policy, ..usual.clone() };
            self.add(
                Question::Assign,
                [&subject, available.in_mode(Mode::Phys).unwrap_or(usual)],
                full,
                None,
            );
        }
    }
}
