//! Commands to a drive through the kernel's driver. They need root.

use std::fs::File;
use std::os::fd::AsRawFd;

use nvfio_driver::RawCommand;
use nvfio_driver::inquiry::Inquiry;
use nvfio_driver::pci::PciDevice;

use crate::drive::{KernelController, KernelNamespace};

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
    cdw10_to_15: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

nix::ioctl_readwrite!(admin_command, b'N', 0x41, Passthrough);

/// It answers nothing unless the kernel's driver has the drive.
pub fn ask(device: &PciDevice) -> Inquiry<'_> {
    Inquiry::through(move |command: &RawCommand, data: &mut [u8]| {
        let node = File::open(KernelController::of(device)?.node()).ok()?;
        let mut command = Passthrough {
            opcode: command.opcode,
            nsid: command.nsid,
            address: data.as_mut_ptr().expose_provenance() as u64,
            len: data.len().try_into().ok()?,
            cdw10_to_15: command.dwords,
            timeout_ms: command.timeout.unwrap_or_default().as_millis().try_into().ok()?,
            ..Passthrough::default()
        };
        // SAFETY: the structure is the ioctl's, and an inquiry's buffer holds all that is returned.
        let status = unsafe { admin_command(node.as_raw_fd(), &raw mut command) };
        (status == Ok(0)).then_some(command.result)
    })
}

/// Fills in what sysfs does not tell of a namespace with metadata.
pub(crate) fn identify_format(device: &PciDevice, namespace: &mut KernelNamespace) {
    if (namespace.has_metadata || namespace.bytes == 0)
        && let Some((format, blocks)) = ask(device).format(namespace.nsid)
        && format.metadata_size > 0
    {
        namespace.has_no_block_io = namespace.bytes == 0;
        namespace.set_format(format, blocks);
    }
}
