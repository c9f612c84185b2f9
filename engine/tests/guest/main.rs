//! The engine in the guest, through real fio, VFIO, IOMMUFD and an emulated NVMe controller.

mod boundaries;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod data;
mod faults;
mod formats;
mod jobs;
mod kernel;
mod kills;
mod pages;
mod platforms;
mod policies;
mod refusals;
mod soak;
mod zones;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use nvfio_testkit::Fio;

const FIRST: &str = "0000.01.00.0";
const SECOND: &str = "0000.02.00.0";
const MODES: [&str; 3] = ["phys", "vfio", "iommufd"];
const IOMMU_MODES: [&str; 2] = ["vfio", "iommufd"];

fn free_2m_pages() -> usize {
    let count = fs::read_to_string("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages");
    count.unwrap().trim().parse().unwrap()
}

/// Starts fio, and returns once the engine says that it is starting a job.
fn start(fio: &mut Fio) -> Child {
    let mut child = fio.command().stderr(Stdio::piped()).spawn().unwrap();
    let mut notice = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut notice).unwrap();
    assert!(notice.contains("emulated"), "{notice}");
    child
}

fn signal(child: &Child, name: &str) {
    nvfio_testkit::shell(&format!("kill -{name} {}", child.id()));
}

/// Moves a drive from the kernel to `driver` by hand, without the care that `nvfio bind` takes.
fn hand_over(address: &str, driver: &str) {
    nvfio_testkit::shell(&format!(
        "cd /sys/bus/pci; echo {address} > drivers/nvme/unbind
         echo {driver} > devices/{address}/driver_override; echo {address} > drivers_probe"
    ));
}
