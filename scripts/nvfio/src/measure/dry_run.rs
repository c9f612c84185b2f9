//! What a plan would do.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::fio;
use super::grid::label;
use super::job::Section;
use super::plan::Plan;
use super::progress::{expected, rounded};
use super::script::{Script, Target};
use crate::results::Mode;

/// Prints each cell with its fio command, in the syntax of a shell script.
pub(super) fn show(
    plan: &Plan,
    scripts: &[Script],
    targets: &[Target],
    engine: &Path,
) -> Result<()> {
    let mut out = stdout().lock();
    let scratch = Path::new("SCRATCH");
    for (number, script) in (1..).zip(scripts) {
        // The kernel numbers a drive anew each time that it gets it back.
        let filename = |target: &Target| match script.cell.mode {
            Mode::IoUringCmd => format!("NG_NODE_OF_{}", target.engine_filename()),
            mode if mode.is_kernel() => format!("BLOCK_NODE_OF_{}", target.engine_filename()),
            _ => target.engine_filename(),
        };
        let filenames: Vec<_> = targets.iter().map(filename).collect();
        let arguments = fio::arguments(script, scratch).join(" ".as_ref());
        writeln!(out, "# Cell {number}: {}", label(&script.cell))?;
        writeln!(out, "fio {} - <<'END OF JOB'", arguments.display())?;
        writeln!(out, "{}END OF JOB\n", script.text(&filenames, engine, scratch)?)?;
    }
    for (number, script) in (1..).zip(scripts) {
        writeln!(out, "# {number:4}  {}", label(&script.cell))?;
    }
    let time = match scripts.iter().map(expected).sum::<Option<Duration>>() {
        Some(round) => format!("about {}", rounded(round * plan.repeats.try_into()?)),
        None => "up to the drive, as not every job has a runtime".into(),
    };
    let (cells, repeats) = (scripts.len(), plan.repeats);
    let extra = if plan.preconditions { ", plus preconditioning" } else { "" };
    writeln!(out, "# Cells: {cells}. Repeats: {repeats}. Time: {time}{extra}.")?;
    if plan.preconditions || plan.any_section(Section::may_write) {
        writeln!(out, "# The run writes to its drives.")?;
    }
    Ok(())
}
