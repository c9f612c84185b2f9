//! Questions to a drive through the kernel's driver. They need root.

use std::fs::File;
use std::os::fd::AsRawFd;

use nvfio_driver::Health;
use nvfio_driver::pci::PciDevice;

use crate::drive::Controller;

const GET_LOG_PAGE: u8 = 0x02;
const GET_FEATURES: u8 = 0x0a;
/// The log's number, and its last dword.
const HEALTH_LOG: u32 = 0x02 | 127 << 16;
const POWER_MANAGEMENT: u32 = 0x02;
const VOLATILE_WRITE_CACHE: u32 = 0x06;
const AUTONOMOUS_POWER_STATES: u32 = 0x0c;

/// `struct nvme_passthru_cmd` of `<linux/nvme_ioctl.h>`.
#[repr(C)]
#[derive(Default)]
struct Passthrough {
    opcode: u8,
    flags: [u8; 3],
    nsid: u32,
    unused: [u64; 2],
    address: u64,
    metadata_len: u32,
    len: u32,
    operands: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

nix::ioctl_readwrite!(admin_command, b'N', 0x41, Passthrough);

/// Runs a command that changes nothing, and returns its result.
fn ask(device: &PciDevice, opcode: u8, nsid: u32, operand: u32, data: &mut [u8]) -> Option<u32> {
    let node = File::open(Controller::of(device)?.node()).ok()?;
    let mut command = Passthrough {
        opcode,
        nsid,
        address: data.as_mut_ptr().expose_provenance() as u64,
        len: data.len().try_into().ok()?,
        operands: [operand, 0, 0, 0, 0, 0],
        ..Passthrough::default()
    };
    // SAFETY: the structure is the ioctl's, and `data` holds all that these commands return.
    let status = unsafe { admin_command(node.as_raw_fd(), &raw mut command) };
    (status == Ok(0)).then_some(command.result)
}

/// `None` unless the kernel's driver has the drive.
pub fn health(device: &PciDevice) -> Option<Health> {
    let mut log = [0; 512];
    ask(device, GET_LOG_PAGE, u32::MAX, HEALTH_LOG, &mut log).map(|_| Health::decode(&log))
}

/// The drive's own settings that its figures depend on, in words.
pub(crate) fn settings(device: &PciDevice) -> Vec<String> {
    let read = |feature, data: &mut [u8]| ask(device, GET_FEATURES, 0, feature, data);
    let switch =
        |name: &str, value: u32| format!("{name} {}", if value & 1 == 0 { "off" } else { "on" });
    let autonomous = read(AUTONOMOUS_POWER_STATES, &mut [0; 256]);
    // Under APST the state is only that of this moment.
    let power = read(POWER_MANAGEMENT, &mut []).filter(|_| autonomous.unwrap_or(0) & 1 == 0);
    let settings = [
        read(VOLATILE_WRITE_CACHE, &mut []).map(|value| switch("write cache", value)),
        power.map(|value| format!("power state {}", value & 0x1f)),
        autonomous.map(|value| switch("APST", value)),
    ];
    settings.into_iter().flatten().collect()
}
