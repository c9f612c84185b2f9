//! A run: its jobs from description to end, and the attaching and detaching of their drives.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use nvfio_driver::Namespace;
use nvfio_driver::sim::Simulator;
use nvfio_util::{in_parallel, lock};

use crate::attach::{AttachOptions, AttachedDrives, mode_label};
use crate::checks::{Geometry, check_queue_pairs};
use crate::drives::ClaimedDrives;
use crate::host::Host;
use crate::job::Job;
use crate::plan::AttachPlan;
use crate::queue::Queue;
use crate::refusal::Refusal;
use crate::statistics;
use crate::statistics::StartedJob;
use crate::types::JobState;

const START_POLL: Duration = Duration::from_micros(200);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum JobStage {
    Described,
    Starting,
    Started,
    /// It did not start, and so neither do those that were to start with it.
    Failed,
    Finished,
}

/// A set of jobs. Its functions may be called from any thread.
pub struct Run {
    pub(crate) host: Arc<Host>,
    jobs: Mutex<Vec<(Job, JobStage)>>,
    drives: RwLock<ClaimedDrives>,
    simulator: Simulator,
    prepared: OnceLock<PreparedRun>,
}

struct PreparedRun {
    plan: AttachPlan,
    plan_time: Duration,
    /// By job and file.
    geometries: Vec<Vec<Geometry>>,
    /// By address space. Lock one of these before `jobs`, and never two at once.
    attached: Vec<Mutex<Option<AttachedDrives>>>,
    /// The namespaces that `initial_zone_reset` has erased. Lock it before the others.
    erased: Mutex<BTreeSet<String>>,
}

impl Run {
    pub(crate) fn new(host: Host) -> Self {
        nvfio_driver::setting::set_names(nvfio_interface::SETTING_NAMES);
        let (jobs, drives, simulator, prepared) = Default::default();
        Self { host: Arc::new(host), jobs, drives, simulator, prepared }
    }

    pub(crate) fn add_job(&self, job: Job) -> usize {
        let mut jobs = lock(&self.jobs);
        jobs.push((job, JobStage::Described));
        jobs.len() - 1
    }

    pub(crate) fn with_job<T>(
        &self,
        index: usize,
        action: impl FnOnce(&mut Job) -> T,
    ) -> Result<T, Refusal> {
        Ok(action(&mut lock(&self.jobs).get_mut(index).ok_or("there is no such job")?.0))
    }

    fn set_stage(&self, index: usize, stage: JobStage) {
        lock(&self.jobs)[index].1 = stage;
    }

    fn prepared(&self) -> Result<&PreparedRun, Refusal> {
        Ok(self.prepared.get().ok_or("the run is not prepared")?)
    }

    /// Plans the jobs, and checks that each suits its drives.
    pub(crate) fn prepare(&self) -> Result<(), Refusal> {
        let began = Instant::now();
        let jobs: Vec<Job> = lock(&self.jobs).iter().map(|(job, _)| job.clone()).collect();
        for job in &jobs {
            job.options
                .statistics
                .as_deref()
                .map(statistics::open)
                .transpose()
                .map_err(job.blame())?;
        }
        let plan = AttachPlan::new(
            &jobs,
            &mut *self.drives.write().map_err(|_| "an earlier step crashed")?,
        )?;
        plan.notices.iter().for_each(|notice| self.host.notice(notice));
        let mut prepared = PreparedRun {
            plan_time: began.elapsed(),
            geometries: plan
                .assignments
                .iter()
                .map(|a| vec![Geometry::default(); a.files.len()])
                .collect(),
            attached: plan.spaces.iter().map(|_| Mutex::default()).collect(),
            erased: Mutex::default(),
            plan,
        };
        let attached = self.attach_every_drive(&prepared.plan)?;
        let controllers: Vec<_> =
            attached.iter().flat_map(|(_, it)| it.controllers.clone()).collect();
        prepared.plan.merge_spaces(&controllers);
        for (mut space, mut drives) in attached {
            space.drop_unused(&controllers);
            prepared.check(&jobs, &mut drives)?;
            if let Some(index) = prepared.plan.spaces.iter().position(|planned| *planned == space) {
                prepared.attached[index] = Mutex::new(Some(drives));
            }
        }
        self.prepared.set(prepared).map_err(|_| "the run is prepared already".into())
    }

