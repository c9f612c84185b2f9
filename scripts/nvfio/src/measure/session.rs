//! What `sweep` and `iotlb` share: where they run, and the way from a plan to a report.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use clap::{ArgGroup, Args};

use super::bench::{Bench, Ledger};
use super::cpus::CpuList;
use super::guest::{GuestFlags, Handover};
use super::job::Section;
use super::part::Target;
use super::plan::Plan;
use super::rig::Rig;
use super::script::Script;
use super::{dry_run, platform};
use crate::host::process::INTERRUPTED;
use crate::host::programs::{self, Fio};
use crate::results::{self, Problem, Run};

#[derive(Args)]
#[command(group(ArgGroup::new("where").required(true).args(["devices", "vm"])))]
pub(super) struct Session {
    /// The drives: a PCI address with an optional /NSID, a node such as /dev/nvme0n1, or sim
    #[arg(long = "device", value_name = "DEV", num_args = 1.., value_delimiter = ',')]
    devices: Vec<String>,

    /// Run on emulated drives in a QEMU guest
    #[arg(long)]
    pub(super) vm: bool,

    /// Allow writes, trims and preconditioning, which destroy what is on the drives
    #[arg(long)]
    destroy_data: bool,

    /// CPUs for the jobs, such as 2-5,8 [default: those near each drive]
    #[arg(long, value_name = "CPUS")]
    pin: Option<CpuList>,

    /// The result folder [default: nvfio-NAME-DATE-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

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
    in_guest: Option<Handover>,

    #[command(flatten)]
    pub(super) guest: GuestFlags,
}

impl Session {
    pub(super) fn is_simulated(&self) -> bool {
        self.devices.iter().any(|device| device == "sim")
    }

    /// `--device` takes every word that follows it, a job file too.
    pub(super) fn take_file_after_devices(&mut self) -> Option<PathBuf> {
        let follows_one = self.devices.len() > 1;
        self.devices.pop_if(|last| follows_one && Path::new(last).is_file()).map(PathBuf::from)
    }

    /// The drives, unless they belong to a guest that is yet to boot.
    pub(super) fn rig(&self) -> Result<Option<Rig>> {
        let devices = match (self.vm, &self.in_guest) {
            (true, None) => return Ok(None),
            (true, Some(_)) => &self.guest.devices(),
            (false, _) => &self.devices,
        };
        Rig::open(devices, self.pin.as_ref()).map(Some)
    }

    /// Runs `plan`, here or by starting this command again in a guest, and reports on it. With
    /// `traced`, a guest logs exact counts. `open_ledger` starts the result folder.
    pub(super) fn conduct<L: Ledger>(
        &self,
        plan: &Plan,
        rig: Option<Rig>,
        traced: bool,
        open_ledger: impl FnOnce(&Path, Run, &[Script]) -> Result<L>,
    ) -> Result<ExitCode> {
        let imagined;
        let targets = match &rig {
            Some(rig) => rig.targets(),
            None => {
                imagined = self.guest.targets(self.pin.as_ref(), plan.counted)?;
                &imagined
            }
        };
        let scripts = scripts(plan, targets)?;
        let writes = plan.preconditions || plan.any_section(Section::may_write);
        if self.in_guest.is_none() {
            for change in &plan.workload.changes {
                eprintln!("Replaced or dropped {change}");
            }
        }
        // The kernel's engines do without the plugin.
        let needs_plugin = plan.cells.iter().any(|cell| !cell.mode.is_kernel());
        let engine = needs_plugin.then(|| programs::engine(self.engine.as_deref())).transpose()?;
        let engine = engine.unwrap_or_default();
        if self.dry_run {
            dry_run::show(plan, &scripts, targets, &engine)?;
            return Ok(ExitCode::SUCCESS);
        }

        let fio = Fio::find()?;
        if needs_plugin && self.in_guest.is_none() {
            fio.try_engine(&engine)?;
        }
        let here = Handover::here(self.out.clone().unwrap_or_else(|| new_folder(plan)));
        let handover = self.in_guest.as_ref().unwrap_or(&here);
        let interrupted = || {
            eprintln!("nvfio: interrupted. {}", L::how_to_go_on(&handover.out));
            ExitCode::from(INTERRUPTED)
        };
        let Some(mut rig) = rig else {
            ensure!(
                !writes || self.destroy_data || !self.guest.has_file(),
                "this run writes to the file behind a --drive. Pass --destroy-data to allow that"
            );
            let status = self.guest.run(plan, &scripts, handover, traced)?;
            return Ok(status.map_or_else(interrupted, ExitCode::from));
        };
        rig.take()?;
        if writes && !self.vm {
            self.confirm_destruction(&rig)?;
        }

        let platform = platform::describe(&fio, rig.drives(), &scripts)?;
        let mut run = Run::new(handover.command.clone(), platform, plan.repeats);
        run.counted = plan.counted;
        run.workloads = vec![plan.workload.clone()];
        run.notes = plan.notes();
        if scripts.iter().any(|script| script.crowded && !script.cell.sidecore) {
            run.notes.push("Some cells have more threads than CPUs, which slows polling.".into());
        }
        let mut ledger = open_ledger(&handover.out, run, &scripts)?;
        let trace = (traced && self.vm).then(|| handover.trace_file());
        let bench = Bench::new(rig, fio, engine, trace)?;
        if !bench.run(plan, &scripts, &mut ledger, handover.terminal)? {
            return Ok(interrupted());
        }
        results::publish(&handover.out)?;
        self.judge(&ledger.outcomes())
    }

    fn confirm_destruction(&self, rig: &Rig) -> Result<()> {
        let contents = rig.describe_contents()?;
        if self.destroy_data {
            contents.iter().for_each(|drive| eprintln!("Overwriting {drive}"));
        } else if !contents.is_empty() {
            bail!(
                "this run writes, trims or preconditions, and would destroy the data on\n       \
                 {}\n       Pass --destroy-data to allow that",
                contents.join("\n       ")
            );
        }
        Ok(())
    }

    fn judge(&self, outcomes: &[Option<&Problem>]) -> Result<ExitCode> {
        let problems = || outcomes.iter().flatten();
        let failed = problems().filter(|problem| matches!(problem, Problem::Failed { .. })).count();
        let (skipped, all) = (problems().count() - failed, outcomes.len());
        ensure!(failed == 0, "{failed} of {all} cells failed");
        ensure!(skipped < all, "no cell could run here");
        ensure!(
            skipped == 0 || !self.require_all,
            "{skipped} of {all} cells were skipped, and --require-all is set"
        );
        Ok(ExitCode::SUCCESS)
    }
}

fn scripts(plan: &Plan, targets: &[Target]) -> Result<Vec<Script>> {
    plan.cells.iter().map(|cell| Script::new(plan, cell, targets)).collect()
}

fn new_folder(plan: &Plan) -> PathBuf {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let stamp = now.replace(['-', ':', 'Z'], "").replace('T', "-");
    format!("nvfio-{}-{stamp}", plan.workload.name).into()
}
