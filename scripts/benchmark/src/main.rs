//! What the engine itself costs. `scripts/bench` says how to run it.
//!
//! The parts that need a drive run in a guest: this program starts itself there, and prints their
//! figures as JSON.

mod counted;
mod native;
mod table;
mod timed;
mod workload;

use std::collections::BTreeMap;
use std::fs;
use std::process::ExitCode;

use nvfio_testkit::{nvfio, repository, run};

/// Measured values by name.
type Figures = BTreeMap<String, f64>;

const BASELINE: &str = "results/bench-baseline.json";
const REPORT: &str = "results/bench.md";

fn in_guest(part: &str, options: &[&str], drives: usize) -> Figures {
    eprintln!("nvfio: measuring in the guest: {part}");
    let mut vm = nvfio();
    vm.arg("vm").args(options).args(["--drive", "null"].repeat(drives)).arg("--");
    let guest = run(vm.arg(std::env::current_exe().expect("a path")).arg(part));
    serde_json::from_str(&guest.succeeded().stdout).expect("figures")
}

/// The figures that do not depend on how fast or how busy this machine is.
fn exact_figures() -> Figures {
    let memory = ["--count", "--hugepages-1g", "0", "--hugepages-2m", "540"];
    in_guest("counted", &memory, counted::DRIVES).into_iter().chain(native::count()).collect()
}

/// Waiting for a busy host only ever adds instructions, so the lesser count is the truer.
fn least(one: Figures, other: &Figures) -> Figures {
    one.into_iter().map(|(name, value)| (name.clone(), value.min(other[&name]))).collect()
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
        Some("--update-baseline") => write(BASELINE, &to_json(&table::gated(&exact_figures()))),
        Some("--check") => {
            let baseline = fs::read_to_string(repository().join(BASELINE)).expect("the baseline");
            let baseline = serde_json::from_str(&baseline).expect("a valid baseline");
            let holds = |figures: &Figures| table::holds(&table::gated(figures), &baseline);
            let first = exact_figures();
            if !holds(&first) && !holds(&least(first, &exact_figures())) {
                eprintln!(
                    "nvfio: the engine got dearer. If that is meant: scripts/bench --update-baseline"
                );
                return ExitCode::FAILURE;
            }
        }
        None => {
            let mut figures = exact_figures();
            figures.extend(in_guest("counted-others", &["--count"], 1));
            figures.extend(in_guest("timed", &["--no-kvm"], 1));
            figures.extend(native::time());
            let report = table::report(&figures);
            print!("{report}");
            write(REPORT, &report);
        }
        Some(_) => {
            eprintln!("usage: scripts/bench [--check | --update-baseline]");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
