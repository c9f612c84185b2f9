//! The drives and hugepages of a run: setting them up for each invocation, and putting them back.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use nix::unistd::geteuid;
use nvfio_driver::pci::{PciAddress, PciDevice};
use nvfio_driver::{ControllerOptions, DeviceName, Drive, Health, Nsid, PageSize};
use nvfio_host::drive::{KernelNamespace, KernelQueues, resolve};
use nvfio_host::hugepages::Reservation;
use nvfio_host::lease::DriveLease;
use nvfio_host::names::has_moved;
use nvfio_host::obstacle::Obstacle;
use nvfio_host::parameter::{ChangedParameter, MAPPING_LIMIT};
use nvfio_host::programs::Fio;
use nvfio_host::record::Description;
use nvfio_host::setup::{Domain, Setup};
use nvfio_host::{admin, doctor};
use nvfio_report::{Mode, Problem, Settings};
use nvfio_util::{in_parallel, tell};

use super::platform;
use crate::fio::cpus::CpuList;
use crate::fio::invocation::Invocation;
use crate::fio::placement::{TargetDrive, TargetFormat};
use crate::plan::axes::page_size;
use crate::plan::grid::skipped;
use crate::protocol::AtStake;
use crate::workload::Capacity;

/// The size of the simulator's namespace.
const SIMULATED_BYTES: u64 = 1 << 30;
const FOR_A_GUEST: Setup = Setup::Engine(nvfio_driver::Mode::Vfio);

/// How many there are, by NUMA node and page size.
pub(super) type PageCounts = BTreeMap<(Option<u32>, PageSize), u64>;

/// With no controllers, it is the simulator.
#[derive(Default)]
pub(super) struct LocalDrives {
    targets: Vec<TargetDrive>,
    /// One for each target.
    drives: Vec<nvfio_report::DriveRecord>,
    /// For each target, an index into `controllers` and the namespace there.
    namespaces: Vec<(usize, Option<Nsid>)>,
    controllers: Vec<PciDevice>,
    /// One for each controller, once taken. They end first: a drive stops before its pages go.
    leases: Vec<DriveLease>,
    /// By NUMA node and page size.
    reservations: BTreeMap<(Option<u32>, PageSize), Reservation>,
    mapping_limit: Option<ChangedParameter>,
    /// What is to be said of the nodes that led to another drive earlier.
    moved: Vec<String>,
}

impl LocalDrives {
    /// Finds the drives of these `DEV` arguments, and rebinds none.
    pub(super) fn open(devices: &[String], pin: Option<&CpuList>) -> Result<Self> {
        let mut all = Self::default();
        for text in devices {
            all.moved.extend(has_moved(text)?);
            let ((drive, format), local, node) = match resolve(text)? {
                DeviceName { drive: Drive::Sim, .. } => {
                    ensure!(devices == ["sim"], "write --device sim alone, without a namespace");
                    ((platform::simulator(), TargetFormat::default()), None, None)
                }
                DeviceName { drive: Drive::Pci(address), nsid } => {
                    let device = PciDevice::find(address)?;
                    let local = device.attribute("local_cpulist");
                    let node = device.memory_node();
                    (all.add(device, nsid)?, local.and_then(|list| list.parse().ok()), node)
                }
            };
            let device = drive.device.clone();
            ensure!(all.targets.iter().all(|old| old.device != device), "{device} is named twice");
            let cpus = CpuList::choose(pin, local)?;
            let capacity = drive
                .capacity
                .filter(|&bytes| bytes > 0)
                .or((device == "sim").then_some(SIMULATED_BYTES));
            let capacity = capacity.map_or(Capacity::Unknown, Capacity::Known);
            all.targets.push(TargetDrive { device, cpus, node, capacity, format });
            all.drives.push(drive);
        }
        Ok(all)
    }

