//! One running guest, with the servers of its lent drives.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use nvfio_driver::pci::{PciAddress, PciDevice};
use nvfio_driver::{Nsid, PageSize};
use nvfio_guest::{AssignedDrive, Guest, Iommu, cpu_thread};
use nvfio_host::hugepages::Reservation;
use nvfio_host::process::Interrupt;
use nvfio_host::record::Description;
use nvfio_report::{Assign, HostView, Problem, Repeat};
use tempfile::TempDir;

use super::cells::agent_in_guest;
use super::host_pages::{self, host_page_size};
use super::keeper::Keeper;
use super::marks::Marks;
use super::observer::{Observer, Processes};
use super::resources::{Resources, gigantic_pages};
use crate::executor::drives::LocalDrives;
use crate::fio::invocation::Invocation;
use crate::protocol::{FrameLink, Message};

/// For a boot, for setting up, and for each run beyond ten times what is expected.
const PATIENCE: Duration = Duration::from_secs(10 * 60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Dropping it ends the guest and the servers, and waits until they have let go of the drives.
pub(in crate::executor) struct Machine {
    pub(super) assign: Assign,
    pub(super) resources: Resources,
    /// Of the host's pages behind its memory.
    pub(super) page_size: PageSize,
    /// Those that it has for its jobs.
    pub(super) gigantic_pages: u32,
    memory: u64,
    pub(super) start_time: Duration,
    /// The guest's first CPU is for its kernel and the policies' threads, if the host can spare one.
    first_job_cpu: usize,
    /// The host's, in the guest's order.
    controllers: Vec<PciAddress>,
    processes: Processes,
    link: FrameLink,
    marks: Marks,
    keeper: Keeper,
    /// After the keeper, since the guest must have ended.
    _pages: Reservation,
    /// It has the same path in the guest.
    folder: TempDir,
}

fn address_in_guest(index: usize) -> String {
    format!("0000:{:02x}:00.0", index + 1)
}

impl Machine {
    /// The guest for `run`, on reserved `pages`. The drives must be bound to VFIO.
    pub(super) fn boot(
        run: &Invocation,
        resources: Resources,
        pages: Reservation,
        kernel: Option<PathBuf>,
        drives: &LocalDrives,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        let (assign, page_size) = (run.cell.assign, host_page_size(&run.cell));
        let (memory, gigantic_pages) = (resources.memory_for(run), gigantic_pages(run));
        let folder = tempfile::tempdir().context("cannot make a scratch folder")?;
        let (shared, controllers) = (folder.path().canonicalize()?, drives.controllers());
        let first_job_cpu =
            usize::from(thread::available_parallelism()?.get() > resources.cpus.len() + 1);
        let socket = |index: usize| shared.join(format!("drive-{index}"));
        let assigned = |(index, device): (_, &PciDevice)| match assign {
            Assign::Lent => AssignedDrive::Lent(socket(index)),
            _ => AssignedDrive::Vfio {
                address: device.address(),
                namespaces: Description::of(device).map_or(1, |known| known.namespaces.len()),
            },
        };
        let (link, guests_end) = FrameLink::to_guest()?;
        let guest = Guest {
            link: guests_end,
            drives: Vec::new(),
            assigned: controllers.iter().enumerate().map(assigned).collect(),
            shares: vec![shared.clone()],
            cpus: (first_job_cpu + resources.cpus.len())
                .try_into()
                .context("too many CPUs for a guest")?,
            memory,
            host_hugepages: page_size.is_huge().then(|| (page_size, drives.targets()[0].node)),
            iommu: if assign == Assign::Viommu { Iommu::Strict } else { Iommu::None },
            hugepages_2m: 0,
            hugepages_1g: gigantic_pages,
            kernel,
            ..Guest::default()
        };
        let nvfio = std::env::current_exe()?;
        let mut servers = Vec::new();
        for (index, device) in controllers.iter().enumerate().filter(|_| assign == Assign::Lent) {
            let mut server = Command::new(&nvfio);
            server
                .args(["lend", "--for-sweep", &device.address().to_string(), "--socket"])
                .arg(socket(index));
            let mut sidecores = resources.sidecores.iter();
            let sidecore = sidecores.find(|(target, _)| drives.namespaces()[**target].0 == index);
            server.args(sidecore.map(|(_, cpu)| format!("--sidecore={cpu}")));
            servers.push((server, socket(index)));
        }
        let marks = Marks::in_folder(&shared)?;
        let agent = [marks.environment(), agent_in_guest()?.into()].concat();
        let target = |&(index, nsid): &(usize, Option<Nsid>)| {
            let nsid = nsid.map(|nsid| format!("/{}", nsid.get()));
            address_in_guest(index) + &nsid.unwrap_or_default()
        };
        let targets = drives.namespaces().iter().map(target).collect();
        let (keeper, processes) = Keeper::start(guest, agent, servers)?;
        let began = Instant::now();
        let controllers = controllers.iter().map(PciDevice::address).collect();
        let start_time = Duration::ZERO;
        let mut machine = Self {
            assign,
            resources,
            page_size,
            gigantic_pages,
            memory,
            start_time,
            first_job_cpu,
            controllers,
            processes,
            link,
            marks,
            keeper,
            _pages: pages,
            folder,
        };
        machine.ask(Message::Take(targets), PATIENCE, interrupt, None)?;
        machine.start_time = began.elapsed();
        // In the other ways, no call maps enough pages for a larger one.
        let is_one_call = assign == Assign::Pinned && page_size.is_huge();
        let merged = is_one_call
            .then(|| nvfio_driver::dma::pages_per_call(&Vec::from_iter(drives.controllers())) + 1);
        host_pages::check(machine.processes.ids[0], page_size, merged)?;
        machine.pin_cpus().map(|()| machine)
    }

    fn pin_cpus(&self) -> Result<()> {
        for (guests, &hosts) in (self.first_job_cpu..).zip(&self.resources.cpus) {
            let thread = cpu_thread(self.processes.ids[0], guests);
            let mut only = CpuSet::new();
            only.set(hosts)?;
            sched_setaffinity(
                Pid::from_raw(thread.context("QEMU shows no thread for a CPU")?),
                &only,
            )?;
        }
        Ok(())
    }

    pub(super) fn is_running(&self) -> bool {
        self.keeper.is_running()
    }

    pub(in crate::executor) fn scratch_folder(&self) -> std::io::Result<TempDir> {
        tempfile::tempdir_in(self.folder.path().canonicalize()?)
    }

    /// `run` with the guest's numbers for its CPUs, and marks around its I/O.
    pub(in crate::executor) fn as_in_guest(&self, run: &Invocation) -> Invocation {
        let in_guest =
            |cpu: &mut usize| *cpu = self.first_job_cpu + self.resources.cpus.range(..*cpu).count();
        let mut run = run.clone();
        Marks::ask_of(&mut run);
        for placed in &mut run.sections {
            placed.cpus.iter_mut().for_each(in_guest);
            match &mut placed.sidecore {
                // Any CPU turns the host's on.
                Some(cpu) if self.assign == Assign::Lent => *cpu = 0,
                cpu => cpu.iter_mut().for_each(in_guest),
            }
        }
        run
    }

    /// Gives the drives in a guest's results the host's names.
    pub(in crate::executor) fn rename_drives(&self, repeat: &mut Repeat) {
        repeat.engine.iter_mut().for_each(|line| line.device = self.with_hosts_name(&line.device));
        repeat.drive_warnings =
            repeat.drive_warnings.iter().map(|it| self.with_hosts_name(it)).collect();
    }

    fn with_hosts_name(&self, text: &str) -> String {
        let renamed = |(index, address)| {
            Some(format!("{address}{}", text.strip_prefix(&address_in_guest(index))?))
        };
        self.controllers.iter().enumerate().find_map(renamed).unwrap_or_else(|| text.to_owned())
    }

    pub(in crate::executor) fn set_up(
        &mut self,
        run: &Invocation,
        interrupt: &Interrupt,
    ) -> Result<Result<Vec<String>, Problem>> {
        let mut pages = std::collections::BTreeMap::<u64, u64>::new();
        for ((_, size), count) in run.pages() {
            *pages.entry(size.bytes() as u64).or_default() += count;
        }
        let request = Message::SetUp { cell: run.cell.clone(), pages: pages.into_iter().collect() };
        match self.ask(request, PATIENCE, interrupt, None)? {
            Message::Filenames(names) => Ok(names),
            other => bail!("{other:?} came out of turn"),
        }
    }

    /// Runs fio as `process::execute` does. Also gives what the host saw, and the drives' warnings.
    pub(in crate::executor) fn execute(
        &mut self,
        run: &Invocation,
        program: &Path,
        arguments: &[OsString],
        log: &Path,
        interrupt: &Interrupt,
    ) -> Result<((ExitStatus, Duration), HostView, Vec<String>)> {
        let limit = run
            .expected_time()
            .map_or(Duration::MAX, |time| time.saturating_mul(10).saturating_add(PATIENCE));
        let mut observer = Observer::start(&self.processes);
        let request =
            Message::Fio { program: program.into(), arguments: arguments.into(), log: log.into() };
        let ran = match self.ask(request, limit, interrupt, Some(&mut observer))? {
            Message::FioExit(ran) => ran,
            other => bail!("{other:?} came out of turn"),
        };
        let view = observer.finish(self.start_time, self.memory, self.page_size);
        let warnings = ran.drive_warnings.iter().map(|it| self.with_hosts_name(it)).collect();
        Ok(((ExitStatus::from_raw(ran.wait_status), ran.elapsed), view, warnings))
    }

    /// Returns the agent's answer. Without one, the guest is ended.
    fn ask(
        &mut self,
        request: Message,
        limit: Duration,
        interrupt: &Interrupt,
        mut observer: Option<&mut Observer>,
    ) -> Result<Message> {
        self.link.send(request, Vec::new());
        let began = Instant::now();
        while self.is_running() && !interrupt.happened() && began.elapsed() < limit {
            match self.link.receive(POLL_INTERVAL) {
                Ok(Some((Message::Failed(reason), _))) => bail!("in the guest: {reason}"),
                Ok(Some((answer, _))) => return Ok(answer),
                Ok(None) => {}
                // The guest is about to end, and its keeper will say why.
                Err(_) => thread::sleep(POLL_INTERVAL),
            }
            if let Some(observer) = &mut observer {
                observer.sample(&self.processes);
                self.marks.serve(|| observer.mark(&mut self.processes));
            }
        }
        let (had_ended, why) = (!self.is_running(), self.keeper.stop());
        ensure!(!interrupt.happened(), "interrupted");
        Err(if had_ended { why } else { why.context("the guest gave no answer, and was stopped") })
    }
}
