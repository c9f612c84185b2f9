//! Decides, before any drive is touched, how each job will reach its drives.

use std::collections::{BTreeMap, BTreeSet};

use nvfio_driver::pci::{IommuGroup, PciDevice};
use nvfio_driver::sim::SimulatorOptions;
use nvfio_driver::{DeviceName, Drive, PageSize};

use crate::drives::{Drives, automatic_mode, needs_rebind};
use crate::job::Job;
use crate::station::Setup;
use crate::{Refusal, budget};

/// How one job runs.
#[derive(Debug, Clone)]
pub(crate) struct Assignment {
    pub(crate) files: Vec<DeviceName>,
    /// Which of the plan's setups.
    pub(crate) setup: usize,
    pub(crate) page_size: PageSize,
}

#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) setups: Vec<Setup>,
    /// By job.
    pub(crate) assignments: Vec<Assignment>,
}

type Devices = BTreeMap<Drive, PciDevice>;

/// Jobs that run together and are tied by their drives, so that they share an address space.
#[derive(Default)]
struct Party {
    jobs: Vec<usize>,
    drives: BTreeSet<Drive>,
    /// VFIO opens a group once, so drives in one group are tied too.
    groups: BTreeSet<IommuGroup>,
}

impl Plan {
    /// Claims the drives in `drives`, and changes nothing else.
    pub(crate) fn new(jobs: &[Job], drives: &mut Drives) -> Result<Self, Refusal> {
        let (mut plan, mut devices) = (Self::default(), Devices::new());
        for job in jobs {
            job.fault.as_ref().map_or(Ok(()), Err).map_err(job.blame())?;
            let files = job.files().map_err(job.blame())?;
            for file in &files {
                if let Drive::Pci(address) = file.drive {
                    devices.insert(file.drive, PciDevice::find(address)?);
                }
            }
            plan.assignments.push(Assignment { files, setup: 0, page_size: PageSize::Small });
        }
        let phases: BTreeSet<u32> = jobs.iter().map(|job| job.phase).collect();
        let in_phase = |phase| (0..jobs.len()).filter(move |&index| jobs[index].phase == phase);
        for party in phases
            .iter()
            .flat_map(|&phase| plan.parties(in_phase(phase), &devices))
            .collect::<Vec<_>>()
        {
            let setup = party.setup(jobs, &devices)?;
            let known = plan.setups.iter().position(|known| *known == setup);
            let index = known.unwrap_or(plan.setups.len());
            plan.setups.extend(known.is_none().then_some(setup));
            party.jobs.iter().for_each(|&job| plan.assignments[job].setup = index);
        }
        devices.values().try_for_each(|device| drives.claim(device))?;
        for phase in phases {
            let demand = |index: usize| {
                let Assignment { files, setup, .. } = &plan.assignments[index];
                let first = plan.setups[*setup].drives.first().and_then(|drive| devices.get(drive));
                let (mode, node) = (plan.setups[*setup].mode, first.and_then(PciDevice::numa_node));
                budget::Demand { job: &jobs[index], mode, node, files: files.len() }
            };
            let page_sizes = budget::page_sizes(&in_phase(phase).map(demand).collect::<Vec<_>>())?;
            in_phase(phase)
                .zip(page_sizes)
                .for_each(|(job, size)| plan.assignments[job].page_size = size);
        }
        Ok(plan)
    }

    fn parties(&self, jobs: impl Iterator<Item = usize>, devices: &Devices) -> Vec<Party> {
        let mut parties: Vec<Party> = Vec::new();
        for job in jobs {
            let drives: BTreeSet<_> =
                self.assignments[job].files.iter().map(|file| file.drive).collect();
            let groups =
                drives.iter().filter_map(|drive| devices.get(drive)?.iommu_group()).collect();
            let new = Party { jobs: vec![job], drives, groups };
            let is_tied = |old: &mut Party| {
                !old.drives.is_disjoint(&new.drives) || !old.groups.is_disjoint(&new.groups)
            };
            let tied: Vec<_> = parties.extract_if(.., is_tied).collect();
            parties.push(tied.into_iter().chain([new]).fold(Party::default(), Party::join));
        }
        parties
    }

    pub(crate) fn setup_of(&self, job: usize) -> &Setup {
        &self.setups[self.assignments[job].setup]
    }
}

impl Party {
    fn join(mut self, other: Self) -> Self {
        self.jobs.extend(other.jobs);
        self.drives.extend(other.drives);
        self.groups.extend(other.groups);
        self
    }

    fn setup(&self, jobs: &[Job], devices: &Devices) -> Result<Setup, Refusal> {
        let jobs: Vec<&Job> = self.jobs.iter().map(|&job| &jobs[job]).collect();
        let devices: Vec<_> = self.drives.iter().filter_map(|drive| devices.get(drive)).collect();
        let asked = agreed(&jobs, "dma_mode", |job| job.settings.mode)?;
        agreed(&jobs, "nvme_shadow_doorbells", |job| {
            Some(job.settings.controller.shadow_doorbells)
        })?;
        agreed(&jobs, "the sim_ options", |job| Some(&job.settings.simulator))?;
        let (first, settings) = (jobs[0], &jobs[0].settings);

        let mode = match (devices.first(), asked) {
            (None, None) => None,
            (None, Some(mode)) => {
                let refusal = format!(
                    "filename=sim has no DMA, so dma_mode={mode} would be a false label.\n\
                     Leave dma_mode out, or use a drive: `nvfio vm` has emulated ones"
                );
                return Err(first.blame()(refusal));
            }
            (Some(_), _) if settings.simulator != SimulatorOptions::default() => {
                return Err(first.blame()("the sim_ options are for filename=sim.\nRemove them"));
            }
            (Some(device), asked) => Some(asked.map_or_else(|| automatic_mode(device), Ok)?),
        };
        let may_rebind = jobs.iter().any(|job| job.settings.may_rebind);
        for (device, mode) in devices.iter().filter_map(|device| Some(device).zip(mode)) {
            needs_rebind(device, mode, may_rebind)?;
        }
        let (controller, simulator) = (settings.controller, settings.simulator.clone());
        Ok(Setup { drives: self.drives.clone(), mode, controller, simulator })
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
             Make them agree, or put stonewall between them"
        )
        .into()),
    }
}