    fn add(
        &mut self,
        device: PciDevice,
        nsid: Option<Nsid>,
    ) -> Result<(nvfio_report::DriveRecord, TargetFormat)> {
        let description =
            Description::of(&device).or_else(|| Description::through_vfio(&device, nsid));
        let namespace = description.as_ref().map(|known| known.namespace(nsid)).transpose();
        let namespace = namespace.map_err(|reason| anyhow!("{}: {reason}", device.address()))?;
        let nsid = nsid.or(namespace.and_then(|namespace| Nsid::new(namespace.nsid)));
        let identity = description.as_ref().map(|known| &known.identity);
        let mut drive = platform::drive(&device, nsid, identity, namespace);
        let unusual = namespace.filter(|namespace| namespace.has_metadata || namespace.is_zoned);
        drive
            .settings
            .extend(unusual.map(|namespace| format!("blocks of {}", namespace.format_in_words())));
        let format = namespace.map(TargetFormat::of).unwrap_or_default();
        let controller = self.controllers.iter().position(|known| *known == device);
        self.namespaces.push((controller.unwrap_or(self.controllers.len()), nsid));
        self.controllers.extend(controller.is_none().then_some(device));
        Ok((drive, format))
    }

    pub(super) fn targets(&self) -> &[TargetDrive] {
        &self.targets
    }

    pub(super) fn drives(&self) -> &[nvfio_report::DriveRecord] {
        &self.drives
    }

    pub(super) fn controllers(&self) -> &[PciDevice] {
        &self.controllers
    }

    /// For each target, an index into [`Self::controllers`] and the namespace there.
    pub(super) fn namespaces(&self) -> &[(usize, Option<Nsid>)] {
        &self.namespaces
    }

    /// Refuses drives that are in use, and those that a run which `writes` cannot be sure of. Keeps
    /// other nvfio commands off the rest, and returns those whose data is at stake.
    pub(super) fn take(&mut self, writes: bool) -> Result<Vec<AtStake>> {
        for moved in &self.moved {
            ensure!(!writes, "this run writes, and {moved}");
            tell(format_args!("nvfio: {moved}"));
        }
        self.leases =
            self.controllers.iter().cloned().map(DriveLease::take).collect::<Result<_>>()?;
        for (drive, &(lease, _)) in self.drives.iter_mut().zip(&self.namespaces) {
            drive.settings.extend(self.leases[lease].settings());
        }
        if writes { self.at_stake() } else { Ok(Vec::new()) }
    }

    /// That of each drive which the kernel's driver has. The engine asks the others itself.
    pub(super) fn health(&self) -> BTreeMap<PciAddress, Health> {
        let read = |device: &PciDevice| Some((device.address(), admin::ask(device).health()?));
        self.controllers.iter().filter_map(read).collect()
    }

    /// The fewest I/O queues that a kernel engine has on any of the drives.
    pub(super) fn kernel_queues(&self, mode: Mode) -> Option<usize> {
        let queues = self.controllers.iter().filter_map(KernelQueues::of);
        queues
            .map(|it| if mode == Mode::IoUringPoll { it.polled } else { it.with_interrupts })
            .min()
    }

    /// What the drives' health logs say against a run that began at `before`.
    pub(super) fn warnings_since(&self, before: &BTreeMap<PciAddress, Health>) -> Vec<String> {
        let warnings = self.health().into_iter().filter_map(|(address, now)| {
            let warnings = now.warnings_since(before.get(&address)?).into_iter();
            Some(warnings.map(move |warning| format!("{address}: {warning}")))
        });
        warnings.flatten().collect()
    }

    fn at_stake(&self) -> Result<Vec<AtStake>> {
        let describe = |(&(lease, nsid), drive): (&(usize, _), &nvfio_report::DriveRecord)| {
            let contents = match self.leases[lease].signatures(nsid)? {
                None => {
                    "whose contents are unknown, as the kernel's driver does not have it".into()
                }
                Some(found) if found.is_empty() => "with no partition table or filesystem".into(),
                Some(found) => format!("which holds {}", found.join(", ")),
            };
            let nvfio_report::DriveRecord { device, model, serial, .. } = drive;
            Ok(AtStake {
                serial: Some(serial.clone()).filter(|serial| serial != platform::UNKNOWN),
                description: format!("{device} ({model}, serial {serial}), {contents}"),
            })
        };
        self.namespaces.iter().zip(&self.drives).map(describe).collect()
    }

