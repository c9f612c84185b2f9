//! What a job asks for that only some cells can do.

use std::collections::BTreeSet;

use nvfio_report::{Mode, Problem, Settings};

use super::grid::{applies, skipped};
use crate::job::{CellScope, ResolvedJob, Section};
use crate::workload::Reliance;

/// The section's options that change its I/O, and that only the modes of `scope` obey.
pub(crate) fn demands(section: &Section, scope: CellScope) -> Vec<String> {
    let asked =
        section.options().filter(|(name, _)| CellScope::of(name) == scope && section.is_on(name));
    asked.map(|(name, value)| format!("{name}={value}")).collect()
}

/// Whether the cell's mode does what `option` asks without having it: the block layer's writes are
/// made durable with `sync`, and the kernel waits for interrupts unless it is told to poll.
fn has_another_way(option: &str, cell: &Settings) -> bool {
    match option.split('=').next() {
        Some("writefua") => true,
        Some("enable_interrupts") => {
            matches!(cell.mode, Mode::IoUring | Mode::IoUringCmd | Mode::Libaio)
        }
        _ => false,
    }
}

/// Why the cell's mode would do other I/O than `job` asks for.
pub(crate) fn problem(job: &ResolvedJob, cell: &Settings) -> Option<Problem> {
    let mut reasons = Vec::new();
    for section in job.sections.iter().filter(|section| section.uses_drive()) {
        for (scope, modes) in [
            (CellScope::BlockLayer, "libaio, io_uring and io_uring-poll"),
            (CellScope::Passthrough, "the engine's modes and io_uring_cmd"),
            (CellScope::OwnCommand, "the engine's modes"),
            (CellScope::Interrupts, "vfio, iommufd, libaio, io_uring and io_uring_cmd"),
        ] {
            let mut options = demands(section, scope);
            options.retain(|option| !has_another_way(option, cell));
            if !options.is_empty() && !applies(scope, cell) {
                reasons.push(format!("only {modes} can obey {}", options.join(", ")));
            }
        }
        if section.is_on("sync") && section.may_write() && cell.mode == Mode::IoUringCmd {
            reasons.push(
                "io_uring_cmd would not make writes durable as sync asks; writefua would".into(),
            );
        }
    }
    reasons.sort();
    reasons.dedup();
    let remedy = "choose those --modes, or take the option out of the job";
    (!reasons.is_empty()).then(|| skipped(reasons.join("; "), remedy))
}

/// Why another block size would leave a section verifying what none has written.
pub(super) fn problem_with_other_sizes(
    job: &ResolvedJob,
    reliances: &[Reliance],
) -> Option<Problem> {
    let sections = job.sections.iter().zip(reliances);
    let involved = sections.filter(|it| *it.1 == Reliance::IsVerified || it.0.verifies_others());
    let counts: BTreeSet<_> = involved.map(|(section, _)| section.get("number_ios")).collect();
    let reason = "with number_ios, another block size would change what is written or verified";
    (counts.len() > 1).then(|| skipped(reason, "give those amounts in bytes, with io_size"))
}
