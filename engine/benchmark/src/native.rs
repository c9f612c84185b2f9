//! The driver alone, on this machine, against a simulated controller that moves no data.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use nvfio_testkit::run;

use crate::figures::Figures;

fn program() -> PathBuf {
    std::env::current_exe().expect("a path").with_file_name("driver-alone")
}

/// By the difference of two runs, since the doorbells of the set-up turn the count on too.
pub(crate) fn count() -> Figures {
    const IOS: u32 = 64_000;
    let each = (instructions(2 * IOS) - instructions(IOS)) / f64::from(IOS);
    Figures::from([("instructions: driver alone".into(), each)])
}

/// Callgrind counts inside the loop, and stops counting while the simulator is being called.
fn instructions(ios: u32) -> f64 {
    let output = tempfile::NamedTempFile::new().expect("a scratch file");
    let mut callgrind = Command::new("valgrind");
    callgrind.args([
        "--tool=callgrind",
        "--toggle-collect=*drive_queue*",
        "--toggle-collect=*Doorbell*call*",
    ]);
    callgrind.arg(format!("--callgrind-out-file={}", output.path().display()));
    run(callgrind.arg(program()).arg(ios.to_string())).succeeded();
    let profile = fs::read_to_string(&output).expect("callgrind's output");
    let total =
        profile.lines().find_map(|line| line.strip_prefix("summary: ")?.parse::<f64>().ok());
    total.filter(|&total| total > 10.0 * f64::from(ios)).expect("callgrind found the loop")
}

/// The simulator's own time is part of this.
pub(crate) fn time() -> Figures {
    let output = run(Command::new(program()).arg("16000000"));
    let iops =
        output.succeeded().stdout.trim().trim_end_matches(" IOPS").parse().expect("a number");
    Figures::from([("iops: driver alone".into(), iops)])
}
