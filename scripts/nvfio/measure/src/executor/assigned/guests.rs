//! The guests of a run: whether there can be any, and which one is up.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use nix::sys::sysinfo::sysinfo;
use nix::unistd::geteuid;
use nvfio_driver::PageSize;
use nvfio_driver::units::Size;
use nvfio_guest::{Accelerator, Guest, assignment_obstacle};
use nvfio_host::hugepages::Reservation;
use nvfio_host::process::Interrupt;
use nvfio_report::Problem;

use super::host_pages::host_page_size;
use super::machine::Machine;
use super::resources::{Resources, gigantic_pages};
use crate::executor::drives::LocalDrives;
use crate::fio::invocation::Invocation;
use crate::plan::grid::skipped;

/// Until one has been seen.
const USUAL_BOOT: Duration = Duration::from_secs(20);

/// What the user has said of the guests of `--assign`.
#[derive(Clone, Default)]
pub struct AssignOptions {
    pub kvm: bool,
    pub kernel: Option<PathBuf>,
    pub memory: Option<u64>,
}

pub(in crate::executor) struct Guests {
    options: AssignOptions,
    /// For all cells so far, so that every set-up gets the same guest.
    resources: Resources,
    /// Once it has been looked for.
    obstacle: Option<Option<Problem>>,
    last_boot: Duration,
    running: Option<Machine>,
}

impl AssignOptions {
    /// For cells that the user has asked for. In an emulated guest KVM is emulated too, and cannot
    /// harm a real machine.
    pub(in crate::executor) fn asked(&self) -> Self {
        let is_emulated = nvfio_guest::inside() == Some(Accelerator::Emulation);
        Self { kvm: self.kvm || is_emulated, ..self.clone() }
    }

    /// Why this user can have no such guest here.
    pub(in crate::executor) fn obstacle(&self) -> Option<Problem> {
        if !geteuid().is_root() {
            return Some(skipped("giving a drive to a guest needs root", "run this with sudo"));
        }
        assignment_obstacle(self.kvm).map(|obstacle| skipped(obstacle.reason, obstacle.remedy))
    }
}

impl Guests {
    pub(in crate::executor) fn new(options: AssignOptions, invocations: &[Invocation]) -> Self {
        let mut resources = Resources::of(invocations);
        resources.memory = options.memory.unwrap_or(resources.memory);
        Self { options, resources, obstacle: None, last_boot: USUAL_BOOT, running: None }
    }

    /// Why `run` can have no guest.
    pub(in crate::executor) fn obstacle(&mut self, run: &Invocation) -> Result<Option<Problem>> {
        let fetch = || {
            let error = Guest::fetch_for_assignment(self.options.kernel.as_deref()).err()?;
            Some(skipped(
                format!("{error:#}"),
                "run on Debian, whose packages have the guest's kernel and QEMU",
            ))
        };
        let known = self.obstacle.get_or_insert_with(|| self.options.obstacle().or_else(fetch));
        let needed = Resources::of([run]).memory;
        let memory = self.options.memory.unwrap_or(needed.max(self.resources.memory));
        let memory = Resources { memory, ..Resources::default() }.memory_for(run);
        Ok(known.clone().or(if memory < needed {
            Some(skipped(
                format!("the cell needs a guest of {}", Size(needed)),
                "raise --guest-memory",
            ))
        } else if memory > sysinfo()?.ram_total() / 4 * 3 {
            let reason = format!("a guest of {} leaves this machine too little", Size(memory));
            Some(skipped(reason, "lower --guest-memory, --spans or --numjobs"))
        } else {
            None
        }))
    }

    fn has_guest_for(&self, run: &Invocation) -> bool {
        self.running.as_ref().is_some_and(|machine| {
            machine.is_running()
                && machine.assign == run.cell.assign
                && machine.page_size == host_page_size(&run.cell)
                && machine.gigantic_pages >= gigantic_pages(run)
                && machine.resources.holds(&Resources::of([run]))
        })
    }

    /// How long it will be until `run` can start.
    pub(in crate::executor) fn delay_of(&self, run: &Invocation) -> Duration {
        if run.cell.assign.is_guest() && !self.has_guest_for(run) {
            self.last_boot
        } else {
            Duration::ZERO
        }
    }

    /// Boots a guest for `run`, unless the one that is up will do, or the host lacks its pages.
    pub(in crate::executor) fn machine_for(
        &mut self,
        run: &Invocation,
        drives: &mut LocalDrives,
        interrupt: &Interrupt,
    ) -> Result<Result<&mut Machine, Problem>> {
        if !self.has_guest_for(run) {
            self.end();
            self.resources = self.resources.clone().with(run);
            let (memory, size) = (self.resources.memory_for(run), host_page_size(&run.cell));
            let pages = memory / size.bytes() as u64;
            let reservation = match Reservation::ensure_free(size, drives.targets()[0].node, pages)?
            {
                Ok(reservation) => reservation,
                Err(it) => return Ok(Err(skipped(format!("its guest {}", it.reason), it.remedy))),
            };
            drives.set_up_for_guest(memory / PageSize::base().bytes() as u64)?;
            let (resources, kernel) = (self.resources.clone(), self.options.kernel.clone());
            let machine = Machine::boot(run, resources, reservation, kernel, drives, interrupt)?;
            self.last_boot = self.running.insert(machine).start_time;
        }
        Ok(Ok(self.running.as_mut().expect("it has just booted")))
    }

    pub(in crate::executor) fn machine(&mut self) -> Option<&mut Machine> {
        self.running.as_mut()
    }

    /// Returns once the drives are the host's again.
    pub(in crate::executor) fn end(&mut self) {
        self.running = None;
    }
}
