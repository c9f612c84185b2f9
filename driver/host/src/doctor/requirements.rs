//! The checks that each way to a drive must pass.

use nvfio_driver::pci::PciDevice;
use nvfio_driver::{Mode, Nsid, PageSize};

use super::check::{Check, Usability};
use super::{drive, machine};
use crate::obstacle::Obstacle;
use crate::programs::Fio;
use crate::setup::Setup;

/// What keeps this user's sweep from running these drives so. Hugepages are for
/// [`Reservation`](crate::hugepages::Reservation) to judge, and use for a
/// [`DriveLease`](crate::lease::DriveLease).
pub fn obstacle(devices: &[PciDevice], setup: Setup) -> Option<Obstacle> {
    let of_drives = devices.iter().flat_map(|device| drive_checks(device, setup, devices, false));
    machine_checks(setup).into_iter().chain(of_drives).find_map(Check::obstacle)
}

/// What keeps `setup` from a namespace, or from the drive's first. `passthrough` is for `io_uring_cmd`.
pub fn format_obstacle(
    device: &PciDevice,
    nsid: Option<Nsid>,
    setup: Setup,
    passthrough: bool,
) -> Option<Obstacle> {
    drive::format(device, nsid, setup, passthrough).obstacle()
}

/// What keeps a mode from pages of this size.
pub fn page_size_obstacle(devices: &[PciDevice], mode: Mode, size: PageSize) -> Option<Obstacle> {
    devices.iter().find_map(|device| drive::page_size(device, mode, size).obstacle())
}

/// What else keeps the kernel's engines from running, all but libaio.
pub fn io_uring_obstacle() -> Option<Obstacle> {
    machine::io_uring().obstacle()
}

/// What else keeps `io_uring-poll` from running.
pub fn polling_obstacle(devices: &[PciDevice]) -> Option<Obstacle> {
    devices.iter().map(drive::poll_queues).find_map(Check::obstacle)
}

/// The same once the sweep has done what it can.
pub fn lasting_polling_obstacle(devices: &[PciDevice]) -> Option<Obstacle> {
    let lacks =
        |device| Some(drive::poll_queues(device)).filter(|check| check.status != Usability::Ready);
    let check = devices.iter().find_map(lacks)?;
    Some(Obstacle::new(check.found, "Use a drive that has more queues, or the mode io_uring"))
}

/// What else keeps `io_uring_cmd` from running.
pub fn passthrough_obstacle(fio: &Fio) -> Option<Obstacle> {
    machine::io_uring_cmd(Some(fio)).obstacle()
}

pub(super) fn machine_checks(setup: Setup) -> Vec<Check> {
    match setup {
        Setup::Engine(Mode::Phys) => vec![machine::physical()],
        Setup::Engine(Mode::Vfio) => vec![machine::iommu(), machine::vfio_pci(), machine::vfio()],
        Setup::Engine(Mode::Iommufd) => {
            vec![machine::iommu(), machine::vfio_pci(), machine::iommufd()]
        }
        Setup::Kernel(_) => Vec::new(),
    }
}

pub(super) fn drive_checks(
    device: &PciDevice,
    setup: Setup,
    together: &[PciDevice],
    passthrough: bool,
) -> Vec<Check> {
    let mut checks = vec![drive::group(device, setup, together), drive::binding(device, setup)];
    if let Setup::Engine(mode) = setup {
        checks.push(drive::platform(device, mode));
    }
    checks.extend(drive::permissions(device, setup, passthrough));
    checks
}
