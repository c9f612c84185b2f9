//! Holds a cell's labels against what the engine says that it did.

use anyhow::{Result, ensure};

use super::script::Script;
use crate::results::{Drive, EngineStatistics, Origin};

pub(super) fn check(script: &Script, drives: &[Drive], lines: &[EngineStatistics]) -> Result<()> {
    let cell = &script.cell;
    if cell.mode.is_kernel() {
        return Ok(());
    }
    for part in &script.parts {
        let name = &part.section.name;
        let lines: Vec<_> = lines.iter().filter(|line| line.job == *name).collect();
        let due = part.cpus.len() * part.targets.len();
        ensure!(
            lines.len() == due,
            "the engine gave {} lines of statistics for {name:?}, not {due}: is --engine nvfio's?",
            lines.len()
        );
        for line in lines {
            let mut drives = part.targets.iter().map(|&index| &drives[index]);
            let nsid = line.rest.get("nsid").cloned().unwrap_or_default();
            let device = format!("{}/{nsid}", line.device);
            let Some(drive) = drives.find(|drive| [&device, &line.device].contains(&&drive.device))
            else {
                anyhow::bail!("the engine ran {name:?} on {device}, which is not its drive");
            };
            let sidecore = line.rest.get("sidecore").is_some_and(|cpu| !cpu.is_null());
            same("mode", &cell.mode.to_string(), &line.mode)?;
            same("page size", cell.page_size, Some(line.page_size))?;
            same("policy", cell.policy.as_ref(), Some(&line.policy))?;
            same("sidecore", cell.sidecore, sidecore)?;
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
