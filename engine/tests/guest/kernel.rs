//! The kernel's side of a check: its nodes, its block layer, and commands through its driver.

use std::fs::File;
use std::os::fd::AsRawFd;

use nvfio_testkit::{Fio, FioRun, shell};

pub(crate) const WRITE: u8 = 0x01;
pub(crate) const READ: u8 = 0x02;
/// `NVME_IOCTL_IO_CMD`.
const IO_COMMAND: libc::Ioctl = 0xc048_4e43_u32 as libc::Ioctl;

/// The engine's name for drive `number`, from 1.
pub(crate) fn address(number: u32) -> String {
    format!("0000.{number:02x}.00.0")
}

/// The block device of its first namespace.
pub(crate) fn node(number: u32) -> String {
    let serial = format!("^nvfio{number} *$");
    shell(&format!(
        "grep -l '{serial}' /sys/block/nvme?n1/device/serial | cut -d/ -f4 | sed 's,^,/dev/,'"
    ))
}

/// Runs `job` through the block layer.
pub(crate) fn through_kernel(job: &str) -> FioRun {
    Fio::with_engine("psync", &format!("direct=1 thread=1 verify_state_save=0 {job}")).passes()
}

/// `struct nvme_passthru_cmd`.
#[repr(C)]
struct Passthrough {
    opcode: u32,
    nsid: u32,
    low_dwords: u64,
    buffers: [*mut u8; 2],
    lengths: [u32; 2],
    dwords: [u32; 6],
    timeout_and_result: [u32; 2],
}

/// Sends an I/O command with dwords 10 to 15 to drive `number`, and returns its status code.
pub(crate) fn command(
    number: u32,
    opcode: u8,
    dwords: [u32; 6],
    data: &mut [u8],
    metadata: &mut [u8],
) -> i32 {
    let generic = File::open(node(number).replace("nvme", "ng")).unwrap();
    let buffers = [metadata, data];
    let mut command = Passthrough {
        opcode: opcode.into(),
        nsid: 1,
        low_dwords: 0,
        lengths: buffers.each_ref().map(|buffer| buffer.len().try_into().unwrap()),
        buffers: buffers
            .map(|it| if it.is_empty() { std::ptr::null_mut() } else { it.as_mut_ptr() }),
        dwords,
        timeout_and_result: [0; 2],
    };
    // SAFETY: the structure is the ioctl's, and each buffer is as long as it says.
    let status = unsafe { libc::ioctl(generic.as_raw_fd(), IO_COMMAND, &raw mut command) };
    assert!(status >= 0, "{}", std::io::Error::last_os_error());
    status & 0x7ff
}
