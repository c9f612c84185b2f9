//! A run: its jobs from description to end, and the stations that come and go under them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use crate::checks::{Geometry, check_queue_pairs};
use crate::host::Host;
use crate::job::Job;
use crate::plan::Plan;
use crate::queue::Queue;
use crate::station::{Hardware, Setup, Station, mode_label};
use crate::statistics::Record;
use crate::types::JobState;
use crate::{Refusal, lock, statistics};

const START_POLL: Duration = Duration::from_micros(200);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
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
    jobs: Mutex<Vec<(Job, Stage)>>,
    hardware: Hardware,
    prepared: OnceLock<Prepared>,
}

struct Prepared {
    plan: Plan,
    plan_time: Duration,
    /// By job and file.
    geometries: Vec<Vec<Geometry>>,
    /// By setup. Lock one of these before `jobs`, and never two at once.
    stations: Vec<Mutex<Option<Station>>>,
}

impl Run {
    pub(crate) fn new(host: Host) -> Self {
        let (jobs, hardware, prepared) = Default::default();
        Self { host: Arc::new(host), jobs, hardware, prepared }
    }

    pub(crate) fn add_job(&self, job: Job) -> usize {
        let mut jobs = lock(&self.jobs);
        jobs.push((job, Stage::Described));
        jobs.len() - 1
    }

    pub(crate) fn with_job<T>(
        &self,
        index: usize,
        action: impl FnOnce(&mut Job) -> T,
    ) -> Result<T, Refusal> {
        Ok(action(&mut lock(&self.jobs).get_mut(index).ok_or("there is no such job")?.0))
    }

    fn set_stage(&self, index: usize, stage: Stage) {
        lock(&self.jobs)[index].1 = stage;
    }

    fn prepared(&self) -> Result<&Prepared, Refusal> {
        Ok(self.prepared.get().ok_or("the run is not prepared")?)
    }

    /// Plans the jobs, and holds each against its drives.
    pub(crate) fn prepare(&self) -> Result<(), Refusal> {
        let began = Instant::now();
        let jobs: Vec<Job> = lock(&self.jobs).iter().map(|(job, _)| job.clone()).collect();
        for job in &jobs {
            job.settings
                .statistics
                .as_deref()
                .map(statistics::open)
                .transpose()
                .map_err(job.blame())?;
        }
        let plan = Plan::new(
            &jobs,
            &mut *self.hardware.drives.write().map_err(|_| "an earlier step crashed")?,
        )?;
        let mut prepared = Prepared {
            plan_time: began.elapsed(),
            geometries: plan
                .assignments
                .iter()
                .map(|a| vec![Geometry::default(); a.files.len()])
                .collect(),
            stations: plan.setups.iter().map(|_| Mutex::default()).collect(),
            plan,
        };
        for (setup, station) in self.attach_every_drive(&prepared.plan)? {
            prepared.check(&jobs, &station)?;
            if let Some(index) = prepared.plan.setups.iter().position(|planned| *planned == setup) {
                prepared.stations[index] = Mutex::new(Some(station));
            }
        }
        self.prepared.set(prepared).map_err(|_| "the run is prepared already".into())
    }

