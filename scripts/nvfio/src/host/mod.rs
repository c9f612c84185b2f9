//! The machine: its drives, their bindings, its hugepages, and the guest.

pub(crate) mod process;
pub(crate) mod vm;

use std::ffi::OsString;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run a command in a QEMU guest with an emulated IOMMU and NVMe drives
    ///
    /// The command runs as root, in this folder and environment, among this machine's files. What
    /// it writes is thrown away, except under --share. Its output and exit status are passed on.
    Vm {
        #[command(flatten)]
        guest: vm::Guest,
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Vm { guest, command } => guest.run(&command).map(ExitCode::from),
        }
    }
}
