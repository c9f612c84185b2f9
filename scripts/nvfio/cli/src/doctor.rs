//! `nvfio doctor`.

use std::fmt::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use nvfio_host::doctor::{Check, Diagnosis, DriveReport, ModeStatus, Usability};

use crate::output::print;

#[derive(clap::Args)]
pub(crate) struct Doctor {
    /// A PCI address, a node such as /dev/nvme0n1, or sim [default: every drive]
    #[arg(value_name = "DEV")]
    device: Option<String>,

    /// The plugin, where it is not beside the command or installed
    #[arg(long, value_name = "PATH")]
    engine: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let report = Diagnosis::new(self.device.as_deref(), self.engine.as_deref())?;
        if self.json {
            print(serde_json::to_string_pretty(&report)?)?;
        } else {
            let mut text = String::new();
            write_report(&mut text, &report)?;
            print(text)?;
        }
        Ok(if report.can_run { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn write_report(f: &mut String, report: &Diagnosis) -> fmt::Result {
    write!(f, "This machine")?;
    for Check { name, status, found, remedy } in &report.machine {
        write!(f, "\n  {:9}{name:14}{found}", status.name())?;
        if let Some(remedy) = remedy {
            write!(f, "\n{:25}{remedy}", "")?;
        }
    }
    report.drives.iter().try_for_each(|drive| write_drive(f, drive))?;
    if report.drives.iter().flat_map(|drive| &drive.cells).any(|c| c.status == Usability::Setup) {
        write!(f, "\n\nA sweep run as root does the steps marked \"setup\" by itself.")?;
    }
    Ok(())
}

fn write_drive(f: &mut String, drive: &DriveReport) -> fmt::Result {
    write!(f, "\n\n{}", drive.address)?;
    drive.model.iter().try_for_each(|model| write!(f, "  {model}"))?;
    // Most obstacles stop several cells, so each is told once, under a number.
    let mut notes: Vec<&Check> = Vec::new();
    for ModeStatus { mode, page_size, status, obstacles } in &drive.cells {
        let mut line =
            format!("  {:9}{mode:14}{:4}", status.name(), page_size.as_deref().unwrap_or(""));
        for obstacle in obstacles {
            let known = notes.iter().position(|note| *note == obstacle);
            line += &format!("[{}]", known.unwrap_or(notes.len()) + 1);
            notes.extend(known.is_none().then_some(obstacle));
        }
        write!(f, "\n{}", line.trim_end())?;
    }
    for (index, Check { found, remedy, .. }) in notes.into_iter().enumerate() {
        write!(f, "\n  [{}] {found}\n      {}", index + 1, remedy.as_deref().unwrap_or(""))?;
    }
    Ok(())
}
