//! Running cells on this machine's own drives, or on the simulator.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Instant;

use anyhow::Result;
use nix::sys::sysinfo::sysinfo;
use nvfio_driver::pci::PciDevice;
use nvfio_host::process::Interrupt;
use nvfio_report::RunRecord;
use nvfio_util::tell;

use super::assigned::{AssignOptions, Guests};
use super::counting::EventSources;
use super::drives::LocalDrives;
use super::launcher::{self, Launcher};
use super::order::{Design, Execution, Executor, Order};
use super::runner::Runner;
use super::{inputs, platform};
use crate::experiment::KnownDrives;
use crate::fio::cpus::CpuList;
use crate::fio::invocation::Invocation;
use crate::fio::placement::TargetDrive;
use crate::plan::Plan;
use crate::protocol::Ending;

/// Takes the drives from the kernel, and runs fio as a child or in a guest that is assigned them.
pub struct LocalExecutor {
    /// As `DEV` arguments.
    pub devices: Vec<String>,
    pub pin: Option<CpuList>,
    pub assigning: AssignOptions,
    /// The `--drive` flags of the guest that this machine is.
    pub guest_drives: Vec<String>,
}

/// The drives, with the options of any guests that a study may add by itself.
struct OwnDrives<'a>(&'a LocalDrives, Option<&'a AssignOptions>);

impl KnownDrives for OwnDrives<'_> {
    fn block_sizes(&self) -> Vec<Option<u64>> {
        self.0.drives().iter().map(|drive| drive.block_size).collect()
    }

    fn are_emulated(&self) -> bool {
        self.0.controllers().iter().any(PciDevice::is_emulated)
    }

    fn allows_guests(&self) -> bool {
        !self.0.controllers().is_empty() && self.1.is_some_and(|it| it.obstacle().is_none())
    }

    fn targets(&self, _: &Plan) -> Result<Vec<TargetDrive>> {
        Ok(self.0.targets().to_vec())
    }
}

impl Executor for LocalExecutor {
    fn execute(self: Box<Self>, order: Order<'_>, design: Design<'_>) -> Result<Ending> {
        let (began, is_in_guest) = (Instant::now(), order.is_in_guest());
        let mut drives = LocalDrives::open(&self.devices, self.pin.as_ref())?;
        // A node may be another drive's by the time that someone repeats the command.
        for (text, target) in self.devices.iter().zip(drives.targets()) {
            if text.starts_with('/') {
                order.caller.reword(text, &target.device);
            }
        }
        let known = OwnDrives(&drives, (!is_in_guest).then_some(&self.assigning));
        let execution = match order.lay_out(design, &known)? {
            Continue(execution) => execution,
            Break(ending) => return Ok(ending),
        };
        let at_stake = drives.take(execution.experiment.plan().writes())?;
        let obstacle = |run: &Invocation| {
            let of_guest =
                || run.cell.assign.is_guest().then(|| self.assigning.asked().obstacle())?;
            Ok(launcher::obstacle(run, &drives, &execution.fio)?.or_else(of_guest))
        };
        let obstacles = || execution.invocations.iter().map(obstacle).collect();
        order.authorise(&execution, &at_stake, obstacles)?;

        let (sources, uncounted) = EventSources::find(drives.controllers());
        let run = self.record(&order, &execution, &drives, uncounted)?;
        let Execution { experiment, invocations, fio, engine, .. } = execution;
        let mut recorder =
            experiment.open(&order.caller.out, run, &invocations, drives.targets())?;
        let trace = (experiment.is_traced() && is_in_guest).then(|| order.caller.trace_file());
        let (interrupt, warnings) = (Interrupt::catch()?, BTreeSet::new());
        let guests = Guests::new(self.assigning.asked(), &invocations);
        let launcher = Launcher { guests, drives, fio, engine, trace, interrupt, warnings };
        // The user's command began before this guest did.
        let spent = if is_in_guest { sysinfo()?.uptime() } else { began.elapsed() };
        let (plan, terminal) = (experiment.plan(), order.caller.terminal);
        let runner =
            Runner::new(launcher, sources, plan, &invocations, &mut *recorder, spent, terminal);
        Ok(match runner.run() {
            Ok(true) => order.finished(&invocations, &recorder.outcomes()),
            Ok(false) => Ending::Interrupted,
            Err(error) => Ending::Stopped(format!("{error:#}")),
        })
    }
}

impl LocalExecutor {
    /// What the result folder says of the run before it has begun. `uncounted` is the note on events.
    fn record(
        &self,
        order: &Order,
        execution: &Execution,
        drives: &LocalDrives,
        uncounted: Option<String>,
    ) -> Result<RunRecord> {
        let Execution { experiment, invocations, fio, .. } = execution;
        let plan = experiment.plan();
        let platform = platform::describe(fio, order.version, drives.drives(), invocations)?;
        let mut run = RunRecord::new(order.caller.command.clone(), platform, plan.repeats);
        run.inputs = inputs::of(execution, &self.assigning, &self.guest_drives)?;
        (run.counted, run.stopping, run.label) = (plan.counted, plan.stopping, order.label.clone());
        run.choose(&plan.metrics)?;
        run.workloads = vec![plan.workload.clone()];
        (run.preconditioned, run.notes) = (plan.preconditions, plan.notes());
        if invocations.iter().any(|invocation| invocation.crowded && !invocation.cell.sidecore) {
            run.notes.push("Some cells have more threads than CPUs, which slows polling.".into());
        }
        // QEMU counts the misses of a counted run.
        let uncounted = uncounted
            .filter(|_| !plan.counted && !plan.cells.iter().all(|it| it.assign.is_guest()));
        uncounted.iter().for_each(tell);
        run.notes.extend(uncounted);
        Ok(run)
    }
}
