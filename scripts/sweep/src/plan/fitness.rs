//! What a job asks for that only some modes can do.

use nvfio_report::{Mode, Problem, Settings};

use super::grid::{applies, skipped};
use crate::job::{Job, Scope, Section};

/// The section's options that change its I/O, and that only the modes of `scope` obey.
pub(crate) fn demands(section: &Section, scope: Scope) -> Vec<String> {
    let asked =
        section.options().filter(|(name, _)| Scope::of(name) == scope && section.is_on(name));
    asked.map(|(name, value)| format!("{name}={value}")).collect()
}

/// Why the cell's mode would do other I/O than `job` asks for.
pub(super) fn problem(job: &Job, cell: &Settings) -> Option<Problem> {
    let mut reasons = Vec::new();
    for section in job.sections.iter().filter(|section| section.uses_drive()) {
        for (scope, modes) in [
            (Scope::BlockLayer, "io_uring and io_uring-poll"),
            (Scope::Passthrough, "io_uring_cmd"),
        ] {
            let options = demands(section, scope);
            if !options.is_empty() && !applies(scope, cell) {
                reasons.push(format!("only {modes} can obey {}", options.join(", ")));
            }
        }
        if section.get("zonemode") == Some("zbd") && !cell.mode.is_kernel() {
            reasons.push("only the kernel's engines can obey zonemode=zbd".into());
        }
        if section.is_on("sync") && section.may_write() && cell.mode == Mode::IoUringCmd {
            reasons.push("io_uring_cmd would not make writes durable as sync asks".into());
        }
    }
    reasons.sort();
    reasons.dedup();
    let remedy = "choose those --modes, or take the option out of the job";
    (!reasons.is_empty()).then(|| skipped(reasons.join("; "), remedy))
}
