//! The report: results/bench.md.

use nvfio_testkit::shell;

use crate::cases;
use crate::figures::{Figures, instructions};
use crate::targets::{self, Target};
use crate::timed::{MODES, POLICIES, SHAPES};
use crate::workload::KERNEL_ENGINES;

fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header =
        [header.iter().map(|&name| name.into()).collect(), vec!["---".into(); header.len()]];
    header
        .into_iter()
        .chain(rows)
        .map(|row: Vec<String>| format!("| {} |\n", row.join(" | ")))
        .collect()
}

fn targets(figures: &Figures) -> String {
    let row = |target: Target| {
        let verdict = if target.is_met() { "met" } else { "**missed**" };
        vec![target.measure.clone(), target.value(), target.bound(), verdict.into()]
    };
    let all = [targets::counts, targets::counts_of_others, targets::timed];
    table(&["measure", "value", "target", ""], all.iter().flat_map(|each| each(figures)).map(row))
}

fn engines(figures: &Figures) -> String {
    let plain = cases::plain("iommufd");
    let ours = [
        ("floor", "floor"),
        ("null", "null"),
        ("nvfio", &plain),
        ("nvfio, shadow doorbells", &plain),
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
    let row = |(policy, _)| {
        let share = |case| {
            let [iops, base] =
                [policy, "static"].map(|policy| figures[&format!("iops: {policy}, {case}")]);
            format!("{:.0}% ({:.1}k)", 100.0 * iops / base, iops / 1e3)
        };
        [String::from(policy)].into_iter().chain(MODES.map(share)).collect()
    };
    table(&["policy", MODES[0], MODES[1]], POLICIES.map(row))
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
         ## Policies\n\nIOPS as a share of `static`'s, on a span of 512 KiB.\n\n{}",
        targets(figures),
        figures["iops: driver alone"] / 1e6,
        engines(figures),
        policies(figures),
    )
}