    /// Attaches each drive as its first job will need it, all at once.
    fn attach_every_drive(
        &self,
        plan: &AttachPlan,
    ) -> Result<Vec<(AttachOptions, AttachedDrives)>, Refusal> {
        let mut seen = BTreeSet::new();
        let unseen_part = |space: &AttachOptions| {
            let drives: BTreeSet<_> =
                space.drives.iter().copied().filter(|&drive| seen.insert(drive)).collect();
            (!drives.is_empty()).then(|| AttachOptions { drives, ..space.clone() })
        };
        let spaces: Vec<_> = plan.spaces.iter().filter_map(unseen_part).collect();
        in_parallel(spaces, |space| {
            space.attach(&self.drives, &self.simulator).map(|drives| (space, drives))
        })
    }

    pub(crate) fn geometry(&self, job: usize, file: usize) -> Result<&Geometry, Refusal> {
        let geometry = self.prepared()?.geometries.get(job).and_then(|files| files.get(file));
        Ok(geometry.ok_or("there is no such job or file")?)
    }

    /// Which of the job's files `name` is. If none, that is noted as the job's fault.
    pub(crate) fn find_file(&self, job: usize, name: &str) -> Result<Option<usize>, Refusal> {
        let files = self.prepared()?.geometries.get(job).ok_or("there is no such job")?;
        let found = name.parse().ok().and_then(|name| files.iter().position(|file| file.is(name)));
        if found.is_none() {
            let fault = format!(
                "its log has I/O for {name:?}, which is none of the job's drives.\n\
                 Send it to one with replay_redirect, or name that drive in filename"
            );
            self.with_job(job, |job| job.note_fault(fault))?;
        }
        Ok(found)
    }

    /// Opens the job's queue, and returns once the jobs launched with it have theirs.
    pub(crate) fn start(&self, index: usize) -> Result<Queue, Refusal> {
        let job = self.with_job(index, |job| job.clone())?;
        self.set_stage(index, JobStage::Starting);
        let queue = self.open_queue(index, &job).map_err(job.blame());
        self.set_stage(index, if queue.is_ok() { JobStage::Started } else { JobStage::Failed });
        let mut queue = queue?;
        self.wait_for_peers(&job)?;
        let is_erased = self.reset_initial_zones(index, &queue.started).map_err(job.blame())?;
        queue.started.job.options.commands.initial_zone_reset &= is_erased;
        Ok(queue)
    }

    fn wait_for_peers(&self, job: &Job) -> Result<(), Refusal> {
        // Every job's start has deadlines of its own, so this wait needs none.
        loop {
            let jobs = lock(&self.jobs);
            let mut peers = jobs.iter().filter(|(peer, _)| peer.phase == job.phase);
            if peers.clone().any(|(_, stage)| *stage == JobStage::Failed) {
                return Err("jobs that were to run beside one that failed were not started".into());
            }
            let is_awaited = |(peer, stage): &(Job, JobStage)| {
                matches!(stage, JobStage::Described | JobStage::Starting)
                    && self.host.is(peer.context, JobState::Launched)
            };
            if !peers.any(is_awaited) {
                return Ok(());
            }
            drop(jobs);
            thread::sleep(START_POLL);
        }
    }

