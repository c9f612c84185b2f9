//! Running the IOTLB probe in this process, on a drive that is set up as for a cell.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use nvfio_driver::pci::Claim;
use nvfio_driver::sim::Simulator;
use nvfio_driver::{Controller, ControllerOptions, Namespace};
use nvfio_interface::{EngineOption, EngineOptions};
use nvfio_report::{Mode, Problem};

use super::launcher::{Launcher, RunEnding};
use crate::fio::invocation::Invocation;
use crate::probe::ProbeTurn;

impl Launcher {
    /// What keeps the probe from running, or ends it, is noted in it.
    pub(super) fn probe(&mut self, turn: &mut ProbeTurn) -> Result<()> {
        turn.probe.problem = match self.obstacle(&turn.invocation)? {
            None => self
                .probe_on_its_cpu(turn)
                .or_else(|error| RunEnding::problem_of(error).map(Some))?,
            problem => problem,
        };
        Ok(())
    }

    fn probe_on_its_cpu(&mut self, turn: &mut ProbeTurn) -> Result<Option<Problem>> {
        if let Err(problem) = self.set_up(&turn.invocation)? {
            return Ok(Some(problem));
        }
        let invocation = Rc::clone(&turn.invocation);
        let run = |namespace: &_| {
            turn.run(namespace, self.trace.as_deref(), || !self.interrupt.happened())
        };
        self.with_drive(&invocation, run).map(|()| None)
    }

    /// Runs `work` with the first drive, which is set up for `invocation`, on the CPU of its first job.
    pub(super) fn with_drive<T>(
        &self,
        invocation: &Invocation,
        work: impl FnOnce(&Namespace) -> Result<T>,
    ) -> Result<T> {
        let namespace = self.attach(invocation)?;
        let (this, mut cpus) = (Pid::from_raw(0), CpuSet::new());
        let before = sched_getaffinity(this)?;
        cpus.set(*invocation.sections.iter().flat_map(|it| &it.cpus).next().context("no CPU")?)?;
        sched_setaffinity(this, &cpus)?;
        let done = work(&namespace);
        sched_setaffinity(this, &before)?;
        done
    }

    /// The first drive, with the engine's options of the invocation's first job.
    fn attach(&self, invocation: &Invocation) -> Result<Namespace> {
        let mut options = EngineOptions::default();
        let first = invocation.sections.iter().find(|placed| placed.section.uses_drive());
        let given = first.into_iter().flat_map(|placed| placed.section.options());
        for (name, value) in given.filter(|(name, _)| EngineOption::find(name).is_some()) {
            options.set(name, value).map_err(|reason| anyhow!(reason))?;
        }
        if invocation.cell.mode == Mode::Sim {
            options.simulator.keeps_data = false;
            return Ok(Simulator::default().attach(&options.simulator)?.namespace(None)?);
        }
        let (controller, nsid) = self.drives.namespaces()[0];
        let claim = Arc::new(Claim::take(self.drives.controllers()[controller].clone())?);
        let mut settings = ControllerOptions::default();
        settings.timeout = options.timeout();
        settings.shadow_doorbells = options.shadow_doorbells.unwrap_or(settings.shadow_doorbells);
        let mode = invocation.cell.mode.to_string().parse()?;
        Ok(Controller::attach(&[claim], mode, &settings)?[0].namespace(nsid)?)
    }
}
