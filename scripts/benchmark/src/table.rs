//! The figures against their targets, and against the baseline.

use nvfio_testkit::shell;

use crate::Figures;
use crate::timed::{MODES, POLICIES, REUSERS, SHAPES, SPANS};
use crate::workload::KERNEL_ENGINES;

const ENGINE_CASES: [&str; 7] =
    ["phys", "vfio", "iommufd", "no shadow doorbells", "1 GiB span", "depth 1024", "eight drives"];
const MEBIBYTE: f64 = (1 << 20) as f64;

fn instructions(figures: &Figures, name: &str) -> f64 {
    figures[&format!("instructions: {name}")]
}

/// What gates the tests. Instructions count from the floor, so another fio build changes nothing.
pub(crate) fn gated(figures: &Figures) -> Figures {
    let above_floor = |name| {
        let difference = instructions(figures, name) - instructions(figures, "floor");
        (format!("instructions above the floor: {name}"), difference.round())
    };
    let as_they_are = ["doorbells: default", "doorbells: batched", "instructions: driver alone"]
        .map(|name| (name.to_owned(), (figures[name] * 1000.0).round() / 1000.0));
    ENGINE_CASES.map(above_floor).into_iter().chain(as_they_are).collect()
}

/// Prints each figure beside its baseline. False if one is missing, or more than noise above it.
pub(crate) fn holds(now: &Figures, baseline: &Figures) -> bool {
    let verdicts = baseline.iter().map(|(name, before)| {
        let allowance = match name.as_str() {
            "instructions: driver alone" => 8.0,
            name if name.starts_with("doorbells") => 0.01,
            _ => 40.0,
        };
        let value = now.get(name).copied().unwrap_or(f64::INFINITY);
        let is_good = value <= before + allowance;
        println!("{} {name}: {value} (baseline {before})", if is_good { "ok  " } else { "FAIL" });
        is_good
    });
    verdicts.filter(|is_good| !is_good).count() == 0 && baseline.len() == now.len()
}

fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header =
        [header.iter().map(|&name| name.into()).collect(), vec!["---".into(); header.len()]];
    header
        .into_iter()
        .chain(rows)
        .map(|row: Vec<String>| format!("| {} |\n", row.join(" | ")))
        .collect()
}

fn target(measure: &str, value: f64, decimals: usize, bound: &str, limit: f64) -> Vec<String> {
    let is_met = if bound == "at least" { value >= limit } else { value <= limit };
    let verdict = if is_met { "met" } else { "**missed**" };
    vec![measure.into(), format!("{value:.decimals$}"), format!("{bound} {limit}"), verdict.into()]
}

fn targets(figures: &Figures) -> String {
    let count = |name| instructions(figures, name);
    let iops = |name: String| figures[&format!("iops: {name}")];
    let apart = |one, other| 100.0 * (count(one) / count(other) - 1.0).abs();
    let mut rows = Vec::new();
    let mut at_most = |measure: &str, value, decimals, limit| {
        rows.push(target(measure, value, decimals, "at most", limit))
    };
    for (name, limit) in
        [("phys", 200.0), ("vfio", 200.0), ("iommufd", 200.0), ("1 GiB span", 260.0)]
    {
        at_most(
            &format!("instructions per I/O above the floor: {name}"),
            count(name) - count("floor"),
            0,
            limit,
        );
    }
    at_most(
        "instructions per I/O, as a share of fio's `null`",
        count("iommufd") / count("null"),
        2,
        0.8,
    );
    for (name, base, limit) in [
        ("vfio", "phys", 2.0),
        ("iommufd", "phys", 2.0),
        ("depth 1024", "iommufd", 10.0),
        ("eight drives", "iommufd", 10.0),
    ] {
        at_most(
            &format!("instructions per I/O, % from {base}: {name}"),
            apart(name, base),
            1,
            limit,
        );
    }
    for (name, limit) in [("default", 1.05), ("batched", 0.15)] {
        at_most(
            &format!("doorbell writes per I/O, no shadow: {name}"),
            figures[&format!("doorbells: {name}")],
            3,
            limit,
        );
    }
    at_most("the driver alone: instructions to submit and reap", count("driver alone"), 1, 80.0);
    at_most("MiB beyond the buffers at depth 128", figures["memory: depth 128"] / MEBIBYTE, 2, 4.0);
    at_most(
        "MiB beyond the buffers at depth 1024",
        figures["memory: depth 1024"] / MEBIBYTE,
        2,
        32.0,
    );
    at_most("seconds to attach, beyond reset and pinning", figures["attach"], 3, 0.1);

    let mut at_least =
        |measure: String, value, limit| rows.push(target(&measure, value, 2, "at least", limit));
    for ((shape, _), limit) in SHAPES.into_iter().zip([1.6, 1.7, 2.0]) {
        let ratio = iops(format!("nvfio, {shape}")) / iops(format!("polled io_uring, {shape}"));
        at_least(format!("IOPS against polled io_uring: {shape}"), ratio, limit);
    }
    for mode in MODES {
        for (policy, limit) in REUSERS {
            let [share, low, high] = ["", ", low", ", high"]
                .map(|end| figures[&format!("share: {policy}, {mode}{end}")]);
            let case = format!("{policy}, {mode} (quartiles {low:.2} and {high:.2})");
            at_least(format!("IOPS against `static`, 512 KiB span: {case}"), share, limit);
        }
        let [slow, fast] =
            ["static", "tracked"].map(|policy| figures[&format!("start: {policy}, {mode}")]);
        at_least(
            format!(
                "start with a 1 GiB span, `static` ({slow:.2} s) over `tracked` ({fast:.2} s): {mode}"
            ),
            slow / fast,
            10.0,
        );
    }
    table(&["measure", "value", "target", ""], rows)
}

