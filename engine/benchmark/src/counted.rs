//! Exact counts, in a guest whose clock ticks one nanosecond for each instruction.

use std::collections::{BTreeMap, BTreeSet};

use nvfio_testkit::{FioRun, bind, number};
use serde_json::Value;

use crate::figures::Figures;
use crate::rows::{Count, CountedCase, DRIVES};
use crate::workload::{
    DRIVE, KERNEL_ENGINES, OWN_ENGINES, on_kernel, on_nothing, on_nvfio, with_kernel_driver,
};

/// Enough to make a count good to about three instructions.
const LENGTH: &str = "runtime=100ms";
const LENGTH_NS: f64 = 100e6;

/// For each section. It ends within a few I/Os of its time, which fio would round up.
fn instructions(run: &FioRun) -> impl Iterator<Item = f64> {
    let ios = |job: &Value| ["read", "write", "trim"].map(|kind| number(&job[kind]["total_ios"]));
    run.jobs().iter().map(move |job| LENGTH_NS / ios(job).iter().sum::<f64>())
}

/// Those of [`DRIVES`] that the guest has for `rows`, in the order of their buses.
fn drives(rows: &[&CountedCase]) -> BTreeSet<usize> {
    rows.iter().flat_map(|row| row.drives.clone()).collect()
}

/// The options of `nvfio vm` for a guest that has no more than `rows` need.
pub(crate) fn guest_options(rows: &[&CountedCase]) -> Vec<String> {
    let any = |option| rows.iter().any(|row| row.engine.contains(option));
    let mut options = vec![
        "--count".to_owned(),
        format!("--hugepages-1g={}", u8::from(any("dma_page_size=1g"))),
        format!("--hugepages-2m={}", if any("dma_span=1g") { 540 } else { 80 }),
    ];
    options.extend(drives(rows).into_iter().map(|drive| format!("--drive={}", DRIVES[drive])));
    options
}

/// Each row's count, by its name.
pub(crate) fn measure(rows: &[&CountedCase]) -> Figures {
    let buses: BTreeMap<usize, u32> = drives(rows).into_iter().zip(1..).collect();
    buses.values().for_each(|&bus| bind(bus, "vfio"));
    let jobs = Vec::from_iter(BTreeSet::from_iter(rows.iter().map(|row| row.job.as_str())));
    let floors: BTreeMap<_, _> =
        jobs.iter().copied().zip(instructions(&on_nothing("floor", LENGTH, &jobs))).collect();

    let section = |row: &&CountedCase| {
        let files = row.drives.clone().map(|drive| format!("0000.{:02x}.00.0", buses[&drive]));
        format!("{} {} filename={}", row.job, row.engine, Vec::from_iter(files).join(":"))
    };
    let sections: Vec<_> = rows.iter().map(section).collect();
    let run = on_nvfio(LENGTH, &Vec::from_iter(sections.iter().map(String::as_str)));
    let mut lines = run.statistics().into_iter();
    let count = |(row, instructions): (&&CountedCase, f64)| {
        let line = lines.by_ref().take(row.drives.len()).last().expect("a line for each file");
        let count = match row.count {
            Count::Instructions { commands } => {
                ((instructions - floors[&*row.job]) / f64::from(commands)).round()
            }
            Count::Doorbells => {
                (1e3 * number(&line["doorbells"]) / number(&line["ios"])).round() / 1e3
            }
        };
        (row.name.clone(), count)
    };
    rows.iter().zip(instructions(&run)).map(count).collect()
}

/// All the instructions of an I/O, for each engine in the report.
pub(crate) fn measure_engines() -> Figures {
    bind(1, "vfio");
    let mut runs = Vec::from(["floor", "null"].map(|name| (name, on_nothing(name, LENGTH, &[""]))));
    let ours = |options| on_nvfio(&format!("{LENGTH} {DRIVE}"), &[options]);
    runs.extend(OWN_ENGINES.map(|(name, options)| (name, ours(options))));
    runs.extend(with_kernel_driver(|| {
        KERNEL_ENGINES.map(|engine| (engine.name, on_kernel(&engine, LENGTH, &[""])))
    }));
    let figure = |(name, run)| (format!("instructions: {name}"), instructions(&run).sum());
    runs.into_iter().map(figure).collect()
}
