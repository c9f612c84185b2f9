//! Running cells on this machine's own drives, or on the simulator.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Result;
use nix::sys::sysinfo::sysinfo;
use nvfio_host::process::Interrupt;
use nvfio_report::Run;
use nvfio_util::tell;

use super::assigned::{AssignOptions, Guests};
use super::counting::EventSources;
use super::drives::LocalDrives;
use super::launcher::{self, Launcher};
use super::request::{AtStake, Ending, Execution, Executor, Inspection, confirm_destruction};
use super::runner::Runner;
use super::{inputs, platform};
use crate::fio::cpus::CpuList;
use crate::fio::invocation::Invocation;
use crate::fio::placement::TargetDrive;
use crate::plan::Plan;

/// Takes the drives from the kernel, and runs fio as a child.
pub struct LocalExecutor {
    drives: LocalDrives,
    /// This machine is the guest of a [`GuestExecutor`](super::GuestExecutor), which has made the
    /// drives for this run, and may be tracing it.
    is_delegate: bool,
    assigning: AssignOptions,
    made: Instant,
}

impl LocalExecutor {
    /// Finds the drives of these `DEV` arguments.
    pub fn new(
        devices: &[String],
        pin: Option<&CpuList>,
        assigning: AssignOptions,
        is_delegate: bool,
    ) -> Result<Self> {
        Ok(Self {
            drives: LocalDrives::open(devices, pin)?,
            is_delegate,
            assigning,
            made: Instant::now(),
        })
    }

    fn take_drives(&mut self, plan: &Plan) -> Result<Vec<AtStake>> {
        let at_stake = self.drives.take(plan.writes())?;
        Ok(if self.is_delegate { Vec::new() } else { at_stake })
    }
}

impl Executor for LocalExecutor {
    fn block_sizes(&self) -> Vec<Option<u64>> {
        self.drives.drives().iter().map(|drive| drive.block_size).collect()
    }

    fn allows_guests(&self) -> bool {
        !self.is_delegate
            && !self.drives.controllers().is_empty()
            && self.assigning.obstacle().is_none()
    }

    fn targets(&self, _: &Plan) -> Result<Vec<TargetDrive>> {
        Ok(self.drives.targets().to_vec())
    }

    fn inspect(mut self: Box<Self>, request: Execution<'_>) -> Result<Inspection> {
        let at_stake = self.take_drives(request.experiment.plan())?;
        let obstacle = |run: &Invocation| {
            let of_guest =
                || run.cell.assign.is_guest().then(|| self.assigning.asked().obstacle())?;
            Ok(launcher::obstacle(run, &self.drives, &request.fio)?.or_else(of_guest))
        };
        let obstacles = request.invocations.iter().map(obstacle).collect::<Result<_>>()?;
        Ok(Inspection { obstacles, at_stake })
    }

    fn execute(mut self: Box<Self>, request: Execution<'_>) -> Result<Ending> {
        let plan = request.experiment.plan();
        confirm_destruction(&self.take_drives(plan)?, request.destroy_data)?;
        let inputs = inputs::of(&request, &self.assigning)?;
        let Execution { experiment, invocations, caller, fio, engine, version, .. } = request;

        let platform = platform::describe(&fio, version, self.drives.drives(), invocations)?;
        let mut run = Run::new(caller.command.clone(), platform, plan.repeats);
        (run.counted, run.stopping) = (plan.counted, plan.stopping);
        (run.label, run.inputs) = (caller.label.clone(), inputs);
        run.choose(&plan.metrics)?;
        run.workloads = vec![plan.workload.clone()];
        (run.preconditioned, run.notes) = (plan.preconditions, plan.notes());
        if invocations.iter().any(|invocation| invocation.crowded && !invocation.cell.sidecore) {
            run.notes.push("Some cells have more threads than CPUs, which slows polling.".into());
        }
        let (sources, missing) = EventSources::find(self.drives.controllers());
        // QEMU counts the misses of a counted run.
        let missing =
            missing.filter(|_| !plan.counted && !plan.cells.iter().all(|it| it.assign.is_guest()));
        missing.iter().for_each(tell);
        run.notes.extend(missing);
        let mut recorder = experiment.open(&caller.out, run, invocations, self.drives.targets())?;
        let trace = (experiment.is_traced() && self.is_delegate).then(|| caller.trace_file());
        let (drives, interrupt, warnings) = (self.drives, Interrupt::catch()?, BTreeSet::new());
        let guests = Guests::new(self.assigning.asked(), invocations);
        let launcher = Launcher { guests, drives, fio, engine, trace, interrupt, warnings };
        // The user's command began before this guest did.
        let spent = if self.is_delegate { sysinfo()?.uptime() } else { self.made.elapsed() };
        Ok(
            match Runner::new(
                launcher,
                sources,
                plan,
                invocations,
                &mut *recorder,
                spent,
                caller.terminal,
            )
            .run()
            {
                Ok(true) => Ending::Finished(
                    recorder.outcomes().into_iter().map(Option::<&_>::cloned).collect(),
                ),
                Ok(false) => Ending::Interrupted,
                Err(error) => Ending::Stopped(error),
            },
        )
    }
}
