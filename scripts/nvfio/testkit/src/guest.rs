//! Runs part of a test inside the guest, by starting the same test there.

use crate::process::{nvfio, run};

const MARKER: &str = "NVFIO_TEST_IN_GUEST";

/// False in the copy of a test that runs in the guest.
pub fn on_host() -> bool {
    std::env::var_os(MARKER).is_none()
}

/// Boots a guest with these options of `nvfio vm` and runs `body` in it, as root.
///
/// It has one CPU unless they say otherwise. Tests run side by side, and where guests have more
/// CPUs than the host, each spins on its other one and takes three times as long.
#[track_caller]
pub fn in_guest(vm_options: &[&str], body: impl FnOnce()) {
    if on_host() {
        run_in_guest(vm_options);
    } else {
        body();
    }
}

/// Runs the calling test again in a guest and returns what it printed there. For tests with work
/// on both sides, which branch on [`on_host`].
#[track_caller]
pub fn run_in_guest(vm_options: &[&str]) -> String {
    let thread = std::thread::current();
    let test = thread.name().expect("the test harness names its threads");
    let one_cpu =
        (!vm_options.contains(&"--cpus") && !vm_options.contains(&"--count")).then_some("--cpus=1");
    let guest = run(nvfio()
        .arg("vm")
        .args(one_cpu)
        .args(vm_options)
        .args(["--", "env", &format!("{MARKER}=1"), "RUST_BACKTRACE=0"])
        .arg(std::env::current_exe().expect("the test program has a path"))
        .args([test, "--exact", "--nocapture", "--include-ignored"]));
    guest.succeeded().said(&["test result: ok. 1 passed"]);
    print!("{}", guest.stdout);
    guest.stdout
}

/// In the guest: takes drive `number`, from 1, for `mode`.
#[track_caller]
pub fn bind(number: u32, mode: &str) {
    run(nvfio().args(["bind", &format!("0000:{number:02x}:00.0"), "--mode", mode])).succeeded();
}

/// In the guest: gives drive `number` back to the kernel.
#[track_caller]
pub fn release(number: u32) {
    run(nvfio().args(["release", &format!("0000:{number:02x}:00.0")])).succeeded();
}
