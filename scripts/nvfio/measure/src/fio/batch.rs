//! Several short runs in one fio, which then starts and resets the drives only once.

use std::time::Duration;

use super::invocation::Invocation;
use crate::job::Section;
use crate::plan::Detail;
use crate::plan::order::binding;

/// Beside a longer run, fio's start costs little.
const LONGEST_RUN: Duration = Duration::from_secs(3);
/// For fio to start and the drive to be reset.
const START: Duration = Duration::from_secs(1);
/// fio looks for a job to start every 100 ms, and then waits as long for it.
const HANDOVER: Duration = Duration::from_millis(150);
/// These reach beyond their own section, or count from fio's start.
const NEED_THEIR_OWN_FIO: [&str; 13] = [
    "wait_for",
    "startdelay",
    "exitall",
    "exitall_on_error",
    "steadystate",
    "flow",
    "gtod_cpu",
    "exec_prerun",
    "exec_postrun",
    "read_iolog",
    "sim_fault",
    "initial_zone_reset",
    "zonemode",
];

impl Invocation {
    /// How long it will take, if all of the jobs have a time limit.
    pub fn expected_time(&self) -> Option<Duration> {
        // A byte of buffer takes about a nanosecond to clear and pin.
        let pinning = Duration::from_nanos(self.cell.span.unwrap_or(0));
        let overhead = if self.can_share_fio() { HANDOVER + pinning } else { START };
        Some(self.duration()?.saturating_add(overhead))
    }

    /// Whether each section does I/O that depends on no other's, and nothing else.
    pub(crate) fn has_only_plain_io(&self) -> bool {
        !self.any(|section| {
            !section.uses_drive()
                || section.verifies()
                || NEED_THEIR_OWN_FIO.iter().any(|name| section.get(name).is_some())
        })
    }

    fn can_share_fio(&self) -> bool {
        // Exact counts, and a guest's host's, are those of a whole process.
        self.detail == Detail::IopsOverTime
            && !self.cell.assign.is_guest()
            && !self.keeps_logs
            && self.duration().is_some_and(|duration| duration <= LONGEST_RUN)
            && self.has_only_plain_io()
            && !self.any(|section| !section.is_on("time_based"))
    }

    pub(crate) fn can_share_fio_with(&self, other: &Self) -> bool {
        let writes = |invocation: &Self| invocation.any(Section::may_write);
        self.can_share_fio()
            && other.can_share_fio()
            && binding(&self.cell) == binding(&other.cell)
            && writes(self) == writes(other)
    }
}

/// `runs`, changed so that each starts when the one before it has ended.
pub(crate) fn chain(runs: &[&Invocation]) -> Vec<Invocation> {
    let mut chained: Vec<Invocation> = runs.iter().copied().cloned().collect();
    // The engine resets a drive when it attaches it in another mode.
    let mut mode = None;
    for run in chained.iter_mut().filter(|run| mode.replace(run.cell.mode) != Some(run.cell.mode)) {
        let Some(least) = run.first_ramp else { continue };
        for section in run.sections.iter_mut().map(|placed| &mut placed.section) {
            let ramp = section.time("ramp_time").unwrap_or_default().max(least);
            section.set("ramp_time", format!("{}ms", ramp.as_millis()));
        }
    }
    // fio starts a job that waits for one other 100 ms sooner than one behind a stonewall.
    let are_single = chained.iter().all(|run| run.sections.len() == 1);
    for index in 1..chained.len() {
        let previous = chained[index - 1].sections[0].section.name.clone();
        let first = &mut chained[index].sections[0].section;
        if are_single {
            first.name = format!("{} (run {})", first.name, index + 1);
            first.remove("stonewall");
            first.set("wait_for", previous);
        } else {
            first.set("stonewall", 1);
        }
    }
    chained
}
