//! The jobs whose costs are counted exactly, and the limit of each.

use std::ops::Range;

use crate::workload::BATCHED;

/// The guest's drives, as for `nvfio vm`. A command moves 512k, but with `mdts=5` 128k.
#[rustfmt::skip]
pub(crate) const DRIVES: [&str; 14] = [
    "null", "null", "null", "null", "null", "null", "null", "null,mdts=5",
    "null,block-size=4k,metadata=8,pi=1",
    "null,block-size=4k,metadata=64,pi=1,guard=64",
    "null,zoned",
    "size=4m,block-size=4k,metadata=8,pi=1",
    "size=4m,block-size=4k,metadata=16,pi=1,guard=64",
    "size=4m,metadata=8,pi=1",
];
const PLAIN: usize = 0;
const SHORT_COMMANDS: usize = 7;
const GUARD_16: usize = 8;
const GUARD_64: usize = 9;
const ZONED: usize = 10;
/// These keep what is written, since only a block that was written has a guard to check.
const KEPT_GUARD_16: usize = 11;
const KEPT_GUARD_64: usize = 12;
const KEPT_SMALL_BLOCKS: usize = 13;

/// The limits of the two I/O paths, in instructions.
const BARE: u32 = 160;
const GENERAL: u32 = 340;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Count {
    /// Above the floor for the same job, for each of the commands that one I/O takes.
    Instructions { commands: u32 },
    /// Writes to a register for each I/O.
    Doorbells,
}

pub(crate) struct CountedCase {
    pub(crate) name: String,
    /// fio's options, which the floor gets too.
    pub(crate) job: String,
    /// The engine's options.
    pub(crate) engine: String,
    /// Of [`DRIVES`].
    pub(crate) drives: Range<usize>,
    pub(crate) count: Count,
    pub(crate) limit: f64,
}

impl CountedCase {
    fn new(name: &str, job: &str, engine: &str, limit: u32) -> Self {
        Self {
            name: name.into(),
            job: job.into(),
            engine: engine.into(),
            drives: PLAIN..PLAIN + 1,
            count: Count::Instructions { commands: 1 },
            limit: limit.into(),
        }
    }

    fn on(self, drive: usize) -> Self {
        Self { drives: drive..drive + 1, ..self }
    }
}

/// Those of one mode follow each other, which saves rebinding.
pub(crate) fn all() -> Vec<CountedCase> {
    [bare(), spans_and_policies(), general(), protection_information(), doorbells()]
        .into_iter()
        .flatten()
        .collect()
}

fn bare() -> Vec<CountedCase> {
    let cells = [("phys", "2m"), ("vfio", "4k"), ("iommufd", "2m"), ("iommufd", "1g")];
    let mut rows = Vec::from(cells.map(|(mode, pages)| {
        let engine = format!("dma_mode={mode} dma_page_size={pages}");
        CountedCase::new(&format!("bare: 4k reads, {mode}, {pages} pages"), "", &engine, BARE)
    }));
    rows.extend([
        CountedCase::new("bare: 4k writes", "rw=randwrite", "", BARE),
        CountedCase::new("bare: 512-byte reads", "bs=512", "", BARE),
        CountedCase::new("bare: 8k reads", "bs=8k", "", BARE),
        CountedCase::new("bare: 128k reads", "bs=128k", "", BARE),
        CountedCase::new("bare: 512k writes", "bs=512k rw=randwrite", "", BARE),
        CountedCase::new("bare: 4k reads, `iomem_align=512`", "iomem_align=512", "", BARE),
        CountedCase::new(
            "bare: 128k writes, `iomem_align=4`",
            "bs=128k rw=randwrite iomem_align=4",
            "",
            BARE,
        ),
        CountedCase::new(
            "bare: reads of 4k, 12k and 256k",
            "bssplit=4k/50:12k/30:256k/20",
            "",
            BARE,
        ),
        CountedCase::new("bare: 4k reads at depth 1024", "", "iodepth=1024", BARE),
        // A tenth more than a whole I/O takes on one drive. Most of that is fio's choice of a file.
        CountedCase {
            drives: PLAIN..GUARD_16,
            ..CountedCase::new("eight drives: 4k reads", "", "", 320)
        },
    ]);
    rows
}

