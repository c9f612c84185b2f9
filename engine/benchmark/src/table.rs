//! The report: results/bench.md.

use nvfio_testkit::shell;

use crate::figures::Figures;
use crate::targets::{self, Target};
use crate::timed::{MODES, POLICIES, SHAPES};
use crate::workload::{KERNEL_ENGINES, OWN_ENGINES};

fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header =
        [header.iter().map(|&name| name.into()).collect(), vec!["---".into(); header.len()]];
    header
        .into_iter()
        .chain(rows)
        .map(|row: Vec<String>| format!("| {} |\n", row.join(" | ")))
        .collect()
}

fn targets(targets: impl IntoIterator<Item = Target>) -> String {
    let row = |target: Target| {
        let verdict = if target.is_met() { "met" } else { "**missed**" };
        vec![target.measure.clone(), target.value(), target.bound(), verdict.into()]
    };
    table(&["measure", "value", "target", ""], targets.into_iter().map(row))
}

fn engines(figures: &Figures) -> String {
    let row = |name: &str| {
        let mut row =
            vec![name.into(), format!("{:.0}", figures[&format!("instructions: {name}")])];
        let iops = |(shape, _)| format!("{:.1}k", figures[&format!("iops: {name}, {shape}")] / 1e3);
        row.extend(SHAPES.map(iops));
        row
    };
    let names = [
        ["floor", "null"].as_slice(),
        &OWN_ENGINES.map(|it| it.0),
        &KERNEL_ENGINES.map(|it| it.name),
    ]
    .concat();
    let rows = names.into_iter().map(row);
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
         Made by `scripts/bench` on {platform}. [The method](README.md#the-benchmark).\n\n\
         ## Counts\n\nInstructions above the floor for each I/O, unless a row says otherwise.\n\n{}\n\
         ## Other targets\n\n{}\n\
         The driver alone, with its simulated controller on the same core: {:.1} million IOPS.\n\n\
         ## Engines\n\n{}\n\
         ## Policies\n\nIOPS as a share of `static`'s, on a span of 512 KiB.\n\n{}",
        targets(targets::counts(figures)),
        targets([targets::share_of_null(figures)].into_iter().chain(targets::timed(figures))),
        figures["iops: driver alone"] / 1e6,
        engines(figures),
        policies(figures),
    )
}
