//! The jobs whose instructions are counted, each against the floor for the same job.

use crate::workload::DRIVE;

/// The guest's drives, as for `nvfio vm`. A command moves 512k, but on the eighth 128k.
#[rustfmt::skip]
pub(crate) const DRIVES: [&str; 11] = [
    "null", "null", "null", "null", "null", "null", "null", "null,mdts=5",
    "null,block-size=4k,metadata=8,pi=1",
    "null,block-size=4k,metadata=64,pi=1,guard=64",
    "null,zoned",
];
const PLAIN_DRIVES: usize = 8;
/// Each mode with each of its page sizes.
const CELLS: [(&str, &str); 8] = [
    ("phys", "2m"),
    ("phys", "1g"),
    ("vfio", "4k"),
    ("vfio", "2m"),
    ("vfio", "1g"),
    ("iommufd", "4k"),
    ("iommufd", "2m"),
    ("iommufd", "1g"),
];

pub(crate) struct Case {
    pub(crate) name: String,
    /// fio's options, which the floor gets too.
    pub(crate) job: String,
    /// The drive, and the engine's options.
    pub(crate) engine: String,
    /// The commands that one I/O takes.
    pub(crate) commands: u32,
    /// The most instructions above the floor for each of them.
    pub(crate) target: Option<u32>,
}

impl Case {
    fn new(name: &str, job: &str, engine: &str, target: impl Into<Option<u32>>) -> Self {
        let (name, job, engine) = (name.to_owned(), job.to_owned(), format!("{DRIVE} {engine}"));
        Self { name, job, engine, commands: 1, target: target.into() }
    }
}

/// Those of one mode follow each other, which saves rebinding.
pub(crate) fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for (mode, pages) in CELLS {
        let engine = format!("dma_mode={mode} dma_page_size={pages}");
        for (io, job, target) in [
            ("4k reads", "", 160),
            ("4k writes", "rw=randwrite", 160),
            ("32k reads", "bs=32k", 220),
        ] {
            cases.push(Case::new(&format!("{io}, {mode}, {pages} pages"), job, &engine, target));
        }
    }
    for (name, job, engine, target) in [
        ("512-byte reads", "bs=512", "", 220),
        ("8k reads", "bs=8k", "", 220),
        ("12k writes", "bs=12k rw=randwrite", "", 220),
        ("128k reads", "bs=128k", "", 220),
        ("500k reads", "bs=500k", "", 220),
        ("512k writes", "bs=512k rw=randwrite", "", 220),
        ("4k reads, `iomem_align=512`", "iomem_align=512", "", 260),
        ("128k writes, `iomem_align=4`", "bs=128k rw=randwrite iomem_align=4", "", 260),
        ("reads of 4k, 12k and 256k", "bssplit=4k/50:12k/30:256k/20", "", 260),
        ("4k reads, `dma_span=1g`", "", "dma_span=1g", 230),
        ("128k reads, `dma_span=1g`", "bs=128k", "dma_span=1g", 420),
    ] {
        cases.push(Case::new(name, job, engine, target));
    }
    for (kib, direction, drive, commands) in
        [(516, "write", 1, 2), (4096, "read", 1, 8), (512, "read", 8, 4)]
    {
        let name = format!("each of the {commands} commands of {kib}k {direction}s");
        let case = Case::new(&name, &format!("bs={kib}k rw=rand{direction}"), "", 220);
        cases.push(Case { commands, engine: format!("filename=0000.0{drive}.00.0"), ..case });
    }
    for (name, job, drive, engine) in [
        ("4k reads, `pi_act=1`", "", 9, "pi_act=1"),
        (
            "4k writes, `pi_act=1`, a metadata buffer",
            "rw=randwrite",
            10,
            "pi_act=1 pi_chk=GUARD,REFTAG",
        ),
        ("4k reads, `enable_sgl=1`", "", 1, "enable_sgl=1"),
        ("4k reads on zones", "zonemode=zbd zonesize=4m read_beyond_wp=1", 11, ""),
        ("4k writes on zones", "zonemode=zbd zonesize=4m rw=write", 11, ""),
        (
            "4k appends to zones",
            "zonemode=zbd zonesize=4m rw=write offset=512m",
            11,
            "zone_append=1",
        ),
    ] {
        let engine = format!("filename=0000.{drive:02x}.00.0 {engine}");
        cases.push(Case { engine, ..Case::new(name, job, "", 260) });
    }
    let all_drives: Vec<_> =
        (1..=PLAIN_DRIVES).map(|drive| format!("0000.0{drive}.00.0")).collect();
    let engine = format!("filename={}", all_drives.join(":"));
    cases.extend([
        Case::new("no shadow doorbells", "", "nvme_shadow_doorbells=0", None),
        Case::new("depth 1024", "", "iodepth=1024", None),
        Case { engine, ..Case::new("eight drives", "", "", None) },
    ]);
    cases
}

/// The name of the plainest case in a mode.
pub(crate) fn plain(mode: &str) -> String {
    format!("4k reads, {mode}, 2m pages")
}