    fn open_queue(&self, index: usize, job: &Job) -> Result<Queue, Refusal> {
        job.fault.as_deref().map_or(Ok(()), Err)?;
        let prepared = self.prepared()?;
        let assignment = prepared.plan.assignments.get(index).ok_or("it was added too late")?;
        let space = prepared.plan.space_of(index);
        let (namespaces, before, began) = self.with_drives_of(index, |drives| {
            let began = Instant::now();
            let namespaces = assignment.files.iter().filter_map(|file| drives.namespace(file));
            let namespaces = namespaces.collect::<Result<Vec<_>, _>>()?;
            Ok((namespaces, prepared.plan_time + drives.attach_time, began))
        })?;

        let (mode, page_size) = (mode_label(space.mode), assignment.page_size);
        let is_emulated = namespaces.iter().any(|namespace| namespace.controller().is_emulated());
        if is_emulated || job.options.mode.is_none() || job.options.page_size.is_none() {
            let emulated = if is_emulated {
                " (emulated: the figures say nothing about hardware)"
            } else {
                ""
            };
            self.host.notice(&format!("{}: mode {mode}, {page_size} pages{emulated}", job.name));
        }
        let started = StartedJob {
            job: job.clone(),
            namespaces,
            page_size,
            startup_time: before,
            conditions: Default::default(),
        };
        let mut queue = Queue::open(started, Arc::clone(&self.host))?;
        queue.started.startup_time += began.elapsed();
        Ok(queue)
    }

    /// Attaches the job's drives as it needs them, unless they are already, and calls `action`.
    fn with_drives_of<T>(
        &self,
        job: usize,
        action: impl FnOnce(&mut AttachedDrives) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let prepared = self.prepared()?;
        let (spaces, space) = (prepared.plan.spaces.iter(), prepared.plan.space_of(job));
        for (other, _) in spaces.enumerate().filter(|(_, it)| *it != space && it.overlaps(space)) {
            if !self.detach_if(prepared, other, || true) {
                return Err(
                    "its drive is still in use in another way.\nRemove startdelay beside stonewall"
                        .into(),
                );
            }
        }
        action(match &mut *lock(&prepared.attached[prepared.plan.assignments[job].space]) {
            Some(drives) => drives,
            empty => empty.insert(space.attach(&self.drives, &self.simulator)?),
        })
    }

    /// One of a job's files, however its drive is attached now: fio asks before the job's turn.
    pub(crate) fn namespace(&self, job: usize, file: usize) -> Result<Namespace, Refusal> {
        self.geometry(job, file)?;
        let prepared = self.prepared()?;
        let assignment = &prepared.plan.assignments[job];
        let mut spaces = [assignment.space].into_iter().chain(0..prepared.attached.len());
        let name = &assignment.files[file];
        let found =
            spaces.find_map(|space| lock(&prepared.attached[space]).as_mut()?.namespace(name));
        found.unwrap_or_else(|| {
            self.with_drives_of(job, |drives| drives.namespace(name).ok_or("it is not attached")?)
        })
    }

    /// Whether a job on this file asks for `initial_zone_reset`, and a job is going to write there.
    fn wants_zone_reset(&self, file: &Geometry) -> Result<bool, Refusal> {
        let jobs = lock(&self.jobs);
        let users = jobs.iter().zip(&self.prepared()?.geometries);
        let mut users = users.filter_map(|((job, _), files)| {
            files.iter().any(|other| other.name == file.name).then_some(job)
        });
        Ok(users.clone().any(|job| job.options.commands.initial_zone_reset)
            && users.any(|job| job.stores_data() && !self.host.is(job.context, JobState::Ending)))
    }

    /// Whether the file's zones will be erased before the job starts.
    pub(crate) fn awaits_zone_reset(&self, job: usize, file: usize) -> Result<bool, Refusal> {
        let file = self.geometry(job, file)?;
        Ok(!lock(&self.prepared()?.erased).contains(&file.name) && self.wants_zone_reset(file)?)
    }

