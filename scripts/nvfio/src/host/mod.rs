//! The machine: its drives, their bindings, its hugepages, and the guest.

mod bind;
pub(crate) mod doctor;
pub(crate) mod drive;
mod grant;
pub(crate) mod hugepages;
pub(crate) mod lease;
mod list;
pub(crate) mod obstacle;
pub(crate) mod process;
pub(crate) mod programs;
pub(crate) mod record;
pub(crate) mod setup;
mod shared_access;
mod state;
pub(crate) mod system;
mod usage;
pub(crate) mod vm;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use crate::output::print;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the NVMe drives, and what uses them
    List(list::List),
    /// Say which modes and page sizes can run here, and the remedy for each that cannot
    ///
    /// Exits with 1 if the engine can run in no mode, even after set-up.
    Doctor(doctor::Doctor),
    /// Take drives from the kernel, for plain fio runs
    ///
    /// Refuses a drive that is in use. `nvfio release` undoes it.
    Bind(bind::Bind),
    /// Give drives and hugepages back as they were, also after a kill
    Release(bind::Release),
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
    /// Print the plugin's path, for fio's --ioengine
    EnginePath,
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode> {
        match self {
            Self::List(list) => print(list.run()?)?,
            Self::Doctor(doctor) => {
                let (report, can_run) = doctor.run()?;
                print(report)?;
                return Ok(if can_run { ExitCode::SUCCESS } else { ExitCode::FAILURE });
            }
            Self::Bind(bind) => bind.run()?,
            Self::Release(release) => release.run()?,
            Self::Vm { guest, command } => {
                return Ok(guest.run(&command)?.unwrap_or(process::INTERRUPTED).into());
            }
            Self::EnginePath => print(programs::engine(None)?.display())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
