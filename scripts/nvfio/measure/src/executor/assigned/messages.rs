//! What the sweep and its agent say to each other, as numbered files in the folder that they share.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use nvfio_report::{Problem, Settings};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Each is answered with a `Result<T, String>`. So is the agent's start, as number 0, with `()`.
#[derive(Deserialize, Serialize)]
pub(super) enum AgentRequest {
    /// `pages` has a count for each size. `T` is [`SetUp`].
    SetUp { cell: Settings, pages: Vec<(u64, u64)> },
    /// `T` is [`Ran`].
    Fio { program: PathBuf, arguments: Vec<OsString>, log: PathBuf },
}

/// What fio is to call each target, or why the cell cannot run.
pub(super) type SetUp = Result<Vec<String>, Problem>;

#[derive(Deserialize, Serialize)]
pub(super) struct Ran {
    pub(super) wait_status: i32,
    pub(super) elapsed: Duration,
    pub(super) drive_warnings: Vec<String>,
}

pub(super) fn request(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("request-{number}"))
}

pub(super) fn reply(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("reply-{number}"))
}

pub(super) fn send(path: &Path, message: &impl Serialize) -> Result<()> {
    let part = path.with_extension("part");
    let sent =
        fs::write(&part, serde_json::to_vec(message)?).and_then(|()| fs::rename(&part, path));
    sent.with_context(|| format!("cannot write {}", path.display()))
}

/// `None` until it is there.
pub(super) fn receive<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    Ok(fs::read(path).ok().map(|bytes| serde_json::from_slice(&bytes)).transpose()?)
}