    /// Why this machine cannot run `invocation`, hugepages apart.
    pub(super) fn obstacle(&self, invocation: &Invocation, fio: &Fio) -> Result<Option<Problem>> {
        let (mode, controllers) = (invocation.cell.mode, &self.controllers);
        let obstacle = match (setup(&invocation.cell)?, controllers.is_empty()) {
            (None, true) => None,
            (None, false) => return Ok(Some(skipped("sim drives no drive", "pass --device sim"))),
            (Some(_), true) => {
                let reason = format!("the simulator has no {mode} mode");
                return Ok(Some(skipped(reason, "name a real drive, or pass --vm")));
            }
            (Some(setup), false) if invocation.cell.assign.is_guest() => {
                let obstacle = doctor::obstacle(controllers, FOR_A_GUEST)
                    .or_else(|| {
                        doctor::passthrough_obstacle(fio).filter(|_| mode == Mode::IoUringCmd)
                    })
                    .or_else(|| self.format_obstacle(setup, mode));
                return Ok(obstacle.map(skip));
            }
            (Some(setup), false) => doctor::io_uring_obstacle()
                .filter(|_| mode.is_kernel() && mode != Mode::Libaio)
                .or_else(|| doctor::obstacle(controllers, setup))
                .or_else(|| match mode {
                    Mode::IoUringPoll => doctor::polling_obstacle(controllers),
                    Mode::IoUringCmd => doctor::passthrough_obstacle(fio),
                    _ => None,
                })
                .or_else(|| self.format_obstacle(setup, mode))
                .or_else(|| {
                    let size = invocation.cell.page_size.and_then(page_size)?;
                    doctor::page_size_obstacle(controllers, mode.to_string().parse().ok()?, size)
                }),
        };
        Ok(obstacle.map(skip))
    }

    fn format_obstacle(&self, setup: Setup, mode: Mode) -> Option<Obstacle> {
        let of = |&(index, nsid): &(usize, _)| {
            doctor::format_obstacle(&self.controllers[index], nsid, setup, mode == Mode::IoUringCmd)
        };
        self.namespaces.iter().find_map(of)
    }

    /// Binds the drives for QEMU or `nvfio lend`, which may map this many `pages` one by one.
    pub(super) fn set_up_for_guest(&mut self, pages: u64) -> Result<()> {
        self.mapping_limit = None;
        self.mapping_limit = ChangedParameter::raised(MAPPING_LIMIT, pages)?;
        self.switch(FOR_A_GUEST)
    }

    /// Rebinds the drives, each of which may take seconds to shut down or start.
    fn switch(&mut self, setup: Setup) -> Result<()> {
        in_parallel(&mut self.leases, |lease| lease.switch(setup)).map(drop)
    }

    /// Gives the drives to the kernel one by one, so that they get their numbers back.
    fn switch_to_kernel(&mut self, step: impl Fn(&mut DriveLease) -> Result<()>) -> Result<()> {
        let mut leases: Vec<_> = self.leases.iter_mut().collect();
        leases.sort_by_key(|lease| lease.order());
        leases.into_iter().try_for_each(step)
    }

    /// Sets the machine up for `cell`, or says why it cannot be.
    pub(super) fn set_up(&mut self, cell: &Settings, pages: PageCounts) -> Result<Option<Problem>> {
        let mode = cell.mode;
        match setup(cell)? {
            Some(Setup::Kernel(domain)) if mode == Mode::IoUringPoll => {
                self.switch_to_kernel(|lease| lease.switch_to_polling(domain))?;
            }
            Some(Setup::Kernel(domain)) => {
                self.switch_to_kernel(|lease| lease.switch_to_interrupts(domain))?;
            }
            Some(setup) => self.switch(setup)?,
            None => {}
        }
        // Only now does the drive show whether it granted the kernel its poll queues.
        let polling = (mode == Mode::IoUringPoll)
            .then(|| doctor::lasting_polling_obstacle(&self.controllers));
        Ok(polling.flatten().map(skip).or(self.reserve(mode, pages)?))
    }

    /// Raises legacy VFIO's limit to the most that one of `runs` needs.
    pub(super) fn allow_mappings<'a>(
        &mut self,
        runs: impl IntoIterator<Item = (&'a Settings, PageCounts)>,
    ) -> Result<()> {
        self.mapping_limit = None;
        let legacy = runs.into_iter().filter(|(cell, _)| cell.mode == Mode::Vfio);
        // Behind AMD's IOMMU each page is a mapping of its own. The rest is for the queues.
        let most = legacy.map(|(_, pages)| pages.values().sum::<u64>() + 4096).max();
        if let Some(mappings) = most.filter(|_| geteuid().is_root()) {
            self.mapping_limit = ChangedParameter::raised(MAPPING_LIMIT, mappings)?;
        }
        Ok(())
    }

