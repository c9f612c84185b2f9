//! Running cells on emulated drives, in a QEMU guest.

use std::fs;
use std::ops::ControlFlow::{Break, Continue};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use nvfio_driver::PageSize;
use nvfio_guest::{EmulatedDrive, Guest, Iommu};
use nvfio_report::{create_folder, holds_run};

use super::assigned::{AssignOptions, agent_in_guest, guest_memory};
use super::order::{Design, Executor, Order};
use crate::experiment::KnownDrives;
use crate::fio::cpus::CpuList;
use crate::fio::invocation::Invocation;
use crate::fio::placement::{TargetDrive, TargetFormat};
use crate::job::Section;
use crate::plan::Plan;
use crate::plan::preparation::PrepareStage;
use crate::protocol::{AtStake, Ending, FrameLink, LONGEST_SILENCE, Message};
use crate::trace;
use crate::workload::Capacity;

/// For fio and the files that it reads.
const SPARE_MEMORY: u64 = 1 << 30;
/// For each run, beyond ten times what is expected. A counted run takes many times its runtime.
const PATIENCE: Duration = Duration::from_secs(10 * 60);
const UNLIMITED_RUN: Duration = Duration::from_secs(3600);
/// A result folder holds no more.
const MOST_ROUNDS: u32 = 1000;

#[derive(Args, Clone)]
#[command(next_help_heading = "The guest of --vm, and those of --assign")]
pub struct GuestOptions {
    /// An emulated drive, as for `nvfio vm`. Repeatable [default: one that fits the job]
    #[arg(long = "drive", value_name = "SPEC", conflicts_with = "devices")]
    pub drives: Vec<String>,

    /// How the guest's kernel uses the IOMMU [default: strict]
    #[arg(long, value_name = "SETTING", conflicts_with = "devices")]
    iommu: Option<Iommu>,

    /// Number of CPUs [default: 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=16))]
    #[arg(conflicts_with = "devices")]
    cpus: Option<u8>,

    /// Of a guest that is assigned the drives. Only the commands that have such guests set it.
    #[arg(skip)]
    pub guest_memory: Option<u64>,

    /// Boot this kernel image, not the one that nvfio fetches and caches
    #[arg(long, value_name = "PATH")]
    kernel: Option<PathBuf>,

    /// Use KVM also where this machine is itself virtual
    #[arg(long, conflicts_with = "no_kvm")]
    kvm: bool,

    /// Emulate the CPU even where KVM works
    #[arg(long, conflicts_with = "devices")]
    no_kvm: bool,
}

/// Boots a guest that fits the plan, and has its agent run the command. There that gets a
/// [`LocalExecutor`](super::LocalExecutor).
pub struct GuestExecutor {
    pub options: GuestOptions,
    pub pin: Option<CpuList>,
}

impl KnownDrives for GuestExecutor {
    fn block_sizes(&self) -> Vec<Option<u64>> {
        vec![None; self.options.devices().len()]
    }

    fn are_emulated(&self) -> bool {
        true
    }

    fn targets(&self, plan: &Plan) -> Result<Vec<TargetDrive>> {
        let cpus = self.options.cpus;
        ensure!(!plan.counted || cpus.is_none(), "--count runs on one CPU. Remove --cpus");
        ensure!(!plan.counted || !self.options.kvm, "--count needs an emulated CPU. Remove --kvm");
        ensure!(
            !plan.counted || plan.cells.iter().all(|cell| !cell.assign.is_guest()),
            "--count cannot tell a guest's instructions from its host's. Remove --assign"
        );
        let count = if plan.counted { 1 } else { cpus.unwrap_or(Guest::default().cpus).into() };
        let cpus = self.pin.clone().unwrap_or_else(|| CpuList((1..count).chain([0]).collect()));
        // Enough to size the guest's memory. Inside, the drives are asked.
        let format_of = |spec: &String| {
            spec.parse().ok().map(|drive: EmulatedDrive| TargetFormat::from(drive.format()))
        };
        let target = |(index, device)| TargetDrive {
            device,
            cpus: cpus.clone(),
            node: None,
            capacity: Capacity::Fitted,
            format: self.options.drives.get(index).and_then(format_of).unwrap_or_default(),
        };
        Ok(self.options.devices().into_iter().enumerate().map(target).collect())
    }
}

impl Executor for GuestExecutor {
    fn execute(self: Box<Self>, order: Order<'_>, design: Design<'_>) -> Result<Ending> {
        let execution = match order.lay_out(design, &*self)? {
            Continue(execution) => execution,
            Break(ending) => return Ok(ending),
        };
        let (plan, mut all) = (execution.experiment.plan(), execution.invocations.clone());
        let at_stake = self.options.files_at_stake(plan)?;
        order.authorise(&execution, &at_stake, || Ok(vec![None; all.len()]))?;
        let targets = self.targets(plan)?;
        for cell in &plan.largest_cells {
            all.push(Invocation::new(plan, cell, &targets)?);
        }
        for job in plan.preparation.iter().filter_map(PrepareStage::job) {
            all.push(Invocation::preparing(job, &plan.cells[0], &targets)?);
        }
        let mut guest = self.options.fitted(plan, &all)?;
        let caller = order.caller.clone();
        create_folder(&caller.out)?;
        guest.shares = vec![caller.out.clone()];
        if execution.experiment.is_traced() {
            (guest.traces, guest.trace_file) = (trace::events(), Some(caller.trace_file()));
        }
        let link;
        (link, guest.link) = FrameLink::to_guest()?;
        link.send(Message::Command { caller, devices: self.options.devices() }, Vec::new());
        let status = guest.run(&agent_in_guest()?);
        drop(guest);
        // Neither may be there, and a folder with results stays.
        let _ = fs::remove_file(order.caller.trace_file());
        let _ = fs::remove_dir(&order.caller.out);
        let error = match status {
            Ok(None) => return Ok(Ending::Interrupted),
            Ok(Some(status)) => match link.receive(LONGEST_SILENCE).ok().flatten() {
                Some((Message::Ended(ending), _)) => return Ok(ending),
                Some((Message::Failed(reason), _)) => bail!(reason),
                _ => format!("nvfio in the guest ended early, with status {status}"),
            },
            Err(error) => format!("{error:#}"),
        };
        ensure!(holds_run(&order.caller.out), error);
        Ok(Ending::Stopped(error))
    }
}

