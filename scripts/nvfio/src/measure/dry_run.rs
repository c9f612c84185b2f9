//! What a plan would do.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::fio;
use super::grid::label;
use super::job::Section;
use super::part::Target;
use super::plan::Plan;
use super::progress::{expected, rounded};
use super::script::Script;
use crate::output::print;
use crate::results::Mode;

/// Prints each cell with its fio command, in the syntax of a shell script.
pub(super) fn show(
    plan: &Plan,
    scripts: &[Script],
    targets: &[Target],
    engine: &Path,
) -> Result<()> {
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
        print(format_args!("# Cell {number}: {}", label(&script.cell)))?;
        print(format_args!("fio {} - <<'END OF JOB'", arguments.display()))?;
        print(format_args!("{}END OF JOB\n", script.text(&filenames, engine, scratch)?))?;
    }
    for (number, script) in (1..).zip(scripts) {
        print(format_args!("# {number:4}  {}", label(&script.cell)))?;
    }
    let time = match scripts.iter().map(expected).sum::<Option<Duration>>() {
        Some(round) => format!("about {}", rounded(round * plan.repeats.try_into()?)),
        None => "up to the drive, as not every job has a runtime".into(),
    };
    let (cells, repeats) = (scripts.len(), plan.repeats);
    let extra = if plan.preconditions { ", plus preconditioning" } else { "" };
    print(format_args!("# Cells: {cells}. Repeats: {repeats}. Time: {time}{extra}."))?;
    if plan.preconditions || plan.any_section(Section::may_write) {
        print("# The run writes to its drives.")?;
    }
    Ok(())
}
