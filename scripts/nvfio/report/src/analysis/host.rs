//! What the host saw of a cell's guest, gathered over the repeats.

use super::witness::JobRun;
use crate::format::assign::HostView;
use crate::format::repeat::Repeat;
use crate::statistics::Sample;

/// Means over the repeats. Each is of the whole cell, and not of one of its jobs.
pub(crate) struct HostFigures {
    pub(crate) peak_pinned_bytes: Sample,
    pub(crate) guest_memory_bytes: f64,
    pub(crate) page_size: Option<u64>,
    pub(crate) vm_start_ns: f64,
    pub(crate) exits_per_io: Option<f64>,
    pub(crate) userspace_exits_per_io: Option<f64>,
    pub(crate) pin_calls_per_io: Option<f64>,
    pub(crate) cpu_ns_per_io: Option<f64>,
    /// Milliseconds and bytes.
    pub(crate) pinned_timeline: Vec<(u64, u64)>,
}

impl HostFigures {
    /// `repeats` has, for each repeat, the runs of a row's jobs. `None` on bare metal.
    pub(super) fn of(repeats: &[Vec<JobRun>], typical: &[JobRun]) -> Option<Self> {
        let sample = |figure: &dyn Fn(&HostView, &Repeat) -> Option<f64>| -> Option<Sample> {
            let repeats = repeats.iter().map(|runs| runs[0].repeat);
            repeats.map(|repeat| figure(repeat.host.as_ref()?, repeat)).collect()
        };
        let per_io = |count: fn(&HostView) -> Option<u64>| {
            Some(sample(&|view, repeat| Some(count(view)? as f64 / all_ios(repeat)?))?.mean())
        };
        Some(Self {
            peak_pinned_bytes: sample(&|view, _| {
                Some(view.pinned_timeline.iter().map(|it| it.1).max()? as f64)
            })?,
            guest_memory_bytes: sample(&|view, _| Some(view.guest_memory_bytes as f64))?.mean(),
            page_size: typical[0].repeat.host.as_ref()?.page_size,
            vm_start_ns: sample(&|view, _| Some(view.vm_start_ns as f64))?.mean(),
            exits_per_io: per_io(|view| view.exits),
            userspace_exits_per_io: per_io(|view| view.userspace_exits),
            pin_calls_per_io: per_io(|view| view.pin_calls),
            cpu_ns_per_io: per_io(|view| view.cpu_ns),
            pinned_timeline: typical[0].repeat.host.as_ref()?.pinned_timeline.clone(),
        })
    }
}

/// The host's counts take in fio's `ramp_time`, whose I/Os only the engine counts.
fn all_ios(repeat: &Repeat) -> Option<f64> {
    let ios = if repeat.engine.is_empty() {
        repeat
            .fio
            .jobs
            .iter()
            .all(|job| !job.is_on("ramp_time"))
            .then(|| repeat.fio.ios() as f64)?
    } else {
        repeat.engine.iter().map(|line| line.ios as f64).sum()
    };
    (ios > 0.0).then_some(ios)
}