fn spans_and_policies() -> Vec<CountedCase> {
    let warm = |policy: &str, limit| {
        let engine = format!("dma_policy={policy} dma_page_size=4k dma_policy_age=1h");
        CountedCase::new(&format!("policy: `{policy}`, warm"), "ramp_time=10ms", &engine, limit)
    };
    vec![
        CountedCase::new("span: 4k reads, `dma_span=1g`", "", "dma_span=1g", 240),
        CountedCase::new("span: 128k reads, `dma_span=1g`", "bs=128k", "dma_span=1g", 420),
        CountedCase::new(
            "span: `dma_span_order=zipf:1.2`",
            "",
            "dma_span=1g dma_span_order=zipf:1.2",
            400,
        ),
        warm("tracked", GENERAL),
        warm("optimistic", 450),
    ]
}

fn general() -> Vec<CountedCase> {
    let split = |kib: u32, direction: &str, commands| {
        let name = format!("split: each of the {commands} commands of {kib}k {direction}s");
        let row = CountedCase::new(&name, &format!("bs={kib}k rw=rand{direction}"), "", GENERAL);
        CountedCase { count: Count::Instructions { commands }, ..row }
    };
    let zones = |name: &str, job: &str, engine| {
        let job = format!("zonemode=zbd zonesize=4m {job}");
        CountedCase::new(&format!("zones: {name}"), &job, engine, GENERAL).on(ZONED)
    };
    let checked = "pi_act=1 pi_chk=GUARD,REFTAG";
    vec![
        split(516, "write", 2),
        split(4096, "read", 8),
        split(512, "read", 4).on(SHORT_COMMANDS),
        CountedCase::new("`pi_act=1`: 4k reads", "", "pi_act=1", GENERAL).on(GUARD_16),
        CountedCase::new(
            "`pi_act=1`: 4k writes, a metadata buffer",
            "rw=randwrite",
            checked,
            GENERAL,
        )
        .on(GUARD_64),
        CountedCase::new("SGL: 4k reads", "", "enable_sgl=1", GENERAL),
        zones("4k reads", "read_beyond_wp=1", ""),
        zones("4k writes", "rw=write", ""),
        zones("4k appends", "rw=write offset=512m", "zone_append=1"),
        CountedCase::new("trim: 4k", "rw=randtrim", "", GENERAL),
    ]
}

fn protection_information() -> Vec<CountedCase> {
    let mut rows = Vec::new();
    for (size, remark, drive, limit) in [
        ("4k", "", KEPT_GUARD_16, 2400),
        ("128k", "", KEPT_GUARD_16, 64_000),
        ("4k", " in 512-byte blocks", KEPT_SMALL_BLOCKS, 3300),
        ("4k", ", a 64-bit guard", KEPT_GUARD_64, 2400),
    ] {
        rows.extend(["write", "read"].map(|direction| {
            let name = format!("`pi_act=0`: {size} {direction}s{remark}");
            // QEMU writes a block and its guard in two steps. If two writes to one block overlap,
            // only equal data leaves the right guard.
            let job = format!("bs={size} rw=rand{direction} buffer_pattern=0x5a");
            CountedCase::new(&name, &job, "pi_act=0 pi_chk=GUARD", limit).on(drive)
        }));
    }
    rows
}

fn doorbells() -> Vec<CountedCase> {
    let row = |(name, job, limit): (&str, &str, f64)| {
        let name = format!("doorbell writes per I/O, no shadow: {name}");
        CountedCase {
            count: Count::Doorbells,
            limit,
            ..CountedCase::new(&name, job, "nvme_shadow_doorbells=0", 0)
        }
    };
    [("default", "", 1.05), ("batched", BATCHED, 0.15)].map(row).into()
}
