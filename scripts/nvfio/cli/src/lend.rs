//! `nvfio lend`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use nvfio_driver::Mode;
use nvfio_driver::units::parse_size;
use nvfio_host::process::INTERRUPTED;

#[derive(clap::Args)]
pub(crate) struct Lend {
    /// A PCI address or a node such as /dev/nvme0n1. The guest can write to all its namespaces
    #[arg(value_name = "DEV")]
    device: String,

    /// The socket to make for QEMU, which only this user can open
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,

    /// vfio or iommufd [default: iommufd, where the kernel has it]
    #[arg(long)]
    mode: Option<Mode>,

    /// The most of the guest's memory to keep pinned [default: all of it]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    quota: Option<u64>,

    /// Poll on this CPU for the guest's jobs that set dma_sidecore
    #[arg(long, value_name = "CPU")]
    sidecore: Option<usize>,

    /// The sweep that starts this has taken the drive, and puts it back.
    #[arg(long, hide = true)]
    for_sweep: bool,
}

impl Lend {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let Self { device, socket, mode, quota, sidecore, for_sweep } = self;
        let options = nvfio_lend::Options { socket, mode, quota, sidecore, is_taken: for_sweep };
        let has_ended = nvfio_lend::lend(&device, &options)?;
        Ok(if has_ended { ExitCode::SUCCESS } else { INTERRUPTED.into() })
    }
}
