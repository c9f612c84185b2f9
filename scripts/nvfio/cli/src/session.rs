//! What `study`, `sweep` and `iotlb` share: where they run, and what is printed before and after.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Error, Result, anyhow, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};
use nvfio_host::process::INTERRUPTED;
use nvfio_host::programs::{self, Fio};
use nvfio_measure::{
    Caller, CpuList, Ending, Execution, Executor, Experiment, GuestExecutor, GuestOptions,
    HostCommand, HostOptions, HostsEnding, Inputs, Invocation, LocalExecutor, OnHost, Plan,
    Readiness, dry_run,
};
use nvfio_report::{Origin, Problem, holds_run, publish, report, unverified_cells};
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

    #[arg(long, hide = true, requires = "vm")]
    in_guest: Option<Caller>,

    #[arg(long, hide = true)]
    on_host: Option<OnHost>,

    #[command(flatten)]
    pub(crate) guest: GuestOptions,
}

impl Session {
    fn devices(&self) -> &[String] {
        let own = self.on_host.as_ref().map(|host| &host.devices).filter(|own| !own.is_empty());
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

    pub(crate) fn executor(&self) -> Result<Box<dyn Executor>> {
        let pin = self.pin.as_ref();
        Ok(match (self.vm, &self.in_guest) {
            (true, None) => {
                Box::new(GuestExecutor { options: self.guest.clone(), pin: pin.cloned() })
            }
            (true, Some(_)) => Box::new(LocalExecutor::new(
                &self.guest.devices(),
                pin,
                self.guest.for_assigning(),
                true,
            )?),
            (false, _) => Box::new(LocalExecutor::new(
                self.devices(),
                pin,
                self.guest.for_assigning(),
                false,
            )?),
        })
    }

    /// Whether this command is to start itself on `hosts`, and is not already running on one.
    pub(crate) fn delegates_to(&self, hosts: &HostOptions) -> bool {
        hosts.is_given() && self.on_host.is_none()
    }

    /// Runs this same command on `hosts`, and reports on them. `name` is that of its job.
    pub(crate) fn run_on(
        &self,
        hosts: &HostOptions,
        inputs: Inputs,
        name: &str,
        resumes: bool,
    ) -> Result<ExitCode> {
        let out = self.out.clone().unwrap_or_else(|| new_folder(name));
        let order = HostCommand {
            command: Caller::here(out.clone(), &BTreeMap::new()).command,
            inputs,
            out: &out,
            resumes,
            is_dry_run: self.dry_run,
            names_devices: !self.devices.is_empty(),
            uses_guest: self.vm,
            serials: self.destroy_data.as_deref().unwrap_or_default(),
            version: VERSION,
        };
        match hosts.run(&order)? {
            HostsEnding::Planned(plans) => print(plans)?,
            HostsEnding::Interrupted => return Ok(INTERRUPTED.into()),
            HostsEnding::Ran { unfinished, was_interrupted, how_to_go_on } => {
                print(report(&out)?.terminal())?;
                if was_interrupted {
                    tell(format_args!("nvfio: interrupted. {how_to_go_on}"));
                    return Ok(INTERRUPTED.into());
                }
                ensure!(
                    unfinished.is_empty(),
                    "{} did not finish. {how_to_go_on}",
                    unfinished.join(", ")
                );
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Runs `experiment`, and reports on it.
    pub(crate) fn run(
        &self,
        experiment: &dyn Experiment,
        executor: Box<dyn Executor>,
    ) -> Result<ExitCode> {
        let plan = experiment.plan();
        let targets = executor.targets(plan)?;
        let invocations = &Invocation::all(plan, &targets)?;
        let only_checks = self.on_host.as_ref().is_some_and(|host| host.only_checks);
        if self.in_guest.is_none() && !only_checks {
            for change in &plan.workload.changes {
                tell(format_args!("Replaced or dropped {change}"));
            }
        }
        // The kernel's engines do without the plugin.
        let needs_plugin = plan.cells.iter().any(|cell| !cell.mode.is_kernel());
        let engine = needs_plugin.then(|| programs::engine(self.engine.as_deref())).transpose()?;
        let engine = engine.unwrap_or_default();
        let planned = self
            .dry_run
            .then(|| {
                experiment
                    .own_description()
                    .map_or_else(|| dry_run(plan, invocations, &targets, &engine), Ok)
            })
            .transpose()?;
        if let Some(planned) = planned.as_ref().filter(|_| !only_checks) {
            print(planned)?;
            return Ok(ExitCode::SUCCESS);
        }

        let fio = Fio::find()?;
        if needs_plugin && self.in_guest.is_none() {
            fio.try_engine(&engine)?;
        }
        let named = self.devices().iter().zip(&targets).filter(|(text, _)| text.starts_with('/'));
        let caller =
            &self.caller(plan, &named.map(|(text, target)| (&**text, &*target.device)).collect());
        let guest_drives = &self.guest.drives;
        let request = Execution {
            experiment,
            invocations,
            caller,
            fio,
            engine,
            destroy_data: self.destroy_data.as_deref(),
            version: VERSION,
            guest_drives,
        };
        if only_checks {
            let inspection = executor.inspect(request)?;
            self.judge(&inspection.obstacles)
                .map_err(|it| with_first_remedy(&it, &inspection.obstacles))?;
            print(serde_json::to_string(&Readiness {
                at_stake: inspection.at_stake,
                plan: planned,
            })?)?;
            return Ok(ExitCode::SUCCESS);
        }
        // The machine that has called makes the report, and says how to go on.
        let is_called = self.on_host.is_some();
        match executor.execute(request)? {
            Ending::Finished(outcomes) => {
                if !is_called {
                    print(publish(&caller.out)?.terminal())?;
                }
                self.judge(&outcomes)?;
                let (unverified, all) = (unverified_cells(&caller.out)?, outcomes.len());
                ensure!(unverified == 0, "{unverified} of {all} cells were not fully verified");
                Ok(ExitCode::SUCCESS)
            }
            Ending::Delegated(status) => Ok(status.into()),
            Ending::Interrupted if is_called => Ok(INTERRUPTED.into()),
            Ending::Stopped(error) if is_called => Err(error),
            Ending::Interrupted => {
                let how = report_so_far(experiment, caller);
                tell(format_args!("nvfio: interrupted. {how}"));
                Ok(INTERRUPTED.into())
            }
            Ending::Stopped(error) => {
                bail!("{error:#}\nnvfio: {}", report_so_far(experiment, caller))
            }
        }
    }

    /// `addresses` has that of each drive which was named by a node.
    fn caller(&self, plan: &Plan, addresses: &BTreeMap<&str, &str>) -> Caller {
        let out = self.out.clone().unwrap_or_else(|| new_folder(&plan.workload.name));
        let here = Caller { label: self.label.clone(), ..Caller::here(out, addresses) };
        match (self.in_guest.clone(), self.on_host.clone()) {
            (Some(outside), _) => outside,
            (None, Some(OnHost { command, out, .. })) => Caller { command, out, ..here },
            (None, None) => here,
        }
    }

    fn judge(&self, outcomes: &[Option<Problem>]) -> Result<()> {
        let problems = || outcomes.iter().flatten();
        let failed = problems().filter(|problem| matches!(problem, Problem::Failed { .. })).count();
        let (skipped, all) = (problems().count() - failed, outcomes.len());
        ensure!(failed == 0, "{failed} of {all} cells failed");
        ensure!(skipped < all, "no cell could run here");
        ensure!(
            skipped == 0 || !self.require_all,
            "{skipped} of {all} cells were skipped, and --require-all is set"
        );
        Ok(())
    }
}

fn with_first_remedy(error: &Error, obstacles: &[Option<Problem>]) -> Error {
    match obstacles.iter().flatten().next() {
        Some(Problem::Skipped { reason, remedy }) => anyhow!("{error}: {reason}. Remedy: {remedy}"),
        _ => anyhow!("{error}"),
    }
}

/// Reports on a run that has ended early, and returns how to go on.
fn report_so_far(experiment: &dyn Experiment, caller: &Caller) -> String {
    let report = || print(publish(&caller.out)?.terminal());
    if let Some(Err(error)) = holds_run(&caller.out).then(report) {
        let out = caller.out.display();
        tell(format_args!("nvfio: {error:#}. What was measured is kept, for: nvfio report {out}"));
    }
    experiment.how_to_go_on(&caller.command, &caller.out)
}

pub(crate) fn new_folder(name: &str) -> PathBuf {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let stamp = now.replace(['-', ':', 'Z'], "").replace('T', "-");
    format!("nvfio-{name}-{stamp}").into()
}
