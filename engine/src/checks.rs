//! Holds the jobs against what their drives turn out to be. Nothing is rounded or lowered.

use nvfio_driver::{Controller, DeviceName, Namespace};

use crate::job::Job;
use crate::plan::{Assignment, Plan};
use crate::refusal::Refusal;

/// What is kept of a namespace while its drive is detached.
#[derive(Debug, Clone, Default)]
pub(crate) struct Geometry {
    name: String,
    /// It also goes by its drive's name alone.
    is_first: bool,
    pub(crate) size: u64,
    block_size: u64,
}

impl Geometry {
    /// Checks all that `job` asks of `namespace`, but for its range.
    pub(crate) fn check(
        job: &Job,
        assignment: &Assignment,
        namespace: &Namespace,
    ) -> Result<Self, Refusal> {
        let controller = namespace.controller();
        let name = format!("{}/{}", controller.drive(), namespace.nsid());
        let is_first =
            controller.namespace(None).is_ok_and(|first| first.nsid() == namespace.nsid());
        let geometry =
            Self { name, is_first, size: namespace.size(), block_size: namespace.block_size() };
        job.lengths.iter().try_for_each(|(option, bytes)| geometry.check_length(option, *bytes))?;
        if job.workload.trims && !controller.can_trim() {
            return Err(format!("{}: the drive cannot trim.\nUse another rw", geometry.name).into());
        }
        job.queue_options(assignment.page_size)?.check_against(controller)?;
        Ok(geometry)
    }

    pub(crate) fn is(&self, DeviceName { drive, nsid }: DeviceName) -> bool {
        match nsid {
            Some(nsid) => self.name == format!("{drive}/{nsid}"),
            None => self.is_first && self.name.starts_with(&format!("{drive}/")),
        }
    }

    fn check_length(&self, option: &str, bytes: u64) -> Result<(), Refusal> {
        let Self { name, block_size, .. } = self;
        if bytes.is_multiple_of(*block_size) {
            return Ok(());
        }
        Err(format!(
            "{name} has {block_size}-byte blocks, and {option} has {bytes}.\n\
             Use a multiple of {block_size}"
        )
        .into())
    }

    pub(crate) fn check_range(&self, start: u64, end: u64) -> Result<(), Refusal> {
        let Self { name, size, .. } = self;
        self.check_length("offset", start)?;
        if start < *size && end <= *size {
            return Ok(());
        }
        Err(format!(
            "{name} has {size} bytes, and the job's range from {start} to {end} goes past the end.\n\
             Lower offset, offset_increment or size; io_size sets the amount of I/O"
        )
        .into())
    }
}

/// Each of the jobs that run together needs a queue pair of its own.
pub(crate) fn check_queue_pairs(controller: &Controller, plan: &Plan) -> Result<(), Refusal> {
    let (drive, available) = (controller.drive(), controller.queue_pairs());
    let uses_it =
        |job: &&usize| plan.assignments[**job].files.iter().any(|file| file.drive == drive);
    match plan.stages.iter().map(|stage| stage.iter().filter(uses_it).count()).max() {
        Some(needed) if needed > available => Err(format!(
            "{drive}: has {available} queue pairs, and {needed} jobs need one each.\n\
             Use numjobs={available} or fewer"
        )
        .into()),
        _ => Ok(()),
    }
}
