//! What these tests share.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use nvfio_testkit::{Finished, nvfio, run};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const FIRST: &str = "0000:01:00.0";
pub(crate) const SECOND: &str = "0000:02:00.0";
/// The user and group `nobody`.
pub(crate) const NOBODY: u32 = 65534;

/// Runs `nvfio` with these space-separated arguments.
#[track_caller]
pub(crate) fn command(arguments: &str) -> Finished {
    run(nvfio().args(arguments.split_whitespace()))
}

#[track_caller]
pub(crate) fn command_as_nobody(arguments: &str) -> Finished {
    run(nvfio().args(arguments.split_whitespace()).uid(NOBODY).gid(NOBODY))
}

#[track_caller]
pub(crate) fn json(finished: &Finished) -> Value {
    serde_json::from_str(&finished.stdout).unwrap_or_else(|error| panic!("{error}: {finished}"))
}

/// A space-separated list of options of `nvfio vm`.
pub(crate) fn options(list: &str) -> Vec<&str> {
    list.split_whitespace().collect()
}

#[track_caller]
pub(crate) fn read(path: impl AsRef<std::path::Path>) -> String {
    fs::read_to_string(path).unwrap().trim().to_owned()
}

pub(crate) fn folder_with_mode(mode: u32) -> TempDir {
    tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempdir().unwrap()
}
