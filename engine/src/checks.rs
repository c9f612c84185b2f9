//! Compares the jobs with what their drives turn out to be. Nothing is rounded or lowered.

use nvfio_driver::{Controller, DeviceName, Error, Namespace, Zoning};

use crate::features;
use crate::job::Job;
use crate::plan::{Assignment, AttachPlan};
use crate::refusal::Refusal;

/// What is kept of a namespace while its drive is detached.
#[derive(Debug, Clone, Default)]
pub(crate) struct Geometry {
    pub(crate) name: String,
    /// It also goes by its drive's name alone.
    is_first: bool,
    /// These two are as in the job's offsets, in which extended blocks count with their metadata.
    pub(crate) size: u64,
    pub(crate) block_size: u64,
    data_size: u64,
    /// fio moves an offset up to a zone. And as under SPDK and `io_uring_cmd`, one within an extended
    /// block means that block.
    rounds_offsets: bool,
    pub(crate) zoning: Option<Zoning>,
    /// If the job uses them.
    pub(crate) placement_ids: Vec<u16>,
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
        let format = namespace.format();
        let block_size = format.buffer_block_size(job.options.commands.pi.by_drive) as u64;
        let mut geometry = Self {
            name,
            is_first,
            size: namespace.blocks() * block_size,
            block_size,
            data_size: namespace.block_size(),
            rounds_offsets: job.workload.uses_zones || block_size != namespace.block_size(),
            zoning: namespace.zoning(),
            placement_ids: Vec::new(),
        };
        features::check_on(job, namespace)
            .map_err(|fault| format!("{}: {fault}", geometry.name))?;
        job.lengths.iter().try_for_each(|(option, bytes)| geometry.check_length(option, *bytes))?;
        job.queue_options(assignment.page_size)?.check_on(namespace)?;
        if job.workload.uses_placement {
            geometry.placement_ids = namespace.placement_ids()?;
        }
        Ok(geometry)
    }

    pub(crate) fn is(&self, DeviceName { drive, nsid }: DeviceName) -> bool {
        match nsid {
            Some(nsid) => self.name == format!("{drive}/{nsid}"),
            None => self.is_first && self.name.starts_with(&format!("{drive}/")),
        }
    }

    fn check_length(&self, option: &str, bytes: u64) -> Result<(), Refusal> {
        let Self { name, block_size, data_size, .. } = self;
        if bytes.is_multiple_of(*block_size) {
            return Ok(());
        }
        if block_size != data_size {
            return Err(format!(
                "{name} has extended blocks of {data_size} bytes and {} of metadata, and {option} has \
                 {bytes}.\nUse a multiple of {block_size}, such as {}",
                block_size - data_size,
                bytes.div_ceil(*data_size).saturating_mul(*block_size)
            )
            .into());
        }
        Err(format!(
            "{name} has {block_size}-byte blocks, and {option} has {bytes}.\n\
             Use a multiple of {block_size}"
        )
        .into())
    }

    pub(crate) fn check_range(&self, start: u64, end: u64) -> Result<(), Refusal> {
        let Self { name, size, .. } = self;
        if !self.rounds_offsets {
            self.check_length("offset", start)?;
        }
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

/// Each of the jobs that run together needs a queue pair of its own, and with interrupts a vector.
/// Those that manage zones share one more pair.
pub(crate) fn check_queue_pairs(
    controller: &Controller,
    plan: &AttachPlan,
    jobs: &[Job],
    geometries: &[Vec<Geometry>],
) -> Result<(), Refusal> {
    let (drive, pairs, vectors) =
        (controller.drive(), controller.queue_pairs(), controller.interrupt_vectors());
    let files_of = |job: usize| {
        let files = plan.assignments[job].files.iter().zip(&geometries[job]);
        files.filter(move |(file, _)| file.drive == drive).map(|(_, geometry)| geometry)
    };
    for stage in &plan.stages {
        let users = stage.iter().copied().filter(|&job| files_of(job).next().is_some());
        let has_zones = |job: usize| {
            let Job { workload, options, .. } = &jobs[job];
            (workload.uses_zones || options.commands.initial_zone_reset)
                && files_of(job).any(|file| file.zoning.is_some())
        };
        let (needed, for_zones) = (users.clone().count(), users.clone().any(has_zones));
        let available = pairs.saturating_sub(for_zones.into());
        if needed > available {
            let beside = if for_zones { " beside the one that manages its zones" } else { "" };
            return Err(format!(
                "{drive}: has {available} queue pairs{beside}, and {needed} jobs need one each.\n\
                 Use numjobs={available} or fewer"
            )
            .into());
        }
        let needed = users.filter(|&job| jobs[job].options.interrupts).count();
        if needed > vectors {
            return Err(Error::Vectors { drive, available: vectors, needed }.into());
        }
    }
    Ok(())
}