    /// Does what `initial_zone_reset` asks of the job's namespaces, once for each. This is the last
    /// step before I/O, so that a run which is refused erases nothing. True if any has been erased.
    fn reset_initial_zones(&self, index: usize, started: &StartedJob) -> Result<bool, Refusal> {
        let prepared = self.prepared()?;
        let (files, mut erased) = (&prepared.geometries[index], lock(&prepared.erased));
        for (file, namespace) in files.iter().zip(&started.namespaces) {
            if erased.contains(&file.name) {
                continue;
            }
            if self.wants_zone_reset(file)? {
                namespace.reset_all_zones()?;
                erased.insert(file.name.clone());
            } else if started.job.options.commands.initial_zone_reset {
                let notice = "no job writes to it, so initial_zone_reset erases nothing";
                self.host.notice(&format!("{}: {notice}", file.name));
            }
        }
        Ok(files.iter().any(|file| erased.contains(&file.name)))
    }

    /// Detaches the drives of a space that no job is using, if one has failed or `is_unwanted`. False if in use.
    fn detach_if(
        &self,
        prepared: &PreparedRun,
        space: usize,
        is_unwanted: impl FnOnce() -> bool,
    ) -> bool {
        let mut drives = lock(&prepared.attached[space]);
        let is_used = (lock(&self.jobs).iter().zip(&prepared.plan.assignments)).any(
            |((_, stage), assignment)| {
                assignment.space == space && matches!(stage, JobStage::Starting | JobStage::Started)
            },
        );
        drives.take_if(|drives| !is_used && (drives.has_failed() || is_unwanted()));
        !is_used
    }

    /// The jobs that have yet to start, and may.
    fn coming(&self) -> Vec<usize> {
        let jobs = lock(&self.jobs);
        let is_coming = |&index: &usize| {
            jobs[index].1 == JobStage::Described
                && !self.host.is(jobs[index].0.context, JobState::Ending)
        };
        (0..jobs.len()).filter(is_coming).collect()
    }

    /// Ends a job, started or not. Its drives stay attached if the next job on them needs the same.
    pub(crate) fn finish(&self, index: usize, queue: Option<Queue>) -> Result<(), Refusal> {
        let closed = queue.map_or(Ok(()), Queue::close);
        let Some(prepared) = self.prepared.get().filter(|ready| index < ready.geometries.len())
        else {
            return closed;
        };
        if let (_, stage @ (JobStage::Described | JobStage::Starting | JobStage::Started)) =
            &mut lock(&self.jobs)[index]
        {
            *stage = JobStage::Finished;
        }
        let plan = &prepared.plan;
        self.detach_if(prepared, plan.assignments[index].space, || {
            let mut spaces = self.coming().into_iter().map(|job| plan.space_of(job));
            spaces.find(|next| next.overlaps(plan.space_of(index))) != Some(plan.space_of(index))
        });
        let released = if self.coming().is_empty() { self.release() } else { Ok(()) };
        closed.and(released)
    }

    /// Shuts down the drives and puts their bindings back, unless a job is still running.
    pub(crate) fn release(&self) -> Result<(), Refusal> {
        let in_use = self.prepared.get().map_or(0, |prepared| {
            (0..prepared.attached.len())
                .filter(|&space| !self.detach_if(prepared, space, || true))
                .count()
        });
        if in_use > 0 {
            return Ok(());
        }
        self.drives.write().map_err(|_| "an earlier step crashed")?.release()
    }
}

impl PreparedRun {
    /// Checks every file that lies on `drives`, and notes its geometry.
    fn check(&mut self, jobs: &[Job], drives: &mut AttachedDrives) -> Result<(), Refusal> {
        for ((job, assignment), geometries) in
            jobs.iter().zip(&self.plan.assignments).zip(&mut self.geometries)
        {
            for (file, geometry) in assignment.files.iter().zip(geometries) {
                if let Some(namespace) = drives.namespace(file) {
                    *geometry =
                        Geometry::check(job, assignment, &namespace?).map_err(job.blame())?;
                }
            }
        }
        let check = |controller| check_queue_pairs(controller, &self.plan, jobs, &self.geometries);
        drives.controllers.iter().try_for_each(check)
    }
}
