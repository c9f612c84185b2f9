//! What the engine itself costs. `scripts/bench` says how to run it.
//!
//! The parts that need a drive run in a guest: this program starts itself there, and prints their
//! figures as JSON.

mod cases;
mod counted;
mod figures;
mod gate;
mod native;
mod reuse;
mod table;
mod targets;
mod timed;
mod workload;

use std::fs;
use std::process::ExitCode;

use nvfio_testkit::{nvfio, repository, run};

use crate::figures::Figures;

const BASELINE: &str = "results/bench-baseline.json";
const REPORT: &str = "results/bench.md";

fn in_guest(part: &str, options: &[&str], drives: &[&str]) -> Figures {
    eprintln!("nvfio: measuring in the guest: {part}");
    let mut vm = nvfio();
    vm.arg("vm").args(options).args(drives.iter().flat_map(|drive| ["--drive", drive])).arg("--");
    let guest = run(vm.arg(std::env::current_exe().expect("a path")).arg(part));
    serde_json::from_str(&guest.succeeded().stdout).expect("figures")
}

/// The figures that do not depend on how fast or how busy this machine is.
fn exact_figures() -> Figures {
    let memory = ["--count", "--hugepages-1g", "1", "--hugepages-2m", "540"];
    in_guest("counted", &memory, &cases::DRIVES).into_iter().chain(native::count()).collect()
}

/// Waiting for a busy host only ever adds instructions, so the lesser count is the truer.
fn least(one: Figures, other: &Figures) -> Figures {
    one.into_iter().map(|(name, value)| (name.clone(), value.min(other[&name]))).collect()
}

/// Exact figures, measured a second time unless `passes` takes the first, and whether it took them.
fn judged(passes: impl Fn(&Figures) -> bool) -> (Figures, bool) {
    let first = exact_figures();
    if passes(&first) {
        return (first, true);
    }
    let figures = least(first, &exact_figures());
    let has_passed = passes(&figures);
    (figures, has_passed)
}

fn write(name: &str, text: &str) {
    let path = repository().join(name);
    fs::create_dir_all(path.with_file_name("")).expect("the results folder");
    fs::write(path, text).expect("a file in results/");
    eprintln!("nvfio: wrote {name}");
}

fn to_json(figures: &Figures) -> String {
    serde_json::to_string_pretty(figures).expect("numbers") + "\n"
}

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("counted") => print!("{}", to_json(&counted::measure())),
        Some("counted-others") => print!("{}", to_json(&counted::measure_others())),
        Some("timed") => print!("{}", to_json(&timed::measure())),
        Some("--update-baseline") => write(BASELINE, &to_json(&gate::gated(&exact_figures()))),
        Some("--check") => {
            let baseline = fs::read_to_string(repository().join(BASELINE)).expect("the baseline");
            let baseline = serde_json::from_str(&baseline).expect("a valid baseline");
            let passes = |figures: &Figures| {
                gate::holds(&gate::gated(figures), &baseline)
                    & gate::meets(&targets::counts(figures))
            };
            if !judged(passes).1 {
                eprintln!(
                    "nvfio: the engine got dearer. If that is meant, and within the targets: \
                     scripts/bench --update-baseline"
                );
                return ExitCode::FAILURE;
            }
        }
        None => {
            let (mut figures, are_met) = judged(|figures| gate::meets(&targets::counts(figures)));
            figures.extend(in_guest("counted-others", &["--count"], &["null"]));
            figures.extend(in_guest("timed", &["--no-kvm"], &["null"]));
            figures.extend(native::time());
            let report = table::report(&figures);
            print!("{report}");
            write(REPORT, &report);
            if !(are_met && gate::meets(&targets::counts_of_others(&figures))) {
                eprintln!("nvfio: a count misses its target");
                return ExitCode::FAILURE;
            }
        }
        Some(_) => {
            eprintln!("usage: scripts/bench [--check | --update-baseline]");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
