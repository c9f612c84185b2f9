//! Exact counts, in a guest whose clock ticks one nanosecond for each instruction.

use std::collections::BTreeSet;

use nvfio_testkit::{FioRun, bind, number};
use serde_json::Value;

use crate::cases::{self, DRIVES};
use crate::figures::Figures;
use crate::workload::{
    BATCHED, DRIVE, KERNEL_ENGINES, on_kernel, on_nothing, on_nvfio, with_kernel_driver,
};

/// Enough to make a count good to about three instructions.
const LENGTH: &str = "runtime=100ms";
const LENGTH_NS: f64 = 100e6;

/// For each section. It ends within a few I/Os of its time, which fio would round up.
fn instructions(run: &FioRun) -> impl Iterator<Item = f64> {
    let ios = |job: &Value, direction: &str| number(&job[direction]["total_ios"]);
    run.jobs().iter().map(move |job| LENGTH_NS / (ios(job, "read") + ios(job, "write")))
}

/// The engine and the floor.
pub(crate) fn measure() -> Figures {
    let mut figures = Figures::new();
    let mut note = |name: &str, value| figures.insert(name.to_owned(), value);
    (1..).take(DRIVES.len()).for_each(|drive| bind(drive, "vfio"));

    let cases = cases::all();
    let jobs: BTreeSet<_> = cases.iter().map(|case| case.job.as_str()).collect();
    let jobs = Vec::from_iter(jobs);
    for (job, count) in jobs.iter().zip(instructions(&on_nothing("floor", LENGTH, &jobs))) {
        note(format!("instructions: floor {job}").trim_end(), count);
    }
    let sections: Vec<_> =
        cases.iter().map(|case| format!("{} {}", case.job, case.engine)).collect();
    let run = on_nvfio(LENGTH, &sections.iter().map(String::as_str).collect::<Vec<_>>());
    for (case, count) in cases.iter().zip(instructions(&run)) {
        note(&format!("instructions: {}", case.name), count);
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
    let figure = |(name, run)| (format!("instructions: {name}"), instructions(&run).sum());
    kernels.into_iter().chain([null]).map(figure).collect()
}
