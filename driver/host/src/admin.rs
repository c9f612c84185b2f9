//! Commands to a drive through the kernel's driver. They need root.

use std::fs::File;
use std::os::fd::AsRawFd;

use nvfio_driver::pci::PciDevice;
use nvfio_driver::{Format, Health, Nsid};

use crate::drive::{KernelController, KernelNamespace};

const GET_LOG_PAGE: u8 = 0x02;
const IDENTIFY: u8 = 0x06;
const GET_FEATURES: u8 = 0x0a;
const FORMAT_NVM: u8 = 0x80;
/// What Identify returns.
const NAMESPACE: u32 = 0x00;
const CONTROLLER: u32 = 0x01;
const NVM_NAMESPACE: u32 = 0x05;
/// A drive may erase all of its flash before it answers.
const FORMAT_LIMIT_MS: u32 = 3_600_000;
/// The log's number, and its last dword.
const HEALTH_LOG: u32 = 0x02 | 127 << 16;
const EFFECTS_LOG: u32 = 0x05 | 1023 << 16;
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

/// Runs a command, and returns its result.
fn send(device: &PciDevice, opcode: u8, nsid: u32, operand: u32, data: &mut [u8]) -> Option<u32> {
    let node = File::open(KernelController::of(device)?.node()).ok()?;
    let mut command = Passthrough {
        opcode,
        nsid,
        address: data.as_mut_ptr().expose_provenance() as u64,
        len: data.len().try_into().ok()?,
        operands: [operand, 0, 0, 0, 0, 0],
        timeout_ms: if opcode == FORMAT_NVM { FORMAT_LIMIT_MS } else { 0 },
        ..Passthrough::default()
    };
    // SAFETY: the structure is the ioctl's, and `data` holds all that these commands return.
    let status = unsafe { admin_command(node.as_raw_fd(), &raw mut command) };
    (status == Ok(0)).then_some(command.result)
}

/// `None` unless the kernel's driver has the drive.
pub fn health(device: &PciDevice) -> Option<Health> {
    let mut log = [0; 512];
    send(device, GET_LOG_PAGE, u32::MAX, HEALTH_LOG, &mut log).map(|_| Health::decode(&log))
}

/// The drive's own settings that its figures depend on, in words.
pub(crate) fn settings(device: &PciDevice) -> Vec<String> {
    let Some(controller) = identify(device, 0, CONTROLLER) else { return Vec::new() };
    // A drive logs a question about a feature that it lacks as an error.
    let [has_apst, has_cache] = [265, 525].map(|offset| controller[offset] & 1 != 0);
    let read = |is_there: bool, feature, data: &mut [u8]| {
        is_there.then(|| send(device, GET_FEATURES, 0, feature, data))?
    };
    let switch =
        |name: &str, value: u32| format!("{name} {}", if value & 1 == 0 { "off" } else { "on" });
    let autonomous = read(has_apst, AUTONOMOUS_POWER_STATES, &mut [0; 256]);
    // Under APST the state is only that of this moment.
    let power = read(true, POWER_MANAGEMENT, &mut []).filter(|_| autonomous.unwrap_or(0) & 1 == 0);
    let settings = [
        read(has_cache, VOLATILE_WRITE_CACHE, &mut []).map(|value| switch("write cache", value)),
        power.map(|value| format!("power state {}", value & 0x1f)),
        autonomous.map(|value| switch("APST", value)),
    ];
    settings.into_iter().flatten().collect()
}

fn identify(device: &PciDevice, nsid: u32, structure: u32) -> Option<[u8; 4096]> {
    let mut data = [0; 4096];
    send(device, IDENTIFY, nsid, structure, &mut data).map(|_| data)
}

/// The Identify data of the drive, and of one of its namespaces.
pub fn identify_data(device: &PciDevice, nsid: u32) -> Option<[[u8; 4096]; 2]> {
    Some([identify(device, 0, CONTROLLER)?, identify(device, nsid, NAMESPACE)?])
}

