//! The suites are built into the command, and cargo does not see that by itself.

fn main() {
    println!("cargo::rerun-if-changed=../../../fio-jobs");
}
