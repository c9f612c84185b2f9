//! Holds a cell's labels against what the engine says that it did.

use anyhow::{Result, ensure};
use nvfio_interface::EngineStatistics;
use nvfio_report::{Drive, Origin};

use crate::fio::invocation::Invocation;

pub(super) fn check(
    invocation: &Invocation,
    drives: &[Drive],
    lines: &[EngineStatistics],
) -> Result<()> {
    let cell = &invocation.cell;
    if cell.mode.is_kernel() {
        return Ok(());
    }
    for placed in &invocation.sections {
        let name = &placed.section.name;
        let lines: Vec<_> = lines.iter().filter(|line| line.job == *name).collect();
        let due = placed.cpus.len() * placed.targets.len();
        ensure!(
            lines.len() == due,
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
