//! The folder in which fio finds its job and leaves its results.

use std::path::Path;
use std::{fmt, fs, io};

use anyhow::Result;

/// It cannot be written. That is no fault of a cell, and no other could run either.
#[derive(Debug)]
pub(crate) struct NoScratchSpace(io::Error);

impl From<io::Error> for NoScratchSpace {
    fn from(error: io::Error) -> Self {
        Self(error)
    }
}

impl fmt::Display for NoScratchSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let folder = std::env::temp_dir();
        write!(
            f,
            "cannot write fio's files in {}: {}. Make room there, or name another folder in TMPDIR",
            folder.display(),
            self.0
        )
    }
}

impl std::error::Error for NoScratchSpace {}

/// fio does not say when it could not write all of its results. So some room must be left after it.
pub(crate) fn check_room(folder: &Path) -> Result<(), NoScratchSpace> {
    let probe = folder.join("room");
    Ok(fs::write(&probe, [0; 4096]).and_then(|()| fs::remove_file(&probe))?)
}
