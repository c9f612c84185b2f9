//! QEMU's trace, read inside the guest while it grows.

use std::fs;
use std::path::PathBuf;

use crate::guest::{in_guest, on_host};
use crate::process::repository;

/// The events of one kind that QEMU has logged.
pub struct Trace(PathBuf);

impl Trace {
    /// How many of them so far have `words` in their line.
    pub fn count(&self, words: &str) -> usize {
        let log = fs::read_to_string(&self.0).expect("QEMU's trace");
        log.lines().filter(|line| line.contains(words)).count()
    }
}

/// Like [`in_guest`], with QEMU logging `event`, which no other test may trace.
#[track_caller]
pub fn in_traced_guest(event: &str, vm_options: &[&str], body: impl FnOnce(Trace)) {
    let folder = repository().join("target/tmp/traces");
    if on_host() {
        fs::create_dir_all(&folder).expect("a folder for traces");
    }
    let file = folder.join(event.trim_end_matches('*'));
    let [share, path] = [&folder, &file].map(|path| path.to_string_lossy().into_owned());
    let tracing = ["--share", &share, "--trace", event, "--trace-file", &path];
    in_guest(&[&tracing, vm_options].concat(), || body(Trace(file)));
}
