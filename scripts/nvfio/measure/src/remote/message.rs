//! What the caller and a host say to each other.

use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::executor::AtStake;

/// Each side's first line. The number changes with the messages.
pub(super) const GREETING: &str = "nvfio host protocol 1";

/// In the order in which they are sent.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    /// To the host: a job file or suite, which is the body.
    Input(PathBuf),
    /// To the host: see whether this command could run, and change nothing.
    Check { arguments: Vec<String>, command: Vec<String>, devices: Vec<String> },
    /// From the host.
    Ready(Readiness),
    /// Either way: a file of the result folder, which is the body.
    Record(String),
    /// To the host.
    Start,
    /// To the host: end as after Ctrl-C.
    Stop,
    /// From the host, once its drives are back: the command's exit status, unless it was killed.
    Ended(Option<i32>),
}

/// What a host's check found.
#[derive(Debug, Deserialize, Serialize)]
pub struct Readiness {
    pub at_stake: Vec<AtStake>,
    /// With `--dry-run`.
    pub plan: Option<String>,
}

/// What the command is told, beside the user's own arguments, when it runs for another machine.
#[derive(Clone, Deserialize, Serialize)]
pub struct OnHost {
    /// As the user typed it.
    pub command: Vec<String>,
    /// In place of `--device`, unless empty.
    pub devices: Vec<String>,
    pub out: PathBuf,
    /// It is only to print its [`Readiness`].
    pub only_checks: bool,
}

impl FromStr for OnHost {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(json)
    }
}
