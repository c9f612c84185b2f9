//! The policies that live on reuse, at real sizes.

use nvfio_testkit::number;

use crate::figures::{Figures, Samples};
use crate::workload::{DRIVE, iops, on_nvfio};

/// Each policy with the share of `static`'s IOPS that it is to keep, and limits that hold any span.
pub(crate) const REUSERS: [(&str, f64, &str); 2] = [
    ("optimistic", 0.85, "dma_policy_count=262144 dma_policy_age=1h"),
    ("tracked", 0.9, "dma_quota=1g"),
];
/// Each holds a quarter of a 64 MiB span.
const SHORT_LIMITS: [&str; 2] = ["dma_policy_count=4096 dma_policy_age=1h", "dma_quota=16m"];
const ORDERS: [&str; 3] = ["sequential", "random", "zipf:1.2"];

/// A walk over a span, and how it is timed.
pub(crate) struct WalkCase {
    pub(crate) name: String,
    options: String,
    /// The host's scheduler moves a run by a third and more, so short runs take many rounds.
    rounds: usize,
    /// For each of the [`REUSERS`]: the milliseconds that it takes to warm up. `None` leaves it out.
    pub(crate) warm_ups: [Option<u32>; 2],
    milliseconds: u32,
}

pub(crate) fn walks() -> Vec<WalkCase> {
    let mut walks = Vec::new();
    for (span, rounds, milliseconds) in [("512k", 20, 100), ("64m", 5, 700), ("1g", 2, 6000)] {
        let vfio = ("vfio", ORDERS[0]);
        for (mode, order) in ORDERS.map(|order| ("iommufd", order)).into_iter().chain([vfio]) {
            let warm_ups = match (span, order) {
                ("512k", _) => [Some(30); 2],
                ("64m", _) => [Some(3000), Some(1000)],
                // One mapping for each buffer is beyond legacy VFIO's limit, and in any other order
                // takes minutes to come by.
                _ => [(mode == "iommufd" && order == ORDERS[0]).then_some(25_000), Some(10_000)],
            };
            let options = format!("dma_mode={mode} dma_span={span} dma_span_order={order}");
            walks.push(WalkCase {
                name: format!("{mode}, {span}, {order}"),
                options,
                rounds,
                warm_ups,
                milliseconds,
            });
        }
    }
    walks
}

/// Each share is of the `static` run next to it, which comes after one policy and before the other.
pub(crate) fn measure() -> Figures {
    let mut samples = Samples::default();
    for walk in walks() {
        eprintln!("nvfio: reuse with {}", walk.name);
        let section = |index: usize| {
            let (policy, _, limits) = REUSERS[index];
            Some((
                policy,
                format!("dma_policy={policy} {limits} ramp_time={}ms", walk.warm_ups[index]?),
            ))
        };
        let base = Some(("static", "ramp_time=30ms".to_owned()));
        let round: Vec<_> = [section(0), base, section(1)].into_iter().flatten().collect();
        let sections =
            Vec::from_iter(round.iter().map(|(_, options)| &**options)).repeat(walk.rounds);
        let common =
            format!("runtime={}ms {DRIVE} dma_page_size=4k {}", walk.milliseconds, walk.options);
        let run = on_nvfio(&common, &sections);
        for (rates, lines) in
            iops(&run).chunks(round.len()).zip(run.statistics().chunks(round.len()))
        {
            let base = rates[round.len() - 2];
            for (((policy, _), rate), line) in round.iter().zip(rates).zip(lines) {
                samples.add(format!("share: {policy}, {}", walk.name), rate / base);
                let calls = number(&line["maps"]) / number(&line["ios"]);
                samples.add(format!("pin calls: {policy}, {}", walk.name), calls);
            }
        }
    }
    for ((policy, ..), limits) in REUSERS.into_iter().zip(SHORT_LIMITS) {
        let job = format!(
            "runtime=10s {DRIVE} dma_page_size=4k dma_span=64m dma_policy={policy} {limits}"
        );
        let reuse = number(&on_nvfio(&job, &[""]).statistics()[0]["reuse_rate"]);
        samples.add(format!("reuse of too much: {policy}"), reuse);
    }
    samples.medians()
}
