//! Exact counts, in a guest whose clock ticks one nanosecond for each instruction.

use nvfio_testkit::{FioRun, bind, number};

use crate::Figures;
use crate::workload::{
    BATCHED, DRIVE, KERNEL_ENGINES, iops, on_kernel, on_nothing, on_nvfio, with_kernel_driver,
};

pub(crate) const DRIVES: usize = 8;
/// fio gives whole milliseconds, so this many make the count good to about five instructions.
const LENGTH: &str = "runtime=200ms";

fn instructions(run: &FioRun) -> f64 {
    1e9 / iops(run)[0]
}

/// The engine and the floor.
pub(crate) fn measure() -> Figures {
    let mut figures = Figures::new();
    let mut note = |name: &str, value| figures.insert(name.to_owned(), value);
    (1..).take(DRIVES).for_each(|drive| bind(drive, "vfio"));

    note("instructions: floor", instructions(&on_nothing("floor", LENGTH, &[""])));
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
        let run = on_nvfio(LENGTH, &[&options]);
        note(&format!("instructions: {name}"), instructions(&run));
    }
    let run = on_nvfio(&format!("runtime=30ms {DRIVE} nvme_shadow_doorbells=0"), &["", BATCHED]);
    for (name, line) in ["default", "batched"].into_iter().zip(run.statistics()) {
        note(&format!("doorbells: {name}"), number(&line["doorbells"]) / number(&line["ios"]));
    }
    figures
}

/// The engines that stand beside them in the report.
pub(crate) fn measure_others() -> Figures {
    bind(1, "vfio");
    let null = ("null", on_nothing("null", LENGTH, &[""]));
    let kernels = with_kernel_driver(|| {
        KERNEL_ENGINES.map(|engine| (engine.0, on_kernel(engine, LENGTH, &[""])))
    });
    let figure = |(name, run)| (format!("instructions: {name}"), instructions(&run));
    kernels.into_iter().chain([null]).map(figure).collect()
}
