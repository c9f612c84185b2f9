//! How the host learns when a job's I/O begins and ends, so that fio's start is not counted as its cost.
//!
//! Each of fio's threads runs a command just before its I/O and just after. That makes a file, and
//! waits until the host has read its counters and removed it.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nvfio_util::names_in;

use crate::fio::invocation::Invocation;

const HOOKS: [&str; 2] = ["exec_prerun", "exec_postrun"];
/// fio appends a redirection with the job's name in it, which the `#` keeps from the shell.
const COMMAND: &str = r#"m="$NVFIO_MARKS/$$"; echo >"$m"; while [ -e "$m" ]; do :; done #"#;

pub(super) struct Marks(PathBuf);

impl Marks {
    pub(super) fn in_folder(shared: &Path) -> Result<Self> {
        let folder = shared.join("marks");
        fs::create_dir(&folder)?;
        Ok(Self(folder))
    }

    /// What to put before the command that starts fio.
    pub(super) fn environment(&self) -> Vec<OsString> {
        let mut folder = OsString::from("NVFIO_MARKS=");
        folder.push(&self.0);
        vec!["env".into(), folder, format!("NVFIO_MARK={COMMAND}").into()]
    }

    /// Leaves a job alone that has commands of its own there.
    pub(super) fn ask_of(run: &mut Invocation) {
        if !run.any(|section| HOOKS.iter().any(|hook| section.get(hook).is_some())) {
            for placed in run.sections.iter_mut().filter(|placed| placed.section.uses_drive()) {
                // A job file cannot hold the command itself.
                HOOKS.iter().for_each(|hook| placed.section.set(hook, "${NVFIO_MARK}"));
            }
        }
    }

    /// Calls `read` if threads are waiting, and then lets them go on.
    pub(super) fn serve(&self, read: impl FnOnce()) {
        // Removing one that is still being made would fail its thread.
        let is_written =
            |name: &String| fs::metadata(self.0.join(name)).is_ok_and(|it| it.len() > 0);
        let waiting: Vec<_> = names_in(&self.0).into_iter().filter(is_written).collect();
        if !waiting.is_empty() {
            read();
        }
        waiting.iter().for_each(|name| drop(fs::remove_file(self.0.join(name))));
    }
}
