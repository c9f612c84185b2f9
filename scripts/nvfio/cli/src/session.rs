//! What `study`, `sweep` and `iotlb` share: where they run, and what is printed before and after.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};
use nvfio_host::process::INTERRUPTED;
use nvfio_measure::{
    Call, Caller, CpuList, Design, Ending, Executor, GuestExecutor, GuestOptions, HostOptions,
    HostsExecutor, Inputs, LocalExecutor, Order,
};
use nvfio_report::{Origin, holds_hosts, holds_run, report};
use nvfio_util::tell;

use crate::output::print;
use crate::version::VERSION;

#[derive(Args)]
#[command(group(ArgGroup::new("where").required(true).multiple(true).args(["devices", "vm"])))]
pub(crate) struct Session {
    /// The drives: a PCI address with an optional /NSID, a node such as /dev/nvme0n1, or sim
    #[arg(long = "device", value_name = "DEV", num_args = 1.., value_delimiter = ',')]
    devices: Vec<String>,

    /// Run on emulated drives in a QEMU guest
    #[arg(long, conflicts_with = "devices")]
    vm: bool,

    /// Allow writes, trims and preconditioning, which destroy what is on the drives. With serials,
    /// only on the drives that have them
    #[arg(long, value_name = "SERIALS", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    destroy_data: Option<Vec<String>>,

    /// CPUs for the jobs, such as 2-5,8 [default: those near each drive]
    #[arg(long, value_name = "CPUS")]
    pin: Option<CpuList>,

    /// The result folder [default: nvfio-NAME-DATE-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Your own name for what is measured, such as a commit. `nvfio trend` shows it
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,

    /// Fail also when a cell cannot run on this machine
    #[arg(long)]
    require_all: bool,

    /// Show the cells, the fio commands and the expected time, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// The plugin, where it is neither beside the command nor installed
    #[arg(long, value_name = "PATH")]
    engine: Option<PathBuf>,

    /// In an agent.
    #[arg(skip)]
    pub(crate) call: Option<Call>,

    #[command(flatten)]
    pub(crate) guest: GuestOptions,
}

impl Session {
    fn devices(&self) -> &[String] {
        let own = self.call.as_ref().map(|call| &call.devices).filter(|own| !own.is_empty());
        own.unwrap_or(&self.devices)
    }

    pub(crate) fn may_write(&self) -> bool {
        self.destroy_data.is_some()
    }

    /// What the flags say of the drives. A named drive may still turn out to be emulated.
    pub(crate) fn origin(&self) -> Origin {
        match (self.devices().iter().any(|device| device == "sim"), self.vm) {
            (true, _) => Origin::Simulated,
            (false, true) => Origin::Emulated,
            (false, false) => Origin::Hardware,
        }
    }

    /// `--device` takes every word that follows it, a job file too.
    pub(crate) fn take_file_after_devices(&mut self) -> Option<PathBuf> {
        let follows_one = self.devices.len() > 1;
        self.devices.pop_if(|last| follows_one && Path::new(last).is_file()).map(PathBuf::from)
    }

    /// See [`GuestOptions::check_unassigned`].
    pub(crate) fn check_unassigned(&self) -> Result<()> {
        self.guest.check_unassigned(self.vm)
    }

    /// `None` unless the command is to run on the hosts of `options`, and is not already on one.
    pub(crate) fn hosts(
        &self,
        options: HostOptions,
        resumes: bool,
        inputs: impl FnOnce() -> Result<Inputs>,
    ) -> Result<Option<HostsExecutor>> {
        let (names_devices, uses_guest) = (!self.devices.is_empty(), self.vm);
        let inputs = (options.is_given() && self.call.is_none()).then(inputs).transpose()?;
        Ok(inputs.map(|inputs| HostsExecutor {
            options,
            inputs,
            resumes,
            names_devices,
            uses_guest,
        }))
    }

    /// Runs the experiment on any `hosts`, or else where the flags say. `name` is that of its job.
    pub(crate) fn run(
        &self,
        name: &str,
        hosts: Option<HostsExecutor>,
        design: Design,
    ) -> Result<Measured> {
        let (call, pin) = (self.call.as_ref(), self.pin.clone());
        let executor: Box<dyn Executor> = match hosts {
            Some(hosts) => Box::new(hosts),
            None if self.vm && call.is_none_or(|call| !call.is_in_guest) => {
                Box::new(GuestExecutor { options: self.guest.clone(), pin })
            }
            None => Box::new(LocalExecutor {
                devices: self.devices().into(),
                pin,
                assigning: self.guest.for_assigning(),
                guest_drives: self.guest.drives.clone(),
            }),
        };
        let here = || Caller::here(self.out.clone().unwrap_or_else(|| new_folder(name)));
        let mut caller = call.map_or_else(here, |call| call.caller.clone());
        let order = Order {
            caller: &mut caller,
            call,
            label: self.label.clone(),
            engine: self.engine.as_deref(),
            destroy_data: self.destroy_data.as_deref(),
            is_dry_run: self.dry_run,
            requires_all: self.require_all,
            version: VERSION,
        };
        Ok(Measured { ending: executor.execute(order, design)?, caller })
    }
}

/// A run that has ended, and has no report yet.
pub(crate) struct Measured {
    pub(crate) ending: Ending,
    caller: Caller,
}

impl Measured {
    /// `how_to_go_on` words that for a run which has ended early.
    pub(crate) fn report(self, how_to_go_on: fn(&Caller) -> String) -> Result<ExitCode> {
        let out = &self.caller.out;
        let print_report = || print(report(out)?.terminal());
        let report_so_far = || {
            if let Some(Err(error)) = (holds_run(out) || holds_hosts(out)).then(print_report) {
                let out = out.display();
                tell(format_args!(
                    "nvfio: {error:#}. What was measured is kept, for: nvfio report {out}"
                ));
            }
            how_to_go_on(&self.caller)
        };
        match self.ending {
            Ending::Planned(plan) => print(plan)?,
            Ending::Finished(None) => print_report()?,
            Ending::Finished(Some(shortfall)) => print_report().and_then(|()| bail!(shortfall))?,
            Ending::Stopped(error) => bail!("{error}\nnvfio: {}", report_so_far()),
            Ending::Interrupted => {
                tell(format_args!("nvfio: interrupted. {}", report_so_far()));
                return Ok(INTERRUPTED.into());
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub(crate) fn how_to_resume(Caller { command, out, .. }: &Caller) -> String {
    let out = out.to_string_lossy();
    let is_replaced = |word: &str| word == "--resume" || word.split('=').next() == Some("--out");
    let pairs = command.iter().zip(std::iter::once("").chain(command.iter().map(String::as_str)));
    let kept = pairs.filter(|&(word, previous)| !is_replaced(word) && previous != "--out");
    let words = kept.map(|(word, _)| word.as_str()).chain(["--out", &out, "--resume"]);
    format!("To go on: {}", shlex::try_join(words).unwrap_or_default())
}

pub(crate) fn new_folder(name: &str) -> PathBuf {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let stamp = now.replace(['-', ':', 'Z'], "").replace('T', "-");
    format!("nvfio-{name}-{stamp}").into()
}