    /// Erases each namespace with Format NVM where that reaches no other. True if it erased all.
    pub(super) fn erase(&mut self) -> Result<bool> {
        if self.leases.is_empty() || !geteuid().is_root() {
            return Ok(false);
        }
        let mut are_erased = true;
        for (device, namespace) in self.give_to_kernel()? {
            are_erased &=
                Nsid::new(namespace.nsid).is_some_and(|nsid| admin::ask(&device).erase(nsid));
        }
        Ok(are_erased)
    }

    /// In the domain that each has. Returns each target's drive and namespace.
    pub(super) fn give_to_kernel(&mut self) -> Result<Vec<(PciDevice, KernelNamespace)>> {
        self.switch_to_kernel(|lease| {
            lease.switch(Setup::Kernel(Domain::of(lease.device()).unwrap_or(Domain::Identity)))
        })?;
        let target = |&(index, nsid): &(usize, _)| {
            Ok((self.controllers[index].clone(), self.leases[index].namespace(nsid)?))
        };
        self.namespaces.iter().map(target).collect()
    }

    /// What fio is to call each target, once the machine is set up.
    pub(super) fn filenames(&self, mode: Mode) -> Result<Vec<String>> {
        if !mode.is_kernel() {
            return Ok(self.targets.iter().map(TargetDrive::engine_filename).collect());
        }
        let node = |&(lease, nsid): &(usize, _)| {
            let namespace = self.leases[lease].namespace(nsid)?;
            let node = if mode == Mode::IoUringCmd { namespace.generic } else { namespace.block };
            Ok(node.display().to_string())
        };
        self.namespaces.iter().map(node).collect()
    }

    pub(super) fn reserve(&mut self, mode: Mode, mut pages: PageCounts) -> Result<Option<Problem>> {
        let wants_memory =
            |device: &PciDevice| Description::of(device).is_some_and(|it| it.wants_memory);
        if self.controllers.iter().any(wants_memory) {
            // The engine sets as much aside for each of a run's drives, on the pages of its buffers.
            let limit = ControllerOptions::default().host_memory_limit;
            let is_used = |size: PageSize| mode != Mode::Phys || size == PageSize::HUGE;
            for ((_, size), count) in pages.iter_mut().filter(|((_, size), _)| is_used(*size)) {
                *count += (limit.div_ceil(size.bytes()) * self.controllers.len()) as u64;
            }
        }
        for (key @ (node, size), count) in pages {
            // Trying would starve the machine of memory, to no end.
            if count.saturating_mul(size.bytes() as u64) > nix::sys::sysinfo::sysinfo()?.ram_total()
            {
                let reason =
                    format!("its {size} pages, {count} in all, would take more than all memory");
                return Ok(Some(skipped(reason, "lower --spans or --numjobs")));
            }
            match Reservation::ensure_free(size, node, count)? {
                Ok(reservation) => self.reservations.insert(key, reservation),
                Err(obstacle) => {
                    // The attempt has taken all that it could get; letting go returns that.
                    self.reservations.remove(&key);
                    return Ok(Some(skip(obstacle)));
                }
            };
        }
        Ok(None)
    }

    /// Does what dropping does, but with the error.
    pub(super) fn restore(mut self) -> Result<()> {
        self.leases.sort_by_key(DriveLease::order);
        self.leases.drain(..).try_for_each(DriveLease::end)
    }
}

fn skip(obstacle: Obstacle) -> Problem {
    skipped(obstacle.reason, obstacle.remedy)
}

/// `None` for the simulator.
fn setup(cell: &Settings) -> Result<Option<Setup>> {
    if cell.mode.is_kernel() {
        let mut domains = [Domain::Identity, Domain::Strict, Domain::Lazy].into_iter();
        // Without an IOMMU a cell has no domain, and nothing is translated.
        let domain = domains.find(|domain| cell.domain == Some(domain.to_string()));
        Ok(Some(Setup::Kernel(domain.unwrap_or(Domain::Identity))))
    } else if cell.mode == Mode::Sim {
        Ok(None)
    } else {
        Ok(Some(Setup::Engine(cell.mode.to_string().parse()?)))
    }
}
