//! Puts the checks together for each mode and page size.

use std::fmt::Display;
use std::path::Path;

use anyhow::Result;
use nvfio_driver::pci::PciDevice;
use nvfio_driver::{Mode, Nsid, PageSize};
use serde::Serialize;

use super::check::{Check, Named, Usability};
use super::requirements::{drive_checks, machine_checks};
use super::{drive, machine};
use crate::drive::{resolve, resolve_controller};
use crate::programs::Fio;
use crate::record::Description;
use crate::setup::{Domain, Setup};

#[derive(Serialize)]
pub struct Diagnosis {
    pub machine: Vec<Check>,
    pub drives: Vec<DriveReport>,
    /// Whether the engine can run at all: on a drive or, given `sim`, on the simulator.
    #[serde(skip)]
    pub can_run: bool,
}

#[derive(Serialize)]
pub struct DriveReport {
    pub address: String,
    pub model: Option<String>,
    pub cells: Vec<ModeStatus>,
}

/// One way to run a drive.
#[derive(Serialize)]
pub struct ModeStatus {
    pub mode: String,
    pub page_size: Option<String>,
    pub status: Usability,
    /// The checks that are not ready.
    pub obstacles: Vec<Check>,
}

impl ModeStatus {
    fn new(mode: impl Display, page_size: Option<PageSize>, mut checks: Vec<Check>) -> Self {
        let status = checks.iter().map(|check| check.status).max().unwrap_or(Usability::Ready);
        // Set-up is beside the point while something blocks.
        checks.retain(|check| check.status == status && status != Usability::Ready);
        let page_size = page_size.map(|size| size.to_string());
        Self { mode: mode.to_string(), page_size, status, obstacles: checks }
    }
}

impl Diagnosis {
    /// Examines the machine, and the named drive or all. `engine` is a plugin that is not the usual one.
    pub fn new(device: Option<&str>, engine: Option<&Path>) -> Result<Self> {
        let is_sim = device == Some("sim");
        let devices = match device {
            Some(_) if is_sim => Vec::new(),
            Some(name) => vec![resolve_controller(name)?],
            None => PciDevice::all(),
        };
        let nsid = device.map(resolve).transpose()?.and_then(|name| name.nsid);
        let fio = Fio::find();
        let tools = Tools {
            fio: machine::fio(&fio),
            plugin: machine::plugin(fio.as_ref().ok(), engine),
            io_uring_cmd: machine::io_uring_cmd(fio.as_ref().ok()),
            libaio: machine::libaio(fio.as_ref().ok()),
        };
        let mut machine = vec![tools.fio.clone(), tools.plugin.clone()];
        if !is_sim {
            machine.extend([
                machine::iommu(),
                machine::vfio_pci(),
                machine::vfio(),
                machine::iommufd(),
                machine::physical(),
                machine::memlock(PageSize::HUGE),
            ]);
            let huge = PageSize::all().into_iter().filter(|size| size.is_huge());
            machine.extend(huge.map(|size| machine::hugepages(size, None, 1)));
            machine.extend([machine::io_uring(), tools.io_uring_cmd.clone()]);
        }
        if devices.is_empty() && !is_sim {
            let remedy = "Use the guest's: nvfio vm -- nvfio doctor";
            machine.push(Named("drives").blocked("there is no NVMe drive", remedy));
        }
        let drives: Vec<_> = devices.iter().map(|device| tools.examine(device, nsid)).collect();
        let mut cells = drives.iter().flat_map(|drive| &drive.cells);
        let can_run = is_sim && tools.plugin.status == Usability::Ready
            || cells.any(|cell| cell.page_size.is_some() && cell.status != Usability::Blocked);
        Ok(Self { machine, drives, can_run })
    }
}

/// The checks that run a program, and so are made once.
struct Tools {
    fio: Check,
    plugin: Check,
    io_uring_cmd: Check,
    libaio: Check,
}

impl Tools {
    fn examine(&self, device: &PciDevice, nsid: Option<Nsid>) -> DriveReport {
        let unused = drive::unused(device);
        let checks_for = |tool: &Check, setup, passthrough| {
            let of_drive = drive_checks(device, setup, &[], passthrough);
            [
                vec![tool.clone(), unused.clone(), drive::format(device, nsid, setup, passthrough)],
                machine_checks(setup),
                of_drive,
            ]
            .concat()
        };
        let pages = |size, count| machine::hugepages(size, device.memory_node(), count);

        let mut cells = Vec::new();
        for mode in Mode::ALL {
            let common = checks_for(&self.plugin, Setup::Engine(mode), false);
            let sizes =
                if mode == Mode::Phys { mode.page_sizes(device) } else { PageSize::levels() };
            for size in sizes {
                // In `phys`, the drive's and the job's queues take a 2 MiB page each.
                let mut memory = match mode {
                    Mode::Phys if size == PageSize::HUGE => vec![pages(size, 3)],
                    Mode::Phys => vec![pages(size, 1), pages(PageSize::HUGE, 2)],
                    _ if size.is_huge() => vec![machine::memlock(size), pages(size, 1)],
                    _ => vec![machine::memlock(size)],
                };
                memory.push(drive::page_size(device, mode, size));
                cells.push(ModeStatus::new(mode, Some(size), [common.clone(), memory].concat()));
            }
        }
        let kernel = Setup::Kernel(Domain::of(device).unwrap_or(Domain::Identity));
        for (mode, passthrough, extra) in [
            ("io_uring", false, vec![machine::io_uring()]),
            ("io_uring-poll", false, vec![machine::io_uring(), drive::poll_queues(device)]),
            ("io_uring_cmd", true, vec![machine::io_uring(), self.io_uring_cmd.clone()]),
            ("libaio", false, vec![self.libaio.clone()]),
        ] {
            let mut checks = checks_for(&self.fio, kernel, passthrough);
            checks.extend(extra);
            cells.push(ModeStatus::new(mode, None, checks));
        }
        let model = Description::of(device).map(|known| known.identity.model);
        DriveReport { address: device.address().to_string(), model, cells }
    }
}
