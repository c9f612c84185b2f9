//! What a caller and its agent say to each other.

use std::ffi::OsString;
use std::io::{IsTerminal, stderr};
use std::path::PathBuf;
use std::time::Duration;

use nvfio_report::{Problem, Settings};
use serde::{Deserialize, Serialize};

/// Each side's first line. The number changes with the messages.
pub(super) const GREETING: &str = "nvfio agent protocol 1";

/// An agent runs either one whole command, or single cells.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    /// To a host: a job file or suite, which is the body.
    Input(PathBuf),
    /// To the agent: run this command, with any `devices` in place of `--device`.
    Command {
        caller: Caller,
        devices: Vec<String>,
    },
    /// From a host, which changes nothing until it is told to start.
    Ready(Readiness),
    /// To or from a host: a file of the result folder, which is the body.
    Record(String),
    /// To a host.
    Start,
    /// To the agent: end as after Ctrl-C.
    Stop,
    /// From the agent, once its drives are back.
    Ended(Ending),

    /// To the agent: run single cells on these targets. It answers with `Taken`.
    Take(Vec<String>),
    Taken,
    /// `pages` has a count for each size. It answers with `Filenames`.
    SetUp {
        cell: Settings,
        pages: Vec<(u64, u64)>,
    },
    /// What fio is to call each target, or why the cell cannot run.
    Filenames(Result<Vec<String>, Problem>),
    /// It answers with `FioExit`.
    Fio {
        program: PathBuf,
        arguments: Vec<OsString>,
        log: PathBuf,
    },
    FioExit(FioExit),

    /// From the agent, in place of any answer.
    Failed(String),
}

/// What the command knows only where the user started it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Caller {
    /// Those to run, the program's name first.
    pub arguments: Vec<OsString>,
    /// The same as the user would repeat it.
    pub command: Vec<String>,
    pub out: PathBuf,
    pub terminal: bool,
}

impl Caller {
    /// That of this process.
    pub fn here(out: PathBuf) -> Self {
        let arguments = std::iter::once("nvfio".into()).chain(std::env::args_os().skip(1));
        let arguments = Vec::from_iter(arguments);
        let command = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        Self { arguments, command, out, terminal: stderr().is_terminal() }
    }

    /// Replaces an argument, or an item in one's list, in the command that is to be repeated.
    pub(crate) fn reword(&mut self, old: &str, new: &str) {
        let replace = |piece: &str| {
            let name = piece.trim_end_matches(['=', ',']);
            format!("{}{}", if name == old { new } else { name }, &piece[name.len()..])
        };
        for word in &mut self.command {
            *word = word.split_inclusive(['=', ',']).map(replace).collect();
        }
    }

    pub(crate) fn trace_file(&self) -> PathBuf {
        self.out.join(".qemu-trace")
    }
}

/// What a host has found before it starts.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Readiness {
    pub(crate) at_stake: Vec<AtStake>,
    /// With `--dry-run`.
    pub(crate) plan: Option<String>,
}

/// A drive whose data a run would destroy.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct AtStake {
    /// Unknown if another tool took the drive from the kernel.
    pub(crate) serial: Option<String>,
    /// With its address, its serial and what it holds.
    pub(crate) description: String,
}

impl AtStake {
    pub(crate) fn is_among(&self, serials: &[String]) -> bool {
        self.serial.as_ref().is_some_and(|serial| serials.contains(serial))
    }
}

/// How a command ended.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It was a dry run, and would do this.
    Planned(String),
    /// With the reason, if its results fall short of what was asked.
    Finished(Option<String>),
    Interrupted,
    /// By this error, after measuring had begun.
    Stopped(String),
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct FioExit {
    pub(crate) wait_status: i32,
    pub(crate) elapsed: Duration,
    pub(crate) drive_warnings: Vec<String>,
}
