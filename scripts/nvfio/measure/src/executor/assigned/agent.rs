//! The sweep's agent in the guest. It serves requests until the guest is ended.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use nvfio_host::process::Interrupt;
use nvfio_report::Settings;
use serde::Serialize;

use super::messages::{self, AgentRequest, POLL_INTERVAL, Ran, SetUp};
use crate::executor::drives::{LocalDrives, PageCounts};
use crate::fio::process;
use crate::plan::axes::page_size;

/// `devices` are the targets, as this guest names them.
pub fn serve_cells(folder: &Path, devices: &[String]) -> Result<()> {
    // Anywhere else, those are the addresses of drives that nobody has named.
    ensure!(nvfio_guest::inside().is_some(), "only a sweep starts this, in its guest");
    let (mut drives, interrupt) = (LocalDrives::open(devices, None)?, Interrupt::catch()?);
    drives.take(false)?;
    answer(folder, 0, Ok(()))?;
    let mut number = 1;
    while !interrupt.happened() {
        match messages::receive(&messages::request(folder, number))? {
            None => {
                sleep(POLL_INTERVAL);
                continue;
            }
            Some(AgentRequest::SetUp { cell, pages }) => {
                answer(folder, number, set_up(&mut drives, &cell, &pages))
            }
            Some(AgentRequest::Fio { program, arguments, log }) => {
                let health = drives.health();
                let ran = process::execute(&program, &arguments, &log, &interrupt);
                let ran = ran.map(|(status, elapsed)| Ran {
                    wait_status: status.into_raw(),
                    elapsed,
                    drive_warnings: drives.warnings_since(&health),
                });
                answer(folder, number, ran)
            }
        }?;
        number += 1;
    }
    Ok(())
}

fn answer(folder: &Path, number: usize, outcome: Result<impl Serialize>) -> Result<()> {
    messages::send(&messages::reply(folder, number), &outcome.map_err(|error| format!("{error:#}")))
}

fn set_up(drives: &mut LocalDrives, cell: &Settings, pages: &[(u64, u64)]) -> Result<SetUp> {
    let on_any_node = |&(size, count)| Some(((None, page_size(size)?), count));
    let pages: Option<PageCounts> = pages.iter().map(on_any_node).collect();
    let pages = pages.context("the guest has other page sizes than its host")?;
    drives.allow_mappings([(cell, pages.clone())])?;
    match drives.set_up(cell, pages)? {
        Some(problem) => Ok(Err(problem)),
        None => drives.filenames(cell.mode).map(Ok),
    }
}
