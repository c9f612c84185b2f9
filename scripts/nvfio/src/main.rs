//! The `nvfio` command: everything that runs around fio.

mod host;
mod manuals;
mod measure;
mod output;
mod results;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Measure what DMA protection costs an NVMe drive
#[derive(Parser)]
#[command(name = "nvfio", version)]
enum Command {
    #[command(flatten)]
    Measure(measure::Command),
    #[command(flatten)]
    Results(results::Command),
    #[command(flatten)]
    Host(host::Command),
    /// Write man pages and completions, for scripts/install and scripts/package
    #[command(hide = true)]
    WriteManuals { share: PathBuf },
}

/// The status of every error, as of a usage error. 1 is kept for a verdict.
const ERROR: u8 = 2;

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Measure(command) => command.run(),
        Command::Results(command) => command.run(),
        Command::Host(command) => command.run(),
        Command::WriteManuals { share } => {
            manuals::write(Command::command(), &share).map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("nvfio: {error:#}");
        ExitCode::from(ERROR)
    })
}
