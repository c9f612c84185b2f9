//! Puts the checks together for each mode and page size, and prints them.

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::Result;
use nvfio_driver::pci::PciDevice;
use nvfio_driver::{Mode, PageSize};
use serde::Serialize;

use super::check::{Check, Named, Status};
use super::{drive, drive_checks, machine, machine_checks};
use crate::host::drive::resolve_controller;
use crate::host::programs::Fio;
use crate::host::record::Description;
use crate::host::setup::{Domain, Setup};

#[derive(clap::Args)]
pub(crate) struct Doctor {
    /// A PCI address, a node such as /dev/nvme0n1, or sim [default: every drive]
    #[arg(value_name = "DEV")]
    device: Option<String>,

    /// The plugin, where it is not beside the command or installed
    #[arg(long, value_name = "PATH")]
    engine: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    machine: Vec<Check>,
    drives: Vec<DriveReport>,
}

#[derive(Serialize)]
struct DriveReport {
    address: String,
    model: Option<String>,
    cells: Vec<Cell>,
}

/// One way to run a drive.
#[derive(Serialize)]
struct Cell {
    mode: String,
    page_size: Option<String>,
    status: Status,
    /// The checks that are not ready.
    obstacles: Vec<Check>,
}

impl Cell {
    fn new(mode: impl Display, page_size: Option<PageSize>, mut checks: Vec<Check>) -> Self {
        let status = checks.iter().map(|check| check.status).max().unwrap_or(Status::Ready);
        // Set-up is beside the point while something blocks.
        checks.retain(|check| check.status == status && status != Status::Ready);
        let page_size = page_size.map(|size| size.to_string());
        Self { mode: mode.to_string(), page_size, status, obstacles: checks }
    }
}

impl Doctor {
    /// The report, and whether anything can run: on a drive or, given `sim`, on the simulator.
    pub(in crate::host) fn run(self) -> Result<(String, bool)> {
        let is_sim = self.device.as_deref() == Some("sim");
        let devices = match &self.device {
            Some(_) if is_sim => Vec::new(),
            Some(name) => vec![resolve_controller(name)?],
            None => PciDevice::all(),
        };
        let fio = Fio::find();
        let tools = Tools {
            fio: machine::fio(&fio),
            plugin: machine::plugin(fio.as_ref().ok(), self.engine.as_deref()),
            io_uring_cmd: machine::io_uring_cmd(fio.as_ref().ok()),
        };
        let mut machine = vec![tools.fio.clone(), tools.plugin.clone()];
        if !is_sim {
            machine.extend([
                machine::iommu(),
                machine::vfio_pci(),
                machine::vfio(),
                machine::iommufd(),
                machine::physical(),
                machine::memlock(PageSize::Huge),
                machine::hugepages(PageSize::Huge, None, 1),
                machine::hugepages(PageSize::Gigantic, None, 1),
                machine::io_uring(),
                tools.io_uring_cmd.clone(),
            ]);
        }
        if devices.is_empty() && !is_sim {
            let remedy = "Use the guest's: nvfio vm -- nvfio doctor";
            machine.push(Named("drives").blocked("there is no NVMe drive", remedy));
        }
        let report = Report { machine, drives: devices.iter().map(|d| tools.examine(d)).collect() };

        let mut cells = report.drives.iter().flat_map(|drive| &drive.cells);
        let can_run = is_sim && tools.plugin.status == Status::Ready
            || cells.any(|cell| cell.page_size.is_some() && cell.status != Status::Blocked);
        let text = match self.json {
            true => serde_json::to_string_pretty(&report)?,
            false => report.to_string(),
        };
        Ok((text, can_run))
    }
}

/// The checks that run a program, and so are made once.
struct Tools {
    fio: Check,
    plugin: Check,
    io_uring_cmd: Check,
}

impl Tools {
    fn examine(&self, device: &PciDevice) -> DriveReport {
        let unused = drive::unused(device);
        let checks_for = |tool: &Check, setup, passthrough| {
            let of_drive = drive_checks(device, setup, &[], passthrough);
            [vec![tool.clone(), unused.clone()], machine_checks(setup), of_drive].concat()
        };
        let pages = |size, count| machine::hugepages(size, device.numa_node(), count);

        let mut cells = Vec::new();
        for mode in Mode::ALL {
            let common = checks_for(&self.plugin, Setup::Engine(mode), false);
            for size in PageSize::ALL {
                // In `phys`, the drive's and the job's queues take a 2 MiB page each.
                let memory = match (mode, size) {
                    (Mode::Phys, PageSize::Small) => continue,
                    (Mode::Phys, PageSize::Huge) => vec![pages(size, 3)],
                    (Mode::Phys, _) => vec![pages(size, 1), pages(PageSize::Huge, 2)],
                    (_, PageSize::Small) => vec![machine::memlock(size)],
                    _ => vec![machine::memlock(size), pages(size, 1)],
                };
                cells.push(Cell::new(mode, Some(size), [common.clone(), memory].concat()));
            }
        }
        let kernel = Setup::Kernel(Domain::of(device).unwrap_or(Domain::Identity));
        for (mode, passthrough, extra) in [
            ("io_uring", false, None),
            ("io_uring-poll", false, Some(drive::poll_queues(device))),
            ("io_uring_cmd", true, Some(self.io_uring_cmd.clone())),
        ] {
            let mut checks = checks_for(&self.fio, kernel, passthrough);
            checks.extend(extra);
            cells.push(Cell::new(mode, None, checks));
        }
        let model = Description::of(device).map(|known| known.identity.model);
        DriveReport { address: device.address().to_string(), model, cells }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "This machine")?;
        for Check { name, status, found, remedy } in &self.machine {
            write!(f, "\n  {:9}{name:14}{found}", status.name())?;
            if let Some(remedy) = remedy {
                write!(f, "\n{:25}{remedy}", "")?;
            }
        }
        self.drives.iter().try_for_each(|drive| write!(f, "\n\n{drive}"))?;
        if self.drives.iter().flat_map(|drive| &drive.cells).any(|c| c.status == Status::Setup) {
            write!(f, "\n\nA sweep run as root does the steps marked \"setup\" by itself.")?;
        }
        Ok(())
    }
}

impl Display for DriveReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.address)?;
        self.model.iter().try_for_each(|model| write!(f, "  {model}"))?;
        // Most obstacles stop several cells, so each is told once, under a number.
        let mut notes: Vec<&Check> = Vec::new();
        for Cell { mode, page_size, status, obstacles } in &self.cells {
            let mut line =
                format!("  {:9}{mode:14}{:4}", status.name(), page_size.as_deref().unwrap_or(""));
            for obstacle in obstacles {
                let known = notes.iter().position(|note| *note == obstacle);
                line += &format!("[{}]", known.unwrap_or(notes.len()) + 1);
                notes.extend(known.is_none().then_some(obstacle));
            }
            write!(f, "\n{}", line.trim_end())?;
        }
        for (index, Check { found, remedy, .. }) in notes.into_iter().enumerate() {
            write!(f, "\n  [{}] {found}\n      {}", index + 1, remedy.as_deref().unwrap_or(""))?;
        }
        Ok(())
    }
}
