//! What the engine itself costs. `scripts/bench` says how to run it.
//!
//! The parts that need a drive run in a guest: this program starts itself there, and prints their
//! figures as JSON.

mod counted;
mod figures;
mod gate;
mod reuse;
mod rows;
mod table;
mod targets;
mod timed;
mod workload;

use std::ffi::OsStr;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use nvfio_testkit::{nvfio, repository, run};

use crate::figures::Figures;
use crate::rows::CountedCase;

const BASELINE: &str = "results/bench-baseline.json";
const REPORT: &str = "results/bench.md";

/// Runs this program with `arguments` in a guest that has these `options` of `nvfio vm`.
fn in_guest(options: &[impl AsRef<OsStr>], arguments: &[&str]) -> Figures {
    eprintln!("nvfio: measuring in the guest: {}", arguments[0]);
    let program = env::current_exe().expect("a path");
    let mut guest = nvfio();
    guest.arg("vm").args(options).arg("--").arg(program).args(arguments).stderr(Stdio::inherit());
    let guest = run(&mut guest);
    serde_json::from_str(&guest.succeeded().stdout).expect("figures")
}

fn count(rows: &[&CountedCase]) -> Figures {
    let names = rows.iter().map(|row| row.name.as_str());
    in_guest(&counted::guest_options(rows), &Vec::from_iter(["counted"].into_iter().chain(names)))
}

/// The counts of `rows`, and whether all pass the gate. Those that fail are measured once more:
/// waiting for a busy host only ever adds instructions, so the lesser count is the truer.
fn judge(rows: &[&CountedCase], baseline: &Figures) -> (Figures, bool) {
    let mut counts = count(rows);
    let failed = gate::failures(rows, &counts, baseline);
    if !failed.is_empty() {
        for (name, again) in count(&failed) {
            counts.entry(name).and_modify(|first| *first = again.min(*first));
        }
    }
    let have_passed = gate::failures(&failed, &counts, baseline).is_empty();
    (counts, have_passed)
}

/// Measures everything, and writes the report. False if a count fails the gate.
fn report(rows: &[&CountedCase], baseline: &Figures) -> bool {
    let (mut figures, have_passed) = judge(rows, baseline);
    figures.extend(in_guest(&["--count", "--drive=null"], &["counted-engines"]));
    figures.extend(in_guest(&["--no-kvm", "--drive=null"], &["timed"]));
    let program = env::current_exe().expect("a path").with_file_name("driver-alone");
    let alone = run(Command::new(program).arg("16000000")).succeeded().stdout.trim().parse();
    figures.insert("iops: driver alone".into(), alone.expect("a number"));
    let report = table::report(&figures);
    print!("{report}");
    write(REPORT, &report);
    have_passed && targets::share_of_null(&figures).is_met()
}

fn write(name: &str, text: &str) {
    fs::write(repository().join(name), text).expect("a file in results/");
    eprintln!("nvfio: wrote {name}");
}

fn to_json(figures: &Figures) -> String {
    serde_json::to_string_pretty(figures).expect("numbers") + "\n"
}

fn verdict(has_passed: bool) -> ExitCode {
    if has_passed {
        return ExitCode::SUCCESS;
    }
    eprintln!(
        "nvfio: a count is over its limit or its baseline. If that is meant, and within the \
         limit: scripts/bench --update-baseline"
    );
    ExitCode::FAILURE
}

fn main() -> ExitCode {
    let (arguments, all) = (Vec::from_iter(env::args().skip(1)), rows::all());
    let (action, words) = arguments.split_first().map_or(("", &[][..]), |it| (it.0, it.1));
    let matching = |matches: fn(&str, &str) -> bool| -> Vec<&CountedCase> {
        let is_named = |row: &&CountedCase| words.iter().any(|word| matches(&row.name, word));
        all.iter().filter(|row| words.is_empty() || is_named(row)).collect()
    };
    let rows = matching(|name, word| name.contains(word));
    let baseline = || -> Figures {
        let text = fs::read_to_string(repository().join(BASELINE)).expect("the baseline");
        serde_json::from_str(&text).expect("a valid baseline")
    };
    match action {
        "counted" => print!("{}", to_json(&counted::measure(&matching(|name, word| name == word)))),
        "counted-engines" => print!("{}", to_json(&counted::measure_engines())),
        "timed" => print!("{}", to_json(&timed::measure())),
        "" => return verdict(report(&rows, &baseline())),
        "--check" if !rows.is_empty() => return verdict(judge(&rows, &baseline()).1),
        "--rows" if !rows.is_empty() => drop(gate::failures(&rows, &count(&rows), &baseline())),
        "--update-baseline" if !rows.is_empty() => {
            let mut counts = baseline();
            counts.retain(|name, _| all.iter().any(|row| row.name == *name));
            counts.extend(count(&rows));
            gate::failures(&rows, &counts, &counts);
            write(BASELINE, &to_json(&counts));
        }
        _ => {
            eprintln!("usage: scripts/bench [(--check | --rows | --update-baseline) [WORD...]]");
            eprintln!("Each WORD chooses the rows that have it in their name. The rows are:");
            all.iter().for_each(|row| eprintln!("  {}", row.name));
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
