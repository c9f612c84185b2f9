//! Decides, before any drive is touched, how each job will reach its drives.

use std::collections::BTreeSet;

use nvfio_driver::pci::PciDevice;
use nvfio_driver::{Controller, DeviceName, Drive, PageSize};

use crate::attach::AttachOptions;
use crate::budget::{self, Demand};
use crate::drives::ClaimedDrives;
use crate::features;
use crate::job::{Job, succession};
use crate::refusal::Refusal;
use crate::spaces::{Devices, Space};

/// How one job runs.
#[derive(Debug, Clone)]
pub(crate) struct Assignment {
    pub(crate) files: Vec<DeviceName>,
    /// Which of the plan's address spaces.
    pub(crate) space: usize,
    pub(crate) page_size: PageSize,
}

#[derive(Default)]
pub(crate) struct AttachPlan {
    pub(crate) spaces: Vec<AttachOptions>,
    /// By job.
    pub(crate) assignments: Vec<Assignment>,
    /// The jobs in groups, of which only one runs at a time.
    pub(crate) stages: Vec<Vec<usize>>,
    /// What the user should know of it.
    pub(crate) notices: Vec<String>,
    /// The most that each drive gets. It is one figure, so that equal jobs never differ.
    host_memory: Option<usize>,
}

impl AttachPlan {
    /// Claims the drives in `drives`, and changes nothing else.
    pub(crate) fn new(jobs: &[Job], drives: &mut ClaimedDrives) -> Result<Self, Refusal> {
        let (mut plan, mut devices) = (Self::default(), Devices::new());
        for job in jobs {
            job.fault.as_deref().map_or(Ok(()), Err).map_err(job.blame())?;
            features::check_agreement(job).map_err(job.blame())?;
            let files = job.files().map_err(job.blame())?;
            for file in &files {
                if let Drive::Pci(address) = file.drive {
                    devices.insert(file.drive, PciDevice::find(address)?);
                }
            }
            plan.assignments.push(Assignment { files, space: 0, page_size: PageSize::base() });
        }
        let simulated =
            jobs.iter().zip(&plan.assignments).filter(|(_, it)| it.files[0].drive == Drive::Sim);
        let formats: Vec<_> = simulated.map(|(job, _)| job.options.simulator.format).collect();
        if formats.iter().any(|format| *format != formats[0]) {
            return Err(
                "the jobs differ in sim_format, and a drive has one.\nSet it in [global]".into()
            );
        }
        plan.notices.extend(jobs.iter().filter_map(features::notice));
        let order = succession(jobs);
        plan.stages = order.stages();
        let spaces_of = |stage: &Vec<usize>| {
            let members = stage.iter().map(|&job| (job, &*plan.assignments[job].files));
            Space::separate(members, jobs, &order, &devices)
        };
        let stages = plan.stages.iter().map(spaces_of).collect::<Result<Vec<_>, _>>()?;
        devices.values().try_for_each(|device| drives.claim(device))?;
        for spaces in stages {
            if plan.assign(&spaces, jobs, &devices).is_err() {
                plan.assign_joined(spaces, jobs, &devices)?;
            }
        }
        for space in &mut plan.spaces {
            space.controller.host_memory_limit = plan.host_memory.unwrap_or(0);
        }
        Ok(plan)
    }

    /// Gives the jobs of one stage their spaces and pages, or changes nothing.
    fn assign(&mut self, spaces: &[Space], jobs: &[Job], devices: &Devices) -> Result<(), Refusal> {
        let members = spaces.iter().enumerate();
        let members =
            members.flat_map(|(index, space)| space.jobs.iter().map(move |&job| (job, index)));
        let members: BTreeSet<_> = members.collect();
        let demand = |&(job, space): &(usize, usize)| Demand {
            job: &jobs[job],
            mode: spaces[space].options.mode,
            is_lent: spaces[space]
                .options
                .drives
                .iter()
                .filter_map(|it| devices.get(it))
                .any(PciDevice::is_lent),
            node: spaces[space].node(devices),
            files: self.assignments[job].files.len(),
            space,
            drives: spaces[space].options.drives.len(),
        };
        let demands: Vec<_> = members.iter().map(demand).collect();
        let page_sizes = budget::page_sizes(&demands)?;
        let spare = budget::spare_memory(&demands, &page_sizes);
        self.host_memory = Some(self.host_memory.map_or(spare, |least| least.min(spare)));
        for ((job, space), page_size) in members.into_iter().zip(page_sizes.iter().copied()) {
            let mut options = spaces[space].options.clone();
            options.controller.host_memory_page_size =
                budget::host_memory_page_size(&demands, &page_sizes, space);
            let known = self.spaces.iter().position(|known| *known == options);
            let assignment = &mut self.assignments[job];
            (assignment.space, assignment.page_size) =
                (known.unwrap_or(self.spaces.len()), page_size);
            self.spaces.extend(known.is_none().then_some(options));
        }
        Ok(())
    }

    /// The same with fewer 1 GiB pages: drives that are to share one must share an address space.
    fn assign_joined(
        &mut self,
        spaces: Vec<Space>,
        jobs: &[Job],
        devices: &Devices,
    ) -> Result<(), Refusal> {
        let separate = spaces.len();
        let spaces = Space::join_for_gigantic_pages(spaces, jobs, devices);
        self.assign(&spaces, jobs, devices)?;
        self.notices.extend((spaces.len() < separate).then(|| {
            "the drives share 1g pages, and so one IOMMU domain, in which each can reach the others' \
             buffers. To keep them apart, reserve and allow a page for each drive"
                .to_owned()
        }));
        Ok(())
    }

    /// Makes one space of those that differ only in what none of `controllers` has, so that their
    /// drives are not reset in between.
    pub(crate) fn merge_spaces(&mut self, controllers: &[Controller]) {
        self.spaces.iter_mut().for_each(|space| space.drop_unused(controllers));
        for Assignment { space, .. } in &mut self.assignments {
            *space = self.spaces.iter().position(|it| *it == self.spaces[*space]).unwrap_or(*space);
        }
    }

    pub(crate) fn space_of(&self, job: usize) -> &AttachOptions {
        &self.spaces[self.assignments[job].space]
    }
}
