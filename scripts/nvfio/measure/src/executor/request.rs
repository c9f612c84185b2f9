//! What an executor is asked, and what it answers.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{IsTerminal, stderr};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use nvfio_host::programs::Fio;
use nvfio_report::Problem;
use nvfio_util::tell;
use serde::{Deserialize, Serialize};

use crate::experiment::Experiment;
use crate::fio::invocation::Invocation;
use crate::fio::placement::TargetDrive;
use crate::plan::Plan;

/// A place where cells run. It changes nothing before `execute`, and puts all back before that ends.
pub trait Executor {
    /// One for each drive, where it is known already.
    fn block_sizes(&self) -> Vec<Option<u64>>;
    /// Whether a study may run cells in a KVM guest, without having been asked to.
    fn allows_guests(&self) -> bool {
        false
    }
    /// The drives as the jobs will find them.
    fn targets(&self, plan: &Plan) -> Result<Vec<TargetDrive>>;
    /// What `execute` would meet, as far as that shows without a change to the machine.
    fn inspect(self: Box<Self>, request: Execution<'_>) -> Result<Inspection>;

    /// Runs the experiment into the caller's result folder.
    fn execute(self: Box<Self>, request: Execution<'_>) -> Result<Ending>;
}

/// An experiment to run, and with what.
pub struct Execution<'a> {
    pub experiment: &'a dyn Experiment,
    /// For the executor's `targets`.
    pub invocations: &'a [Invocation],
    pub caller: &'a Caller,
    pub fio: Fio,
    pub engine: PathBuf,
    /// The user has allowed writes: unless it is empty, only to the drives with these serials.
    pub destroy_data: Option<&'a [String]>,
    /// Of this command, with its commit.
    pub version: &'a str,
    /// The `--drive` flags of the guest that it runs in.
    pub guest_drives: &'a [String],
}

/// Fails unless the user has allowed these drives to be overwritten. `consent` is what `--destroy-data` names.
pub(super) fn confirm_destruction(drives: &[AtStake], consent: Option<&[String]>) -> Result<()> {
    let is_spared =
        |drive: &&AtStake| consent.is_none_or(|it| !it.is_empty() && !drive.is_among(it));
    let spared: Vec<_> = drives.iter().filter(is_spared).map(|it| &*it.description).collect();
    ensure!(
        spared.is_empty(),
        "this run writes, trims or preconditions, and would destroy the data on\n       {}\n       {}",
        spared.join("\n       "),
        consent
            .map_or("Pass --destroy-data to allow that", |_| "--destroy-data names other serials")
    );
    drives.iter().for_each(|drive| tell(format_args!("Overwriting {}", drive.description)));
    Ok(())
}

pub struct Inspection {
    /// For each cell, why it cannot run.
    pub obstacles: Vec<Option<Problem>>,
    pub at_stake: Vec<AtStake>,
}

/// A drive whose data a run would destroy.
#[derive(Debug, Deserialize, Serialize)]
pub struct AtStake {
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

/// How an experiment ended.
pub enum Ending {
    /// For each thing measured, what kept it from being so.
    Finished(Vec<Option<Problem>>),
    /// The same command ran elsewhere, reported, and exited with this status.
    Delegated(u8),
    Interrupted,
    /// By an error, after measuring had begun.
    Stopped(Error),
}

/// What the command knows only where the user started it.
#[derive(Clone, Deserialize, Serialize)]
pub struct Caller {
    pub command: Vec<String>,
    pub out: PathBuf,
    pub label: Option<String>,
    pub terminal: bool,
}

impl Caller {
    /// `addresses` replaces the nodes among the arguments, which may be another drive's by the time
    /// that someone repeats the command.
    pub fn here(out: PathBuf, addresses: &BTreeMap<&str, &str>) -> Self {
        let replace = |piece: &str| {
            let name = piece.trim_end_matches(['=', ',']);
            format!("{}{}", addresses.get(name).unwrap_or(&name), &piece[name.len()..])
        };
        let rewrite = |word: OsString| {
            word.to_string_lossy().split_inclusive(['=', ',']).map(replace).collect()
        };
        let arguments = std::env::args_os().skip(1).map(rewrite);
        let command = std::iter::once("nvfio".to_owned()).chain(arguments).collect();
        Self { command, out, label: None, terminal: stderr().is_terminal() }
    }

    pub fn trace_file(&self) -> PathBuf {
        self.out.join(".qemu-trace")
    }
}

impl FromStr for Caller {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self> {
        // Anywhere else, the guest's PCI addresses are those of real drives.
        ensure!(nvfio_guest::inside().is_some(), "only --vm passes this, to itself in the guest");
        Ok(serde_json::from_str(json)?)
    }
}
