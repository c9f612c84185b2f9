//! What each figure is to be.

use crate::figures::Figures;
use crate::reuse::{REUSERS, walks};
use crate::rows::{self, Count, CountedCase};
use crate::timed::{MODES, SHAPES};

const MEBIBYTE: f64 = (1 << 20) as f64;

/// A figure, and its limit.
pub(crate) struct Target {
    pub(crate) measure: String,
    value: f64,
    decimals: usize,
    limit: f64,
    is_upper_limit: bool,
}

fn at_most(measure: impl Into<String>, value: f64, decimals: usize, limit: f64) -> Target {
    Target { measure: measure.into(), value, decimals, limit, is_upper_limit: true }
}

fn at_least(measure: String, value: f64, limit: f64) -> Target {
    Target { is_upper_limit: false, ..at_most(measure, value, 2, limit) }
}

impl Target {
    pub(crate) fn is_met(&self) -> bool {
        if self.is_upper_limit { self.value <= self.limit } else { self.value >= self.limit }
    }

    pub(crate) fn value(&self) -> String {
        format!("{:.*}", self.decimals, self.value)
    }

    pub(crate) fn bound(&self) -> String {
        format!("at {} {}", if self.is_upper_limit { "most" } else { "least" }, self.limit)
    }
}

/// The engine's exact counts.
pub(crate) fn counts(figures: &Figures) -> Vec<Target> {
    let target = |row: CountedCase| {
        let decimals = if row.count == Count::Doorbells { 3 } else { 0 };
        at_most(&row.name, figures[&row.name], decimals, row.limit)
    };
    rows::all().into_iter().map(target).collect()
}

pub(crate) fn share_of_null(figures: &Figures) -> Target {
    let share = figures["instructions: nvfio"] / figures["instructions: null"];
    at_most("instructions per I/O, as a share of fio's `null`", share, 2, 0.8)
}

/// The figures that depend on the host, and so gate nothing.
pub(crate) fn timed(figures: &Figures) -> Vec<Target> {
    let mut targets = Vec::new();
    for (depth, limit) in [(128, 4.0), (1024, 32.0)] {
        let size = figures[&format!("memory: depth {depth}")] / MEBIBYTE;
        targets.push(at_most(format!("MiB beyond the buffers at depth {depth}"), size, 2, limit));
    }
    targets.push(at_most("seconds to attach, beyond reset and pinning", figures["attach"], 3, 0.1));
    for ((shape, _), limit) in SHAPES.into_iter().zip([1.6, 1.7, 2.0]) {
        let [ours, kernels] =
            ["nvfio", "polled io_uring"].map(|name| figures[&format!("iops: {name}, {shape}")]);
        targets.push(at_least(
            format!("IOPS compared with polled io_uring: {shape}"),
            ours / kernels,
            limit,
        ));
    }
    for mode in MODES {
        for (base, limit) in [("strict", 2.0), ("static", 0.8)] {
            let ratio = figures[&format!("copy over {base}: {mode}")];
            targets.push(at_least(
                format!("IOPS of `copy` compared with `{base}`: {mode}"),
                ratio,
                limit,
            ));
        }
        let calls = figures[&format!("copy's calls: {mode}")];
        targets.push(at_most(
            format!("map calls per I/O of `copy`, its start included: {mode}"),
            calls,
            4,
            0.001,
        ));
        let [slow, fast] =
            ["static", "tracked"].map(|policy| figures[&format!("start: {policy}, {mode}")]);
        let times = format!("`static` ({slow:.2} s) over `tracked` ({fast:.2} s)");
        targets.push(at_least(
            format!("start with a 1 GiB span, {times}: {mode}"),
            slow / fast,
            10.0,
        ));
    }
    targets.extend(of_reuse(figures));
    targets
}

fn of_reuse(figures: &Figures) -> Vec<Target> {
    let mut targets = Vec::new();
    for (index, (policy, limit, _)) in REUSERS.into_iter().enumerate() {
        for walk in walks().iter().filter(|walk| walk.warm_ups[index].is_some()) {
            let case = format!("{policy}, {}", walk.name);
            let [share, low, high] =
                ["", ", low", ", high"].map(|end| figures[&format!("share: {case}{end}")]);
            let measure =
                format!("IOPS compared with `static`: {case} (quartiles {low:.2} and {high:.2})");
            targets.push(at_least(measure, share, limit));
            if policy == "tracked" {
                let measure = format!("pin calls per I/O, warm-up included: {case}");
                targets.push(at_most(measure, figures[&format!("pin calls: {case}")], 4, 0.01));
            }
        }
        let measure = format!("reuse on a cyclic walk of which a quarter fits: {policy}");
        targets.push(at_least(measure, figures[&format!("reuse of too much: {policy}")], 0.15));
    }
    targets
}