/// The optional commands and mechanisms that a job can ask for, and that the drive has.
pub(crate) fn features(device: &PciDevice) -> Option<Vec<String>> {
    let controller = identify(device, 0, CONTROLLER)?;
    let (commands, has_placement, has_sgls) =
        (controller[520], controller[98] & 8 != 0, controller[536] & 3 != 0);
    // A command that the log of effects lists is there too, if the drive says that it has that log.
    let mut effects = [0; 4096];
    if controller[261] & 2 != 0 {
        send(device, GET_LOG_PAGE, 0, EFFECTS_LOG, &mut effects);
    }
    let has =
        |bit: u8, opcode: usize| commands >> bit & 1 != 0 || effects[1024 + 4 * opcode] & 1 != 0;
    let features = [
        (commands & 4 != 0, "trim"),
        (has(3, 0x08), "zeroes"),
        (has(1, 0x04), "uncor"),
        (has(7, 0x0c), "verify"),
        (commands & 1 != 0, "compare"),
        (has_sgls, "SGL"),
        (has_placement, "FDP"),
    ];
    Some(
        features
            .into_iter()
            .filter(|(is_there, _)| *is_there)
            .map(|(_, name)| name.into())
            .collect(),
    )
}

/// Fills in what sysfs does not tell of a namespace with metadata.
pub(crate) fn identify_format(device: &PciDevice, namespace: &mut KernelNamespace) {
    let is_unusual = namespace.has_metadata || namespace.bytes == 0;
    let Some(own) = is_unusual.then(|| identify(device, namespace.nsid, NAMESPACE)).flatten()
    else {
        return;
    };
    let has_wide_guards = identify(device, 0, CONTROLLER).is_some_and(|it| it[97] & 0x80 != 0);
    let nvm = has_wide_guards.then(|| identify(device, namespace.nsid, NVM_NAMESPACE)).flatten();
    let Some(format) = Format::decode(&own, nvm.as_ref()).filter(|it| it.metadata_size > 0) else {
        return;
    };
    let blocks = own.first_chunk().copied().map_or(0, u64::from_le_bytes);
    namespace.has_no_block_io = namespace.bytes == 0;
    namespace.set_format(format, blocks);
}

/// Erases one namespace with Format NVM, in the format that it has. False if the drive cannot do
/// that, or would erase other namespaces with it.
pub fn erase(device: &PciDevice, nsid: Nsid) -> bool {
    let identified = identify_data(device, nsid.get());
    let operand = identified.and_then(|[controller, own]| format_operand(&controller, &own));
    operand.and_then(|operand| send(device, FORMAT_NVM, nsid.get(), operand, &mut [])).is_some()
}

/// Dword 10 of Format NVM (NVMe 2.0, section 5.14), from the two Identify structures.
fn format_operand(controller: &[u8; 4096], namespace: &[u8; 4096]) -> Option<u32> {
    const USER_DATA_ERASE: u32 = 1 << 9;
    let (oacs, nn, fna) = (controller[256], &controller[516..520], controller[524]);
    let (flbas, dps) = (u32::from(namespace[26]), u32::from(namespace[29]));
    let reaches_others = fna & 0b11 != 0 && nn != 1u32.to_le_bytes();
    let format = flbas & 0x1f | (dps & 0xf) << 5 | (flbas >> 5 & 0b11) << 12;
    (oacs & 0b10 != 0 && !reaches_others).then_some(format | USER_DATA_ERASE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_keeps_the_namespaces_layout_and_is_not_sent_if_it_could_reach_another() {
        let operand = |oacs, namespaces, fna| {
            let (mut controller, mut namespace) = ([0; 4096], [0; 4096]);
            (controller[256], controller[516], controller[524]) = (oacs, namespaces, fna);
            // Format 0x13 with extended blocks, and type 2 protection at the metadata's start.
            (namespace[26], namespace[29]) = (0b011_0011, 0b1010);
            format_operand(&controller, &namespace)
        };
        let kept = Some(1 << 12 | 1 << 9 | 1 << 8 | 2 << 5 | 1 << 4 | 3);
        assert_eq!([operand(2, 8, 0), operand(2, 8, 4), operand(2, 1, 3)], [kept; 3]);
        assert_eq!([operand(2, 2, 1), operand(2, 2, 2), operand(1, 1, 0)], [None; 3]);
    }
}
