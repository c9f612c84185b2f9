//! Compares a cell's labels with what the engine says that it did.

use anyhow::{Result, ensure};
use nvfio_report::{Assign, DriveRecord, Origin, Repeat};

use crate::fio::invocation::Invocation;

pub(super) fn check(
    invocation: &Invocation,
    drives: &[DriveRecord],
    repeat: &Repeat,
) -> Result<()> {
    let cell = &invocation.cell;
    if cell.mode.is_kernel() {
        return Ok(());
    }
    for (placed, ios) in invocation.sections.iter().zip(repeat.fio.ios_by_job()) {
        let name = &placed.section.name;
        let lines: Vec<_> = repeat.engine.iter().filter(|line| line.job == *name).collect();
        let due = placed.cpus.len() * placed.targets.len();
        // Another job can end a thread before it has started.
        let may_be_fewer = ios == 0 || placed.job.by_thread && !lines.is_empty();
        ensure!(
            lines.len() == due || lines.len() < due && may_be_fewer,
            "the engine gave {} lines of statistics for {name:?}, not {due}: is --engine nvfio's?",
            lines.len()
        );
        for line in lines {
            let mut drives = placed.targets.iter().map(|&index| &drives[index]);
            let device = format!("{}/{}", line.device, line.nsid);
            let Some(drive) = drives.find(|drive| [&device, &line.device].contains(&&drive.device))
            else {
                anyhow::bail!("the engine ran {name:?} on {device}, which is not its drive");
            };
            same("mode", &cell.mode.to_string(), &line.mode)?;
            if cell.assign.is_guest() {
                same("being lent", cell.assign == Assign::Lent, line.lent)?;
            }
            same("page size", cell.page_size, Some(line.page_size))?;
            same("policy", cell.policy.as_ref(), Some(&line.policy))?;
            same("sidecore", cell.sidecore, line.sidecore.is_some())?;
            same("span", cell.span.unwrap_or(line.span), line.span)?;
            same("emulated", drive.origin != Origin::Hardware, line.emulated)?;
        }
    }
    Ok(())
}

fn same<T: PartialEq + serde::Serialize>(label: &str, cell: T, engine: T) -> Result<()> {
    ensure!(
        cell == engine,
        "the cell's {label} is {}, but the engine ran with {}",
        serde_json::to_string(&cell)?,
        serde_json::to_string(&engine)?
    );
    Ok(())
}