impl GuestOptions {
    /// Refuses flags that would do nothing in a run where no guest is assigned the drives.
    pub fn check_unassigned(&self, has_vm: bool) -> Result<()> {
        ensure!(
            self.guest_memory.is_none(),
            "--guest-memory is for the guests of --assign. Remove it"
        );
        ensure!(
            has_vm || !self.kvm && self.kernel.is_none(),
            "--kvm and --kernel are for a guest, and this run has none. Remove them, or pass --vm"
        );
        Ok(())
    }

    pub fn for_assigning(&self) -> AssignOptions {
        AssignOptions { kvm: self.kvm, kernel: self.kernel.clone(), memory: self.guest_memory }
    }

    /// The drives, as the guest names them.
    pub fn devices(&self) -> Vec<String> {
        (1..=self.drives.len().max(1)).map(|bus| format!("0000:{bus:02x}:00.0/1")).collect()
    }

    /// The user's own files behind the drives, if the plan writes.
    fn files_at_stake(&self, plan: &Plan) -> Result<Vec<AtStake>> {
        let at_stake = |(number, drive): (usize, EmulatedDrive)| {
            let serial = drive.serial(number);
            let description = format!("the file {} (serial {serial})", drive.file()?.display());
            plan.writes().then_some(AtStake { serial: Some(serial), description })
        };
        Ok((1..).zip(parse_drives(&self.drives)?).filter_map(at_stake).collect())
    }

    fn fitted(&self, plan: &Plan, invocations: &[Invocation]) -> Result<Guest> {
        let default = Guest::default();
        let pages = |size: PageSize| {
            let needs =
                invocations.iter().filter(|it| !it.cell.assign.is_guest()).map(Invocation::pages);
            needs.filter_map(|pages| pages.get(&(None, size)).copied()).max().unwrap_or(0)
        };
        let bytes = [PageSize::SMALL, PageSize::HUGE, PageSize::GIGANTIC]
            .map(|size| pages(size).saturating_mul(size.bytes() as u64));
        let [gigantic, inner] = guest_memory(invocations, self.guest_memory);
        let needed = bytes.into_iter().chain([gigantic]).fold(inner, u64::saturating_add);
        let here = nix::sys::sysinfo::sysinfo()?.ram_total();
        ensure!(
            needed < here,
            "the guest's buffers would take {} GiB, and this machine has {}. \
             Lower --spans or --numjobs, or pass --quick",
            needed >> 30,
            here >> 30
        );
        let own = [fitting_drive(invocations)];
        let drives = if self.drives.is_empty() { &own[..] } else { &self.drives };

        let limit = |invocation| {
            Invocation::expected_time(invocation).unwrap_or(UNLIMITED_RUN) * 10 + PATIENCE
        };
        let round: Duration = invocations.iter().map(limit).sum();
        let rounds = if plan.stopping.is_some() { MOST_ROUNDS } else { plan.repeats.try_into()? };
        let measuring = plan.time_limit().map_or(round * rounds, |limit| limit + round);
        let guest = Guest {
            drives: parse_drives(drives)?,
            cpus: self.cpus.unwrap_or(default.cpus),
            iommu: self.iommu.unwrap_or(default.iommu),
            hugepages_2m: pages(PageSize::HUGE).try_into()?,
            hugepages_1g: pages(PageSize::GIGANTIC).max(gigantic >> 30).try_into()?,
            kernel: self.kernel.clone(),
            timeout: measuring + UNLIMITED_RUN * plan.preparation.len().try_into()?,
            nested: inner + gigantic > 0,
            kvm: self.kvm,
            no_kvm: self.no_kvm,
            count: plan.counted,

            ..default
        };
        Ok(Guest {
            memory: guest.least_memory() + bytes[0] + inner / 2 * 3 + SPARE_MEMORY,
            ..guest
        })
    }
}

fn parse_drives(specs: &[String]) -> Result<Vec<EmulatedDrive>> {
    specs.iter().map(|spec| spec.parse().with_context(|| format!("--drive {spec}"))).collect()
}

/// Large enough for the jobs' ranges, and without a disk behind it unless they check their data.
fn fitting_drive(invocations: &[Invocation]) -> String {
    let end = invocations.iter().map(|invocation| invocation.capacity).max().unwrap_or(0);
    let keeps_data = invocations.iter().any(|invocation| invocation.any(Section::verifies));
    format!("size={}g{}", end.div_ceil(1 << 30).max(1), if keeps_data { "" } else { ",null" })
}