    /// Attaches each drive as its first job will need it, all at once.
    fn attach_every_drive(&self, plan: &Plan) -> Result<Vec<(Setup, Station)>, Refusal> {
        let mut seen = BTreeSet::new();
        let unseen_part = |setup: &Setup| {
            let drives: BTreeSet<_> =
                setup.drives.iter().copied().filter(|&drive| seen.insert(drive)).collect();
            (!drives.is_empty()).then(|| Setup { drives, ..setup.clone() })
        };
        let setups: Vec<_> = plan.setups.iter().filter_map(unseen_part).collect();
        thread::scope(|scope| {
            let attach = |setup: Setup| {
                scope.spawn(move || setup.attach(&self.hardware).map(|station| (setup, station)))
            };
            let threads: Vec<_> = setups.into_iter().map(attach).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().map_err(|_| "attaching crashed")?)
                .collect()
        })
    }

    pub(crate) fn geometry(&self, job: usize, file: usize) -> Result<&Geometry, Refusal> {
        let geometry = self.prepared()?.geometries.get(job).and_then(|files| files.get(file));
        Ok(geometry.ok_or("there is no such job or file")?)
    }

    /// Opens the job's queue, and returns once the jobs launched with it have theirs.
    pub(crate) fn start(&self, index: usize) -> Result<Queue, Refusal> {
        let job = self.with_job(index, |job| job.clone())?;
        self.set_stage(index, Stage::Starting);
        let queue = self.open_queue(index, &job).map_err(job.blame());
        self.set_stage(index, if queue.is_ok() { Stage::Started } else { Stage::Failed });
        let queue = queue?;
        // Every job's start has deadlines of its own, so this wait needs none.
        loop {
            let jobs = lock(&self.jobs);
            let mut peers = jobs.iter().filter(|(peer, _)| peer.phase == job.phase);
            if peers.clone().any(|(_, stage)| *stage == Stage::Failed) {
                return Err("jobs that were to run beside one that failed were not started".into());
            }
            let is_awaited = |(peer, stage): &(Job, Stage)| {
                matches!(stage, Stage::Described | Stage::Starting)
                    && self.host.is(peer.context, JobState::Launched)
            };
            if !peers.any(is_awaited) {
                return Ok(queue);
            }
            drop(jobs);
            thread::sleep(START_POLL);
        }
    }

    fn open_queue(&self, index: usize, job: &Job) -> Result<Queue, Refusal> {
        let prepared = self.prepared()?;
        let assignment = prepared.plan.assignments.get(index).ok_or("it was added too late")?;
        let setup = prepared.plan.setup_of(index);
        for (other, _) in prepared
            .plan
            .setups
            .iter()
            .enumerate()
            .filter(|(_, o)| *o != setup && o.overlaps(setup))
        {
            if !self.detach_if(prepared, other, || true) {
                return Err(
                    "its drive is still in use in another way.\nRemove startdelay beside stonewall"
                        .into(),
                );
            }
        }
        let mut guard = lock(&prepared.stations[assignment.setup]);
        let station = match &mut *guard {
            Some(station) => station,
            empty => empty.insert(setup.attach(&self.hardware)?),
        };
        let began = Instant::now();
        let namespaces = assignment.files.iter().filter_map(|file| station.namespace(file));
        let namespaces = namespaces.collect::<Result<Vec<_>, _>>()?;
        let before = prepared.plan_time + station.attach_time;
        drop(guard);

        let (mode, page_size) = (mode_label(setup.mode), assignment.page_size);
        let is_emulated = namespaces.iter().any(|namespace| namespace.controller().is_emulated());
        if is_emulated || job.settings.mode.is_none() || job.settings.page_size.is_none() {
            let emulated = if is_emulated {
                " (emulated: the figures say nothing about hardware)"
            } else {
                ""
            };
            self.host.notice(&format!("{}: mode {mode}, {page_size} pages{emulated}", job.name));
        }
        let record = Record { job: job.clone(), namespaces, page_size, startup_time: before };
        let mut queue = Queue::open(record, Arc::clone(&self.host))?;
        queue.record.startup_time += began.elapsed();
        Ok(queue)
    }

    /// Detaches a station that no job is using, if it has failed or `is_unwanted`. False if in use.
    fn detach_if(
        &self,
        prepared: &Prepared,
        setup: usize,
        is_unwanted: impl FnOnce() -> bool,
    ) -> bool {
        let mut station = lock(&prepared.stations[setup]);
        let is_used = (lock(&self.jobs).iter().zip(&prepared.plan.assignments)).any(
            |((_, stage), assignment)| {
                assignment.setup == setup && matches!(stage, Stage::Starting | Stage::Started)
            },
        );
        station.take_if(|station| !is_used && (station.has_failed() || is_unwanted()));
        !is_used
    }

    /// The jobs that have yet to start, and may.
    fn coming(&self) -> Vec<usize> {
        let jobs = lock(&self.jobs);
        let is_coming = |&index: &usize| {
            jobs[index].1 == Stage::Described
                && !self.host.is(jobs[index].0.context, JobState::Ending)
        };
        (0..jobs.len()).filter(is_coming).collect()
    }

    /// Ends a job, started or not. Its station stays attached if the next job on it needs the same.
    pub(crate) fn finish(&self, index: usize, queue: Option<Queue>) -> Result<(), Refusal> {
        let closed = queue.map_or(Ok(()), Queue::close);
        let Some(prepared) = self.prepared.get().filter(|ready| index < ready.geometries.len())
        else {
            return closed;
        };
        if let (_, stage @ (Stage::Described | Stage::Starting | Stage::Started)) =
            &mut lock(&self.jobs)[index]
        {
            *stage = Stage::Finished;
        }
        let plan = &prepared.plan;
        self.detach_if(prepared, plan.assignments[index].setup, || {
            let mut setups = self.coming().into_iter().map(|job| plan.setup_of(job));
            setups.find(|next| next.overlaps(plan.setup_of(index))) != Some(plan.setup_of(index))
        });
        let released = if self.coming().is_empty() { self.release() } else { Ok(()) };
        closed.and(released)
    }

    /// Shuts down the drives and puts their bindings back, unless a job is still running.
    pub(crate) fn release(&self) -> Result<(), Refusal> {
        let in_use = self.prepared.get().map_or(0, |prepared| {
            (0..prepared.stations.len())
                .filter(|&setup| !self.detach_if(prepared, setup, || true))
                .count()
        });
        if in_use > 0 {
            return Ok(());
        }
        self.hardware.drives.write().map_err(|_| "an earlier step crashed")?.release()
    }
}

impl Prepared {
    /// Checks every file that lies on `station`, and notes its geometry.
    fn check(&mut self, jobs: &[Job], station: &Station) -> Result<(), Refusal> {
        for controller in &station.controllers {
            check_queue_pairs(controller, jobs, &self.plan)?;
        }
        for ((job, assignment), geometries) in
            jobs.iter().zip(&self.plan.assignments).zip(&mut self.geometries)
        {
            for (file, geometry) in assignment.files.iter().zip(geometries) {
                if let Some(namespace) = station.namespace(file) {
                    *geometry =
                        Geometry::check(job, assignment, &namespace?).map_err(job.blame())?;
                }
            }
        }
        Ok(())
    }
}
