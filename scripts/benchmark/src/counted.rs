//! Exact counts, in a guest whose clock ticks one nanosecond for each instruction.

use nvfio_testkit::{FioRun, bind};

use crate::Figures;
use crate::workload::{
    BATCHED, DRIVE, KERNEL_ENGINES, iops, number, on_kernel, on_nothing, on_nvfio,
    with_kernel_driver,
};

pub(crate) const DRIVES: usize = 8;
/// 30 million instructions.
const LENGTH: &str = "runtime=30ms";
/// Waiting for a busy host only ever adds instructions, so the least of a few runs is taken.
const RUNS: usize = 3;

fn instructions(run: &FioRun) -> f64 {
    1e9 / iops(run).into_iter().fold(0.0, f64::max)
}

pub(crate) fn measure() -> Figures {
    let mut figures = Figures::new();
    let mut note = |name: &str, value| figures.insert(name.to_owned(), value);
    (1..).take(DRIVES).for_each(|drive| bind(drive, "vfio"));
    let runs = [""; RUNS];

    for name in ["floor", "null"] {
        note(&format!("instructions: {name}"), instructions(&on_nothing(name, LENGTH, &runs)));
    }
    let all_drives: Vec<_> = (1..=DRIVES).map(|drive| format!("0000.0{drive}.00.0")).collect();
    for (name, options) in [
        ("phys", format!("{DRIVE} dma_mode=phys")),
        ("vfio", format!("{DRIVE} dma_mode=vfio")),
        ("iommufd", DRIVE.to_owned()),
        ("no shadow doorbells", format!("{DRIVE} nvme_shadow_doorbells=0")),
        ("1 GiB span", format!("{DRIVE} dma_span=1g")),
        ("depth 1024", format!("{DRIVE} iodepth=1024")),
        ("eight drives", format!("filename={}", all_drives.join(":"))),
    ] {
        let run = on_nvfio(&format!("{LENGTH} {options}"), &runs);
        note(&format!("instructions: {name}"), instructions(&run));
    }
    let run = on_nvfio(&format!("{LENGTH} {DRIVE} nvme_shadow_doorbells=0"), &["", BATCHED]);
    for (name, line) in ["default", "batched"].into_iter().zip(run.statistics()) {
        note(&format!("doorbells: {name}"), number(&line["doorbells"]) / number(&line["ios"]));
    }
    with_kernel_driver(|| {
        for engine in KERNEL_ENGINES {
            note(
                &format!("instructions: {}", engine.0),
                instructions(&on_kernel(engine, LENGTH, &runs)),
            );
        }
    });
    figures
}
