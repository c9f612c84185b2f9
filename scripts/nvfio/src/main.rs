//! The `nvfio` command: everything that runs around fio.

mod host;
mod measure;
mod output;
mod results;

use std::process::ExitCode;

use clap::Parser;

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
}

/// The status of every error, as of a usage error. 1 is kept for a verdict.
const ERROR: u8 = 2;

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Measure(command) => command.run(),
        Command::Results(command) => command.run(),
        Command::Host(command) => command.run(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("nvfio: {error:#}");
        ExitCode::from(ERROR)
    })
}
