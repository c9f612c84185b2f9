//! The `nvfio` command: its flags, and what it prints. The other crates do the work.

mod bind;
mod compare;
mod doctor;
mod iotlb;
mod lend;
mod list;
mod manuals;
mod output;
mod reference;
mod report;
mod selftest;
mod session;
mod study;
mod sweep;
mod version;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser};
use nvfio_guest::Guest;
use nvfio_host::process::INTERRUPTED;
use nvfio_host::programs;
use nvfio_measure::{Call, Ending, serve_caller};

use crate::output::print;
use crate::session::how_to_resume;

/// Measure what DMA protection costs an NVMe drive
#[derive(Parser)]
#[command(name = "nvfio", version = version::VERSION)]
enum CommandLine {
    /// Find out what DMA protection costs on this machine, and say so in a few sentences
    ///
    /// It chooses the depths, spans, modes and page sizes itself, and only reads unless it gets
    /// --destroy-data. The drives' bindings and the hugepages are put back at the end.
    Study(Box<study::StudyFlags>),
    /// Run one job file over a grid of modes, page sizes, depths and more
    ///
    /// Every section is aimed at the chosen drives, whatever it names itself. The drives' bindings
    /// and the hugepages are put back at the end.
    Sweep(Box<sweep::SweepFlags>),
    /// Measure how many entries the IOTLB has, and what a miss costs
    Iotlb(Box<iotlb::IotlbFlags>),
    /// Write a result folder's HTML report, Markdown summary and CSV, and print its table
    ///
    /// Several folders are set side by side, and any that stands out is named.
    Report(report::ReportFlags),
    /// Draw each figure over many runs, and say where it changed
    Trend(report::TrendFlags),
    /// Compare one result folder with another, and say whether any figure got worse
    ///
    /// Exits with 1 if a figure is worse, and with 2 after an error. Exits with 3 if a figure's
    /// estimate is beyond its threshold, but noise leaves it undecided.
    Compare(compare::Compare),
    /// List the NVMe drives, and what uses them
    List(list::List),
    /// Say which modes and page sizes can run here, and the remedy for each that cannot
    ///
    /// Exits with 1 if the engine can run in no mode, even after set-up.
    Doctor(doctor::Doctor),
    /// Check that nvfio works on this machine and drive, by comparing it with the kernel's driver
    ///
    /// It takes about a minute, and only reads unless it gets --destroy-data. Exits with 1 if a
    /// check fails, and with 2 if it could not run.
    Selftest(selftest::SelfTestFlags),
    /// Take drives from the kernel, for plain fio runs
    ///
    /// Refuses a drive that is in use. `nvfio release` undoes it.
    Bind(bind::Bind),
    /// Give drives and hugepages back as they were, also after a kill
    Release(bind::Release),
    /// Serve a drive to a virtual machine, and pin only the memory that its guest asks for
    ///
    /// QEMU connects to the socket as a vfio-user-pci device. In the guest only nvfio's engine can use
    /// the drive, and the kernel's driver cannot. When the machine ends, the drive is put back.
    Lend(lend::Lend),
    /// Run a command in a QEMU guest with an emulated IOMMU and NVMe drives
    ///
    /// The command runs as root, in this folder and environment, among this machine's files. What
    /// it writes is thrown away, except under --share. Its output and exit status are passed on.
    Vm {
        #[command(flatten)]
        guest: Guest,
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Print the plugin's path, for fio's --ioengine
    EnginePath,
    /// Print the path of the fio that nvfio runs, which the plugin fits
    FioPath,
    /// Work for the nvfio that has started this, on a host or in a guest
    #[command(hide = true)]
    Agent {
        #[arg(long)]
        in_guest: bool,
    },
    /// Write man pages and completions, for scripts/install and scripts/package
    #[command(hide = true)]
    WriteManuals { share: PathBuf },
    /// Print docs/reference.md
    #[command(hide = true)]
    PrintReference,
}

/// The status of every error, as of a usage error. 1 and 3 are kept for verdicts.
const ERROR: u8 = 2;

impl CommandLine {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Study(study) => return study.measure(None)?.report(how_to_resume),
            Self::Sweep(sweep) => return sweep.measure(None)?.report(how_to_resume),
            Self::Iotlb(probe) => return probe.measure(None)?.report(iotlb::how_to_go_on),
            Self::Report(report) => print(report.run()?.terminal())?,
            Self::Trend(trend) => return trend.run(),
            Self::Compare(compare) => return compare.run(),
            Self::List(list) => print(list.run()?)?,
            Self::Doctor(doctor) => return doctor.run(),
            Self::Selftest(test) => return test.run(),
            Self::Bind(bind) => bind.run()?,
            Self::Release(release) => release.run()?,
            Self::Lend(lend) => return lend.run(),

            Self::Vm { guest, command } => {
                return Ok(guest.run(&command)?.unwrap_or(INTERRUPTED).into());
            }
            Self::EnginePath => print(programs::engine(None)?.display())?,
            Self::FioPath => print(programs::Fio::find()?.path.display())?,
            Self::Agent { in_guest } => serve_caller(in_guest, Self::run_for)?,
            Self::PrintReference => print(reference::page(Self::command()).trim_end())?,
            Self::WriteManuals { share } => manuals::write(Self::command(), &share)?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// In an agent. The caller makes the report.
    fn run_for(call: Call) -> Result<Ending> {
        let measured = match Self::try_parse_from(&call.caller.arguments)? {
            Self::Study(study) => study.measure(Some(call)),
            Self::Sweep(sweep) => sweep.measure(Some(call)),
            Self::Iotlb(probe) => probe.measure(Some(call)),
            _ => bail!("an agent only measures"),
        };
        Ok(measured?.ending)
    }
}

fn main() -> ExitCode {
    nvfio_driver::setting::set_names(nvfio_interface::SETTING_NAMES);
    CommandLine::parse().run().unwrap_or_else(|error| {
        nvfio_util::tell(format_args!("nvfio: {error:#}"));
        ExitCode::from(ERROR)
    })
}
