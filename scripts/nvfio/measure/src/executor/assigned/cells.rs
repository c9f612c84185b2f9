//! The agent's part in a guest that has the drives: it sets them up, and runs fio.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nvfio_host::process::Interrupt;
use nvfio_report::{Problem, Settings};

use crate::executor::drives::{LocalDrives, PageCounts};
use crate::fio::process;
use crate::plan::axes::page_size;
use crate::protocol::{FioExit, FrameLink, Message};

/// The command that a guest runs for its caller.
pub(in crate::executor) fn agent_in_guest() -> Result<[OsString; 3]> {
    Ok([std::env::current_exe()?.into(), "agent".into(), "--in-guest".into()])
}

/// Until the guest is ended. `devices` are the targets, as this guest names them.
pub(in crate::executor) fn serve_cells(
    link: &FrameLink,
    devices: &[String],
    interrupt: &Interrupt,
) -> Result<()> {
    let mut drives = LocalDrives::open(devices, None)?;
    drives.take(false)?;
    link.send(Message::Taken, Vec::new());
    while !interrupt.happened() {
        let answer = match link.receive(Duration::from_secs(1))? {
            None => continue,
            Some((Message::SetUp { cell, pages }, _)) => {
                set_up(&mut drives, &cell, &pages).map(Message::Filenames)
            }
            Some((Message::Fio { program, arguments, log }, _)) => {
                let health = drives.health();
                process::execute(&program, &arguments, &log, interrupt).map(|(status, elapsed)| {
                    let drive_warnings = drives.warnings_since(&health);
                    Message::FioExit(FioExit {
                        wait_status: status.into_raw(),
                        elapsed,
                        drive_warnings,
                    })
                })
            }
            Some((other, _)) => bail!("{other:?} came out of turn"),
        };
        link.send(answer.unwrap_or_else(|error| Message::Failed(format!("{error:#}"))), Vec::new());
    }
    Ok(())
}

fn set_up(
    drives: &mut LocalDrives,
    cell: &Settings,
    pages: &[(u64, u64)],
) -> Result<Result<Vec<String>, Problem>> {
    let on_any_node = |&(size, count)| Some(((None, page_size(size)?), count));
    let pages: Option<PageCounts> = pages.iter().map(on_any_node).collect();
    let pages = pages.context("the guest has other page sizes than its host")?;
    drives.allow_mappings([(cell, pages.clone())])?;
    match drives.set_up(cell, pages)? {
        Some(problem) => Ok(Err(problem)),
        None => drives.filenames(cell.mode).map(Ok),
    }
}
