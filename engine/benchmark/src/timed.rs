//! Wall-clock figures in the guest. Only their ratios within one run mean anything.

use std::collections::BTreeMap;
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use nvfio_testkit::{Fio, bind, number, status_bytes};

use crate::figures::Figures;
use crate::workload::{
    BATCHED, DRIVE, KERNEL_ENGINES, iops, on_kernel, on_nothing, on_nvfio, with_kernel_driver,
};

const ROUNDS: usize = 5;
/// The host's scheduler moves a run by a third and more, so a share of a tenth takes many pairs.
const SHARE_ROUNDS: usize = 60;
const LENGTH: &str = "runtime=700ms";
pub(crate) const SHAPES: [(&str, &str); 3] =
    [("depth 1", "iodepth=1"), ("depth 32", ""), ("batched", BATCHED)];
pub(crate) const MODES: [&str; 2] = ["vfio", "iommufd"];
/// Each policy with the options that it is compared under.
pub(crate) const POLICIES: [(&str, &str); 8] = [
    ("static", ""),
    ("strict", "dma_policy=strict"),
    ("strict, sidecore", "dma_policy=strict dma_sidecore=1"),
    ("shared", "dma_policy=shared"),
    ("deferred", "dma_policy=deferred"),
    ("async", "dma_policy=async"),
    ("optimistic", "dma_policy=optimistic"),
    ("tracked", "dma_policy=tracked dma_quota=16m"),
];
/// The policies that live on reuse, each with the share of `static`'s IOPS that it is to keep.
pub(crate) const REUSERS: [(&str, f64); 2] = [("optimistic", 0.85), ("tracked", 0.9)];
pub(crate) const SPANS: [&str; 2] = ["512k", "64m"];

#[derive(Default)]
struct Samples(BTreeMap<String, Vec<f64>>);

impl Samples {
    fn add(&mut self, name: String, value: f64) {
        self.0.entry(name).or_default().push(value);
    }

    fn add_shapes(&mut self, engine: &str, iops: Vec<f64>) {
        SHAPES
            .iter()
            .zip(iops)
            .for_each(|((shape, _), iops)| self.add(format!("iops: {engine}, {shape}"), iops));
    }

    /// Each name's median, and its quartiles under "NAME, low" and "NAME, high".
    fn medians(self) -> Figures {
        let quartiles = |(name, mut values): (String, Vec<f64>)| {
            values.sort_by(f64::total_cmp);
            let at = |quarters: usize| values[values.len() * quarters / 4];
            [(format!("{name}, low"), at(1)), (format!("{name}, high"), at(3)), (name, at(2))]
        };
        self.0.into_iter().flat_map(quartiles).collect()
    }
}

pub(crate) fn measure() -> Figures {
    bind(1, "vfio");
    let mut samples = Samples::default();
    for _ in 0..ROUNDS {
        compare_engines(&mut samples);
        MODES.into_iter().for_each(|mode| compare_policies(&mut samples, mode));
    }
    for mode in MODES {
        compare_reuse(&mut samples, mode);
        compare_start(&mut samples, mode);
    }
    for depth in [128, 1024] {
        samples.add(format!("memory: depth {depth}"), memory_beyond_buffers(depth));
    }
    samples.medians()
}

fn compare_engines(samples: &mut Samples) {
    let shapes = SHAPES.map(|(_, options)| options);
    for (name, options) in [
        ("nvfio", ""),
        ("nvfio, shadow doorbells", "nvme_shadow_doorbells=1"),
        ("nvfio, no shadow doorbells", "nvme_shadow_doorbells=0"),
    ] {
        let run = on_nvfio(&format!("{LENGTH} {DRIVE} {options}"), &shapes);
        samples.add_shapes(name, iops(&run));
        let time = |name: &str| number(&run.statistics()[0][name]) / 1e9;
        samples.add("attach".into(), time("startup_ns") - time("reset_ns") - time("pin_ns"));
    }
    for name in ["floor", "null"] {
        samples.add_shapes(name, iops(&on_nothing(name, "runtime=200ms", &shapes)));
    }
    with_kernel_driver(|| {
        for engine in KERNEL_ENGINES {
            samples.add_shapes(engine.0, iops(&on_kernel(engine, LENGTH, &shapes)));
        }
    });
}

/// With the age limit out of the way.
fn under_policies(mode: &str, span: &str, length: &str, policies: &[&str]) -> Vec<f64> {
    let memory = format!("dma_mode={mode} dma_page_size=4k dma_span={span}");
    iops(&on_nvfio(&format!("{length} {DRIVE} {memory} dma_policy_age=1h"), policies))
}

/// The larger span overflows the count and the quota.
fn compare_policies(samples: &mut Samples, mode: &str) {
    for span in SPANS {
        let options = POLICIES.map(|(_, options)| options);
        let iops = under_policies(mode, span, "ramp_time=200ms runtime=400ms", &options);
        for ((policy, _), iops) in POLICIES.iter().zip(iops) {
            samples.add(format!("iops: {policy}, {mode}, {span}"), iops);
        }
    }
}

/// Each share is of the `static` run next to it, which comes before one policy and after the other.
fn compare_reuse(samples: &mut Samples, mode: &str) {
    let [one, other] = REUSERS.map(|(policy, _)| format!("dma_policy={policy}"));
    let rounds = [&one, "dma_policy=static", &other].repeat(SHARE_ROUNDS);
    for round in under_policies(mode, "512k", "ramp_time=30ms runtime=100ms", &rounds).chunks(3) {
        for ((policy, _), iops) in REUSERS.into_iter().zip([round[0], round[2]]) {
            samples.add(format!("share: {policy}, {mode}"), iops / round[1]);
        }
    }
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
