//! Wall-clock figures in the guest. Only their ratios within one run mean anything.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use nvfio_testkit::{Fio, bind, number, status_bytes};

use crate::figures::{Figures, Samples};
use crate::reuse;
use crate::workload::{
    BATCHED, DRIVE, KERNEL_ENGINES, OWN_ENGINES, iops, on_kernel, on_nothing, on_nvfio,
    with_kernel_driver,
};

const ROUNDS: usize = 5;
const LENGTH: &str = "runtime=700ms";
pub(crate) const SHAPES: [(&str, &str); 3] =
    [("depth 1", "iodepth=1"), ("depth 32", ""), ("batched", BATCHED)];
pub(crate) const MODES: [&str; 2] = ["vfio", "iommufd"];
/// Each policy with the options that it is compared under.
pub(crate) const POLICIES: [(&str, &str); 9] = [
    ("static", ""),
    ("strict", "dma_policy=strict"),
    ("strict, sidecore", "dma_policy=strict dma_sidecore=1"),
    ("shared", "dma_policy=shared"),
    ("deferred", "dma_policy=deferred"),
    ("async", "dma_policy=async"),
    ("optimistic", "dma_policy=optimistic"),
    ("tracked", "dma_policy=tracked"),
    ("copy", "dma_policy=copy"),
];

fn add_shapes(samples: &mut Samples, engine: &str, iops: Vec<f64>) {
    for ((shape, _), iops) in SHAPES.iter().zip(iops) {
        samples.add(format!("iops: {engine}, {shape}"), iops);
    }
}

pub(crate) fn measure() -> Figures {
    bind(1, "vfio");
    let mut samples = Samples::default();
    for round in 1..=ROUNDS {
        eprintln!("nvfio: engines and policies, round {round} of {ROUNDS}");
        compare_engines(&mut samples);
        MODES.into_iter().for_each(|mode| compare_policies(&mut samples, mode));
    }
    for mode in MODES {
        compare_start(&mut samples, mode);
    }
    for depth in [128, 1024] {
        samples.add(format!("memory: depth {depth}"), memory_beyond_buffers(depth));
    }
    samples.medians().into_iter().chain(reuse::measure()).collect()
}

fn compare_engines(samples: &mut Samples) {
    let shapes = SHAPES.map(|(_, options)| options);
    for (name, options) in OWN_ENGINES {
        let run = on_nvfio(&format!("{LENGTH} {DRIVE} {options}"), &shapes);
        add_shapes(samples, name, iops(&run));
        let time = |name: &str| number(&run.statistics()[0][name]) / 1e9;
        samples.add("attach".into(), time("startup_ns") - time("reset_ns") - time("pin_ns"));
    }
    for name in ["floor", "null"] {
        add_shapes(samples, name, iops(&on_nothing(name, "runtime=200ms", &shapes)));
    }
    with_kernel_driver(|| {
        for engine in KERNEL_ENGINES {
            add_shapes(samples, engine.name, iops(&on_kernel(&engine, LENGTH, &shapes)));
        }
    });
}

/// On a span that they can hold, with the age limit out of the way.
fn compare_policies(samples: &mut Samples, mode: &str) {
    let memory = format!("dma_mode={mode} dma_page_size=4k dma_span=512k dma_policy_age=1h");
    let options = POLICIES.map(|(_, options)| options);
    let run = on_nvfio(&format!("ramp_time=200ms runtime=400ms {DRIVE} {memory}"), &options);
    for ((policy, _), iops) in POLICIES.iter().zip(iops(&run)) {
        samples.add(format!("iops: {policy}, {mode}"), iops);
    }
    // Neighbours in time, so that their ratios hold on a machine whose speed changes.
    let trio = ["dma_policy=static", "dma_policy=copy", "dma_policy=strict"].repeat(3);
    let run = on_nvfio(&format!("ramp_time=50ms runtime=230ms {DRIVE} {memory}"), &trio);
    for rates in iops(&run).chunks(3) {
        samples.add(format!("copy over static: {mode}"), rates[1] / rates[0]);
        samples.add(format!("copy over strict: {mode}"), rates[1] / rates[2]);
    }
    let copy = &run.statistics()[1];
    samples.add(format!("copy's calls: {mode}"), number(&copy["maps"]) / number(&copy["ios"]));
}

fn compare_start(samples: &mut Samples, mode: &str) {
    for policy in ["static", "tracked"].repeat(3) {
        let options = format!(
            "runtime=10ms {DRIVE} dma_mode={mode} dma_page_size=4k dma_span=1g dma_span_order=hot:4m dma_policy={policy}"
        );
        let line = &on_nvfio(&options, &[""]).statistics()[0];
        samples.add(format!("start: {policy}, {mode}"), number(&line["startup_ns"]) / 1e9);
    }
}

/// How much more anonymous memory fio holds with the engine than with `null`, whose buffers are
/// of the same size: both write, so that theirs are faulted in.
fn memory_beyond_buffers(depth: usize) -> f64 {
    let job = format!("[a] rw=randwrite norandommap iodepth={depth} thread=1 time_based runtime=4");
    let resident = |mut fio: Fio| {
        let child = fio.command().stderr(std::process::Stdio::null()).spawn().expect("fio");
        sleep(Duration::from_secs(3));
        let bytes = status_bytes(child.id(), "RssAnon");
        fio.wait_for(child).succeeded();
        bytes as f64
    };
    // Transparent hugepages would round both up by megabytes.
    fs::write("/sys/kernel/mm/transparent_hugepage/enabled", "never").expect("root in the guest");
    resident(Fio::new(&format!("{job} {DRIVE} dma_page_size=4k")))
        - resident(Fio::with_engine("null", &format!("{job} size=1g")))
}
