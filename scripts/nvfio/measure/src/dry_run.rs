//! What a plan would do.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use nvfio_report::{Mode, Problem};

use crate::fio::invocation::Invocation;
use crate::fio::placement::TargetDrive;
use crate::fio::process;
use crate::plan::Plan;
use crate::plan::grid::label;

/// Each cell with its fio command, in the syntax of a shell script.
pub(crate) fn dry_run(
    plan: &Plan,
    invocations: &[Invocation],
    targets: &[TargetDrive],
    engine: &Path,
) -> Result<String> {
    let mut lines = Vec::new();
    let scratch = Path::new("SCRATCH");
    for (number, invocation) in (1..).zip(invocations) {
        // The kernel numbers a drive anew each time that it gets it back.
        let filename = |target: &TargetDrive| match invocation.cell.mode {
            Mode::IoUringCmd => format!("NG_NODE_OF_{}", target.engine_filename()),
            mode if mode.is_kernel() => format!("BLOCK_NODE_OF_{}", target.engine_filename()),
            _ => target.engine_filename(),
        };
        let filenames: Vec<_> = targets.iter().map(filename).collect();
        let arguments = process::arguments(invocation, scratch).join(" ".as_ref());
        lines.push(format!("# Cell {number}: {}", label(&invocation.cell)));
        if let Some(Problem::Skipped { reason, .. }) = &invocation.problem {
            lines.push(format!("# Skipped: {reason}\n"));
            continue;
        }
        lines.push(format!("fio {} - <<'END OF JOB'", arguments.display()));
        lines.push(format!("{}END OF JOB\n", invocation.text(&filenames, engine, scratch)?));
    }
    for (number, invocation) in (1..).zip(invocations) {
        lines.push(format!("# {number:4}  {}", label(&invocation.cell)));
    }
    let time = match invocations.iter().map(Invocation::expected_time).sum::<Option<Duration>>() {
        Some(round) => format!("about {}", rounded(round * plan.repeats.try_into()?)),
        None => "up to the drive, as not every job has a runtime".into(),
    };
    let (repeats, time) = match (plan.stopping, plan.time_limit()) {
        (None, _) => (plan.repeats.to_string(), time),
        (_, limit) => {
            let limit = limit.map(|limit| format!("at most {}", rounded(limit)));
            (
                format!("{} or more", plan.repeats),
                limit.unwrap_or("until the precision is reached".into()),
            )
        }
    };
    let more = if plan.largest_cells.is_empty() { "" } else { ", and more by what those show" };
    let cells = format!("{}{more}", invocations.len());
    let extra = if plan.preconditions || !plan.preparation.is_empty() {
        ", plus preconditioning"
    } else {
        ""
    };
    lines.push(format!("# Cells: {cells}. Repeats: {repeats}. Time: {time}{extra}."));
    let notes = plan.uncut_in_words().into_iter().chain(Invocation::notes(invocations));
    lines.extend(notes.map(|note| format!("# {note}")));
    if plan.writes() {
        lines.push("# The run writes to its drives.".into());
    }
    Ok(lines.join("\n"))
}

pub(crate) fn rounded(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs())).to_string()
}
