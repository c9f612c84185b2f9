//! The driver alone, on this machine, against a simulated controller that moves no data.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use nvfio_testkit::run;

use crate::figures::Figures;

fn program() -> PathBuf {
    std::env::current_exe().expect("a path").with_file_name("driver-alone")
}

/// Callgrind counts inside the loop, and stops counting while the simulator is being called.
pub(crate) fn count() -> Figures {
    const IOS: u32 = 64_000;
    let output = tempfile::NamedTempFile::new().expect("a scratch file");
    let mut callgrind = Command::new("valgrind");
    callgrind.args([
        "--tool=callgrind",
        "--toggle-collect=*drive_queue*",
        "--toggle-collect=*Doorbell*call*",
        // Setting the controller up rings doorbells too.
        "--zero-before=*drive_queue*",
    ]);
    callgrind.arg(format!("--callgrind-out-file={}", output.path().display()));
    run(callgrind.arg(program()).arg(IOS.to_string())).succeeded();
    let profile = fs::read_to_string(&output).expect("callgrind's output");
    let total =
        profile.lines().find_map(|line| line.strip_prefix("summary: ")?.parse::<f64>().ok());
    let total = total.filter(|&total| total > 0.0).expect("callgrind found the loop");
    Figures::from([("instructions: driver alone".into(), total / f64::from(IOS))])
}

/// The simulator's own time is part of this.
pub(crate) fn time() -> Figures {
    let output = run(Command::new(program()).arg("16000000"));
    let iops =
        output.succeeded().stdout.trim().trim_end_matches(" IOPS").parse().expect("a number");
    Figures::from([("iops: driver alone".into(), iops)])
}
