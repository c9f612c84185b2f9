//! `--vm`: boots a guest that fits the plan, and starts the same command in it.

use std::ffi::OsString;
use std::fs;
use std::io::{IsTerminal, stderr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use clap::{Args, value_parser};
use serde::{Deserialize, Serialize};

use super::axes::{PAGE_1G, PAGE_2M, PAGE_4K};
use super::cpus::CpuList;
use super::job::Section;
use super::part::Target;
use super::plan::Plan;
use super::progress::expected;
use super::script::Script;
use super::trace;
use crate::host::vm::{self, Guest, Iommu};

/// For fio and the files that it reads.
const SPARE_MEMORY: u64 = 1 << 30;
/// For each run, beyond ten times what is expected. A counted run takes many times its runtime.
const PATIENCE: Duration = Duration::from_secs(10 * 60);
const UNLIMITED_RUN: Duration = Duration::from_secs(3600);

#[derive(Args)]
#[command(next_help_heading = "The guest of --vm")]
#[group(conflicts_with = "devices")]
pub(super) struct GuestFlags {
    /// An emulated drive, as for `nvfio vm`. Repeatable [default: one that fits the job]
    #[arg(long = "drive", value_name = "SPEC")]
    pub(super) drives: Vec<String>,

    /// How the guest's kernel uses the IOMMU [default: strict]
    #[arg(long, value_name = "SETTING")]
    iommu: Option<Iommu>,

    /// Number of CPUs [default: 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=16))]
    cpus: Option<u8>,

    /// Boot this kernel image, not the one that nvfio builds and caches
    #[arg(long, value_name = "PATH")]
    kernel: Option<PathBuf>,

    /// Emulate the CPU even where KVM works
    #[arg(long)]
    no_kvm: bool,
}

/// What the command knows only where the user started it.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Handover {
    pub(super) command: Vec<String>,
    pub(super) out: PathBuf,
    pub(super) terminal: bool,
}

impl Handover {
    pub(super) fn here(out: PathBuf) -> Self {
        let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        let command = std::iter::once("nvfio".to_owned()).chain(arguments).collect();
        Self { command, out, terminal: stderr().is_terminal() }
    }

    pub(super) fn trace_file(&self) -> PathBuf {
        self.out.join(".qemu-trace")
    }
}

impl FromStr for Handover {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self> {
        // Anywhere else, the guest's PCI addresses are those of real drives.
        ensure!(vm::inside().is_some(), "only --vm passes this, to itself in the guest");
        Ok(serde_json::from_str(json)?)
    }
}

impl GuestFlags {
    pub(super) fn devices(&self) -> Vec<String> {
        (1..=self.drives.len().max(1)).map(|bus| format!("0000:{bus:02x}:00.0/1")).collect()
    }

    /// The drives as the guest will find them.
    pub(super) fn targets(&self, pin: Option<&CpuList>, counted: bool) -> Result<Vec<Target>> {
        ensure!(!counted || self.cpus.is_none(), "--count runs on one CPU. Remove --cpus");
        let count = if counted { 1 } else { self.cpus.unwrap_or(Guest::default().cpus).into() };
        let cpus = pin.cloned().unwrap_or_else(|| CpuList((1..count).chain([0]).collect()));
        let target = |device| Target { device, cpus: cpus.clone(), node: None };
        Ok(self.devices().into_iter().map(target).collect())
    }

    /// Whether a file of the user's is behind a drive.
    pub(super) fn has_file(&self) -> bool {
        self.drives.iter().flat_map(|drive| drive.split(',')).any(|key| key.starts_with("file="))
    }

    /// The command's exit status, or `None` if it was interrupted.
    pub(super) fn run(
        &self,
        plan: &Plan,
        scripts: &[Script],
        handover: &Handover,
        traced: bool,
    ) -> Result<Option<u8>> {
        let mut guest = self.fitted(plan, scripts)?;
        fs::create_dir_all(&handover.out)
            .with_context(|| format!("cannot create {}", handover.out.display()))?;
        guest.shares = vec![handover.out.clone()];
        if traced {
            (guest.traces, guest.trace_file) = (trace::events(), Some(handover.trace_file()));
        }
        let mut command: Vec<OsString> = std::env::args_os().collect();
        command[0] = std::env::current_exe()?.into();
        command.insert(2, format!("--in-guest={}", serde_json::to_string(handover)?).into());
        let status = guest.run(&command);
        // Neither may be there, and a folder with results stays.
        let _ = fs::remove_file(handover.trace_file());
        let _ = fs::remove_dir(&handover.out);
        status
    }

    fn fitted(&self, plan: &Plan, scripts: &[Script]) -> Result<Guest> {
        let default = Guest::default();
        let pages = |size| {
            let needs = scripts.iter().map(Script::pages);
            needs.filter_map(|pages| pages.get(&(None, size)).copied()).max().unwrap_or(0)
        };
        let bytes = [PAGE_4K, PAGE_2M, PAGE_1G].map(|size| pages(size).saturating_mul(size));
        let needed = bytes.into_iter().fold(0, u64::saturating_add);
        let here = nix::sys::sysinfo::sysinfo()?.ram_total();
        ensure!(
            needed < here,
            "the guest's buffers would take {} GiB, and this machine has {}. \
             Lower --spans or --numjobs, or pass --quick",
            needed >> 30,
            here >> 30
        );
        let own = [fitting_drive(scripts)];
        let drives = if self.drives.is_empty() { &own[..] } else { &self.drives };
        let parse = |spec: &String| spec.parse().with_context(|| format!("--drive {spec}"));
        let limit = |script| expected(script).unwrap_or(UNLIMITED_RUN) * 10 + PATIENCE;
        let guest = Guest {
            drives: drives.iter().map(parse).collect::<Result<_>>()?,
            cpus: self.cpus.unwrap_or(default.cpus),
            iommu: self.iommu.unwrap_or(default.iommu),
            hugepages_2m: pages(PAGE_2M).try_into()?,
            hugepages_1g: pages(PAGE_1G).try_into()?,
            kernel: self.kernel.clone(),
            timeout: scripts.iter().map(limit).sum::<Duration>() * plan.repeats.try_into()?,
            no_kvm: self.no_kvm,
            count: plan.counted,
            ..default
        };
        Ok(Guest { memory: guest.least_memory() + bytes[0] + SPARE_MEMORY, ..guest })
    }
}

/// Large enough for the jobs' ranges, and without a disk behind it unless they check their data.
fn fitting_drive(scripts: &[Script]) -> String {
    let end = |section: &Section, threads: u32| {
        let bytes = |name| section.size(name).unwrap_or(0);
        let shift = bytes("offset_increment").saturating_mul(threads.into());
        bytes("size").max(bytes("filesize")).saturating_add(bytes("offset")).saturating_add(shift)
    };
    let parts = scripts.iter().flat_map(|script| &script.parts);
    let end = parts.map(|part| end(&part.section, part.record.numjobs)).max().unwrap_or(0);
    let keeps_data = scripts.iter().any(|script| script.any(Section::verifies));
    format!("size={}g{}", end.div_ceil(1 << 30).max(1), if keeps_data { "" } else { ",null" })
}
