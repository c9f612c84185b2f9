//! Which of the jobs that run together share an address space, and how its drives are attached.

use std::collections::{BTreeMap, BTreeSet};

use nvfio_driver::pci::{IommuGroup, PciDevice};
use nvfio_driver::sim::SimulatorOptions;
use nvfio_driver::{ControllerOptions, DeviceName, Drive, Mode, PageSize};
use nvfio_interface::Succession;

use crate::attach::AttachOptions;
use crate::drives::{automatic_mode, needs_rebind};
use crate::job::Job;
use crate::refusal::Refusal;

/// From this many I/Os a commit, shadow doorbells cost the controller more than they save the CPU:
/// see results/README.md.
const BATCH_WITHOUT_SHADOW: u32 = 4;

pub(crate) type Devices = BTreeMap<Drive, PciDevice>;

/// An address space, and the jobs that run in it.
pub(crate) struct Space {
    pub(crate) jobs: Vec<usize>,
    pub(crate) options: AttachOptions,
}

/// Jobs that are tied by using the same drives at the same time.
#[derive(Default)]
struct TiedJobs {
    jobs: Vec<usize>,
    drives: BTreeSet<Drive>,
    /// VFIO opens a group once, so drives in one group are tied too.
    groups: BTreeSet<IommuGroup>,
}

impl Space {
    /// As many spaces as there can be for these jobs, each given with its files.
    pub(crate) fn separate<'a>(
        members: impl Iterator<Item = (usize, &'a [DeviceName])>,
        jobs: &[Job],
        order: &Succession,
        devices: &Devices,
    ) -> Result<Vec<Self>, Refusal> {
        let mut all: Vec<TiedJobs> = Vec::new();
        for (job, files) in members {
            let drives: BTreeSet<_> = files.iter().map(|file| file.drive).collect();
            let groups =
                drives.iter().filter_map(|drive| devices.get(drive)?.iommu_group()).collect();
            let mut new = TiedJobs { jobs: vec![job], drives, groups };
            // With each that it takes in, it may be tied to more.
            while let Some(old) = all.iter().position(|old| old.is_tied_to(&new, order)) {
                new = all.remove(old).join(new);
            }
            all.push(new);
        }
        let space =
            |tied: TiedJobs| Ok(Self { options: tied.options(jobs, devices)?, jobs: tied.jobs });
        all.into_iter().map(space).collect()
    }

    /// Joins the spaces behind an IOMMU that use 1 GiB pages and differ only in their drives.
    pub(crate) fn join_for_gigantic_pages(
        spaces: Vec<Self>,
        jobs: &[Job],
        devices: &Devices,
    ) -> Vec<Self> {
        let key = |space: &Self| {
            let is_gigantic =
                |&job: &usize| jobs[job].options.page_size.is_some_and(PageSize::is_gigantic);
            let mode = space.options.mode.filter(|&mode| mode != Mode::Phys)?;
            space
                .jobs
                .iter()
                .any(is_gigantic)
                .then(|| (mode, space.options.controller, space.node(devices)))
        };
        let mut joined: Vec<Self> = Vec::new();
        for space in spaces {
            match joined.iter_mut().find(|old| key(old).is_some() && key(old) == key(&space)) {
                Some(old) => {
                    old.jobs.extend(space.jobs);
                    old.options.drives.extend(space.options.drives);
                }
                None => joined.push(space),
            }
        }
        joined
    }

    /// Where its memory comes from.
    pub(crate) fn node(&self, devices: &Devices) -> Option<u32> {
        devices.get(self.options.drives.first()?)?.memory_node()
    }
}

impl TiedJobs {
    fn is_tied_to(&self, other: &Self, order: &Succession) -> bool {
        !(self.drives.is_disjoint(&other.drives) && self.groups.is_disjoint(&other.groups))
            && self
                .jobs
                .iter()
                .any(|&ours| other.jobs.iter().any(|&theirs| order.overlap(ours, theirs)))
    }

    fn join(mut self, other: Self) -> Self {
        self.jobs.extend(other.jobs);
        self.drives.extend(other.drives);
        self.groups.extend(other.groups);
        self
    }

    fn options(&self, jobs: &[Job], devices: &Devices) -> Result<AttachOptions, Refusal> {
        let is_ever_read = jobs.iter().any(|job| {
            job.workload.reads || job.workload.verifies || job.options.commands.compares
        });
        let jobs: Vec<&Job> = self.jobs.iter().map(|&job| &jobs[job]).collect();
        let devices: Vec<_> = self.drives.iter().filter_map(|drive| devices.get(drive)).collect();
        let asked = agreed(&jobs, "dma_mode", |job| job.options.mode)?;
        agreed(&jobs, "nvme_shadow_doorbells", |job| {
            Some(job.options.shadow_doorbells.unwrap_or(true))
        })?;
        agreed(&jobs, "the sim_ options", |job| Some(&job.options.simulator))?;
        let (first, options) = (jobs[0], &jobs[0].options);

        let mode = match (devices.first(), asked) {
            (None, None) => None,
            (None, Some(mode)) => {
                let refusal = format!(
                    "filename=sim has no DMA, so dma_mode={mode} would be a false label.\n\
                     Leave dma_mode out, or use a drive: `nvfio vm` has emulated ones"
                );
                return Err(first.blame()(refusal));
            }
            (Some(_), _) if options.simulator != SimulatorOptions::default() => {
                return Err(first.blame()("the sim_ options are for filename=sim.\nRemove them"));
            }
            (Some(device), asked) => Some(asked.map_or_else(|| automatic_mode(device), Ok)?),
        };
        let may_rebind = jobs.iter().any(|job| job.options.may_rebind);
        for (device, mode) in devices.iter().filter_map(|device| Some(device).zip(mode)) {
            needs_rebind(device, mode, may_rebind)?;
        }
        let wants_shadow = |job: &&Job| {
            job.options.shadow_doorbells.unwrap_or(job.workload.batch < BATCH_WITHOUT_SHADOW)
        };
        let mut controller = ControllerOptions::default();
        (controller.shadow_doorbells, controller.timeout) =
            (jobs.iter().any(wants_shadow), options.timeout());
        let (drives, mut simulator) = (self.drives.clone(), options.simulator.clone());
        // The simulator forgets its data at the end of the run, so nobody can tell.
        simulator.keeps_data = is_ever_read || simulator.profile.is_none();
        Ok(AttachOptions { drives, mode, controller, simulator })
    }
}

/// The one value that all those of `jobs` have which have any.
fn agreed<'a, T: PartialEq>(
    jobs: &[&'a Job],
    option: &str,
    value: impl Fn(&'a Job) -> Option<T>,
) -> Result<Option<T>, Refusal> {
    let mut values = jobs.iter().filter_map(|&job| Some((&job.name, value(job)?)));
    let Some((one, first)) = values.next() else { return Ok(None) };
    match values.find(|(_, value)| *value != first) {
        None => Ok(Some(first)),
        Some((other, _)) => Err(format!(
            "{one} and {other} run together on one drive or IOMMU group, but differ in {option}.\n\
             Make them agree, or put stonewall or wait_for between them"
        )
        .into()),
    }
}
