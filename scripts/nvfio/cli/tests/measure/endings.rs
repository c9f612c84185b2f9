//! A sweep that is disturbed loses no finished work.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use nvfio_testkit::{eventually, nvfio};

use crate::workspace::Workspace;

/// `exitall` gives each run a fio of its own, so that they end one by one.
const JOB: &str = "[a] rw=randread time_based runtime=300ms exitall";

/// Starts a sweep as a shell does, in a process group of its own. `signals` is an option of `env`.
fn start(here: &Workspace, signals: &str, arguments: &str) -> Child {
    let mut sweep = Command::new("env");
    sweep.args(["--default-signal", signals]).arg(nvfio().get_program());
    sweep.args(["sweep", "job.fio", "--out", "out"]).args(arguments.split_whitespace());
    sweep.current_dir(here.path("")).process_group(0);
    sweep.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Signals the sweep and its children, as a terminal does, once it has finished this repeat.
fn signal_after(here: &Workspace, repeat: u32, sweep: &mut Child, signal: Signal) {
    eventually(|| {
        assert_eq!(sweep.try_wait().unwrap(), None, "the sweep ended by itself");
        here.path(&format!("out/runs/001-{repeat}.fio.json")).exists().then_some(())
    });
    killpg(Pid::from_raw(sweep.id().cast_signed()), signal).unwrap();
}

fn assert_interrupted(here: &Workspace, ending: &Output, command: &str) {
    let [stdout, stderr] = [&ending.stdout, &ending.stderr].map(|it| String::from_utf8_lossy(it));
    assert_eq!(ending.status.code(), Some(130), "{stderr}");
    let hint = format!("To go on: nvfio sweep job.fio {command} --out out --resume");
    assert!(stderr.contains(&hint) && stdout.contains("Report: out/"), "{stdout}{stderr}");
    assert_ne!(here.rows("out/summary.csv")[0]["iops"], "");
}

#[test]
fn an_interrupted_sweep_reports_and_ignored_signals_stay_ignored() {
    let here = Workspace::with_job(JOB);
    let arguments = "--device sim --repeat 1000";
    let mut sweep = start(&here, "--ignore-signal=HUP,INT", arguments);
    for (repeat, signal) in [(1, Signal::SIGHUP), (2, Signal::SIGINT), (4, Signal::SIGTERM)] {
        signal_after(&here, repeat, &mut sweep, signal);
    }
    assert_interrupted(&here, &sweep.wait_with_output().unwrap(), arguments);
}

#[test]
fn the_same_holds_in_the_guest() {
    let here = Workspace::with_job(JOB);
    let arguments = "--vm --cpus 1 --modes vfio --page-sizes 4k --repeat 1000";
    let mut sweep = start(&here, "--ignore-signal=HUP", arguments);
    signal_after(&here, 1, &mut sweep, Signal::SIGHUP);
    signal_after(&here, 3, &mut sweep, Signal::SIGINT);
    assert_interrupted(&here, &sweep.wait_with_output().unwrap(), arguments);
}

#[test]
fn a_sweep_whose_output_nobody_reads_runs_to_its_end() {
    for place in ["--device sim", "--vm --cpus 1 --modes vfio"] {
        let here = Workspace::with_job("[a] ioengine=libaio rw=read size=64k");
        let mut sweep = start(&here, "--", &format!("{place} --page-sizes 4k --repeat 2"));
        drop((sweep.stdout.take(), sweep.stderr.take()));
        assert_eq!(sweep.wait().unwrap().code(), Some(0), "{place}");
        assert_eq!(here.summary("out", "repeats"), ["2"]);
    }
}
