//! Which sections prepare the drive for later ones, and so must run to their ends.

use anyhow::Result;

use super::files::Files;
use super::io::SectionIo;
use crate::job::{ResolvedJob, succession};

/// What later sections need of one.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Reliance {
    None,
    /// It writes or trims a set amount with no time limit, and a later section uses the same file.
    Prepares,
    /// A later section verifies what it leaves.
    IsVerified,
}

impl Reliance {
    /// For each of the job's sections.
    pub(crate) fn within(job: &ResolvedJob, workloads: &[SectionIo]) -> Result<Vec<Self>> {
        let jobs: Vec<_> = job.sections.iter().zip(workloads).collect();
        let (files, order) = (Files::of(&jobs)?, succession(&job.sections));
        let on = |(index, workload): (usize, &SectionIo)| {
            let checks_after_a_delay = |later: usize| {
                job.sections[later].verifies_others() && workloads[later].delay > workload.delay
            };
            let follows = |&later: &usize| {
                job.sections[index].may_write()
                    && !job.sections[index].is_on("verify_only")
                    && (order.precedes(index, later) || checks_after_a_delay(later))
                    && files.are_shared(index, later)
            };
            let reliance = |later: usize| match workload.duration {
                _ if job.sections[later].verifies_others() => Self::IsVerified,
                None => Self::Prepares,
                Some(_) => Self::None,
            };
            (0..jobs.len()).filter(follows).map(reliance).max().unwrap_or(Self::None)
        };
        Ok(workloads.iter().enumerate().map(on).collect())
    }
}