fn engines(figures: &Figures) -> String {
    let ours = [
        ("floor", "floor"),
        ("null", "null"),
        ("nvfio", "iommufd"),
        ("nvfio, no shadow doorbells", "no shadow doorbells"),
    ];
    let row = |(name, counted): (&str, &str)| {
        let iops = SHAPES
            .map(|(shape, _)| format!("{:.1}k", figures[&format!("iops: {name}, {shape}")] / 1e3));
        [name.into(), format!("{:.0}", instructions(figures, counted))]
            .into_iter()
            .chain(iops)
            .collect()
    };
    let rows = ours.into_iter().chain(KERNEL_ENGINES.map(|engine| (engine.0, engine.0))).map(row);
    table(&["engine", "instructions per I/O", "IOPS, depth 1", "depth 32", "batched"], rows)
}

fn policies(figures: &Figures) -> String {
    let cases: Vec<_> =
        SPANS.iter().flat_map(|span| MODES.map(|mode| format!("{mode}, {span}"))).collect();
    let row = |(policy, _)| {
        let share = |case| {
            let [iops, base] =
                [policy, "static"].map(|policy| figures[&format!("iops: {policy}, {case}")]);
            format!("{:.0}% ({:.1}k)", 100.0 * iops / base, iops / 1e3)
        };
        [String::from(policy)].into_iter().chain(cases.iter().map(share)).collect()
    };
    let header: Vec<_> = ["policy"].into_iter().chain(cases.iter().map(String::as_str)).collect();
    table(&header, POLICIES.map(row))
}

pub(crate) fn report(figures: &Figures) -> String {
    let platform = shell(
        "echo $(grep -m1 'model name' /proc/cpuinfo | cut -d: -f2), $(nproc) CPUs, \
         $(qemu-system-x86_64 --version | head -1 | cut -d' ' -f1,4), $(fio --version), $(date +%F)",
    );
    format!(
        "# The engine's benchmark\n\n\
         **Emulated**: all but the driver alone ran in QEMU without KVM, and say nothing about hardware.\n\
         Made by `scripts/bench` on {platform}. [The method](../docs/performance.md).\n\n\
         ## Targets\n\n{}\n\
         The driver alone, with its simulated controller on the same core: {:.1} million IOPS.\n\n\
         ## Engines\n\n{}\n\
         ## Policies\n\nIOPS as a share of `static`'s, by mode and span.\n\n{}",
        targets(figures),
        figures["iops: driver alone"] / 1e6,
        engines(figures),
        policies(figures),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gate_takes_noise_and_stops_fifty_instructions() {
        let with = |value| Figures::from([("instructions above the floor: vfio".into(), value)]);
        assert!(holds(&with(195.0), &with(180.0)));
        assert!(!holds(&with(230.0), &with(180.0)));
        assert!(!holds(&Figures::new(), &with(180.0)));
    }
}
