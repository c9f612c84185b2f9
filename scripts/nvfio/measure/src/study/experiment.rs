//! A study as an experiment: between its planner and its result folder.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use nvfio_report::{Cell, Folder, Metric, Mode, Probe, Problem, RunRecord, Settings};

use super::cells::{Cells, Observed, Rounds};
use super::contrasts::Available;
use super::planner::{Known, Planner};
use crate::experiment::{Experiment, MappingTurn, Recorder, Turn, turns};
use crate::fio::invocation::Invocation;
use crate::fio::placement::TargetDrive;
use crate::plan::Plan;
use crate::probe::{FEWEST_PAGES, ProbeGoal, ProbeTurn};
use crate::sweep::open_folder;

/// The experiment of `nvfio study`.
pub struct Study {
    /// Its cells are the planner's trials.
    pub(super) plan: Plan,
    pub(super) planner: Planner,
    /// Of all runs together. The plan has that of one run, if the job writes.
    pub(super) write_limit: u64,
    pub(super) resumes: bool,
    pub(super) has_own_job: bool,
    /// For pages of any size, and the addresses that they may span. It writes if the plan lets it.
    pub(super) probe: (ProbeGoal, u64),
}

/// For all calls of one kernel API.
const MAPPING_TIME: Duration = Duration::from_secs(6);
/// Of the limit on bytes written, each probe may take this part.
const PROBES_IN_WRITE_LIMIT: u64 = 64;
/// With less than this to write, a probe reads.
const LEAST_PROBE_BYTES: u64 = 64 << 20;

impl Experiment for Study {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn is_traced(&self) -> bool {
        false
    }

    fn open(
        &self,
        out: &Path,
        mut run: RunRecord,
        invocations: &[Invocation],
        targets: &[TargetDrive],
    ) -> Result<Box<dyn Recorder + '_>> {
        // A study that has reached its limit goes on under a higher one.
        run.inputs.remove("--write-limit");
        let (has_own_job, times_mappings) =
            (self.has_own_job, self.plan.cells[0].mode != Mode::Sim);
        run.study =
            Some(nvfio_report::StudyRecord { has_own_job, times_mappings, ..Default::default() });
        let folder = open_folder(out, run, invocations, self.resumes)?;
        let targets = targets.to_vec();
        Ok(Box::new(StudyRecorder { study: self, targets, invocations: Vec::new(), folder }))
    }
}

struct StudyRecorder<'a> {
    study: &'a Study,
    targets: Vec<TargetDrive>,
    /// By cell.
    invocations: Vec<Rc<Invocation>>,
    folder: Folder,
}

impl StudyRecorder<'_> {
    /// How many of `rounds` stay within the limit, even if each run writes all that it may.
    fn rounds_within_write_limit(&self, rounds: &Rounds) -> usize {
        let Some(of_run) = self.study.plan.write_limit else { return rounds.count };
        // fio counts a run's bytes anew after a ramp.
        let most = 2.0 * of_run as f64;
        let of_round = most * rounds.cells.len() as f64;
        // A run that failed has left no record.
        let has_failed = |cell: &&Cell| matches!(cell.problem(), Some(Problem::Failed { .. }));
        let failed = self.folder.run().cells.iter().filter(has_failed);
        let written = self.folder.written_bytes() + failed.count() as f64 * most;
        let fits =
            |count: &usize| written + *count as f64 * of_round <= self.study.write_limit as f64;
        (1..=rounds.count).take_while(fits).count()
    }

    fn invocation(&self, cell: &Settings, runtime_ms: Option<u64>) -> Result<Rc<Invocation>> {
        let (mut timed, usual) = (cell.clone(), self.study.planner.limits.runtime);
        // A slow drive takes longer to settle, too.
        if let Some(time) = runtime_ms.filter(|&time| Duration::from_millis(time) > usual) {
            timed.options.insert("runtime".into(), format!("{time}ms"));
            timed.options.insert("ramp_time".into(), format!("{}ms", time / 3));
        }
        let mut invocation = Invocation::new(&self.study.plan, &timed, &self.targets)?;
        invocation.cell = cell.clone();
        Ok(Rc::new(invocation))
    }

    /// What a probe may still write, if it is one that writes.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a sum of u64s")]
    fn bytes_for(&self, probe: &Probe) -> Option<u64> {
        let limit = if self.study.plan.probe_writes { self.study.write_limit } else { 0 };
        let own = (limit / PROBES_IN_WRITE_LIMIT).saturating_sub(probe.written_bytes);
        let left = own.min(limit.saturating_sub(self.folder.written_bytes() as u64));
        (probe.written_bytes > 0 || probe.points.is_empty() && left >= LEAST_PROBE_BYTES)
            .then_some(left)
    }
}

impl Recorder for StudyRecorder<'_> {
    /// Once the trials have shown what can run, one for each page size.
    fn next_probe(&mut self) -> Option<ProbeTurn> {
        let (run, (goal, span)) = (self.folder.run(), self.study.probe);
        let trials = &run.cells[..self.study.planner.trials];
        let sound = || trials.iter().filter(|cell| cell.problem().is_none());
        let ran = sound().map(|cell| (cell.finished() > 0).then(|| cell.settings.clone()));
        let sizes = Available::new(ran.collect::<Option<_>>()?)?.sizes;
        sizes.iter().filter(|cell| cell.mode != Mode::Phys).find_map(|cell| {
            let (mode, page_size) = (cell.mode, cell.page_size?);
            let begun = run.probes.iter().find(|it| (it.mode, it.page_size) == (mode, page_size));
            let probe = begun.cloned().unwrap_or(Probe::new(mode, page_size));
            let goal =
                ProbeGoal { write_limit: self.bytes_for(&probe), ..goal.within(span, page_size) };
            let is_due =
                !probe.has_ended && goal.most_pages >= FEWEST_PAGES && goal.next(&probe).is_some();
            let invocation = self.invocation(cell, None).ok().filter(|_| is_due)?;
            Some(ProbeTurn { invocation, probe, goal })
        })
    }

    /// One for each kernel API that the trials have shown to run.
    fn next_mapping(&mut self) -> Option<MappingTurn> {
        let run = self.folder.run();
        let study = run.study.as_ref().filter(|it| it.times_mappings)?;
        let cell = run.cells[..self.study.planner.trials].iter().find(|cell| {
            let mode = cell.settings.mode;
            let has_run = cell.finished() > 0 && cell.problem().is_none();
            has_run && mode != Mode::Phys && study.mappings.iter().all(|it| it.case.mode != mode)
        })?;
        let memory = self.study.planner.limits.largest_span.try_into().unwrap_or(usize::MAX);
        Some(MappingTurn {
            invocation: self.invocation(&cell.settings, None).ok()?,
            memory,
            time: MAPPING_TIME,
        })
    }

    fn next_turns(&mut self) -> Result<Vec<Turn>> {
        let (Study { plan, planner, .. }, run) = (self.study, self.folder.run());
        let main_metric = self.folder.main_metric();
        let [rates, main] =
            [Metric::Iops, main_metric].map(|metric| self.folder.measurements(metric));
        let observed = |((cell, rates), main): ((&Cell, _), _)| Observed {
            settings: cell.settings.clone(),
            runs: cell.finished(),
            is_given_up: cell.problem().is_some(),
            rates,
            main,
        };
        let mut cells = Cells(run.cells.iter().zip(rates).zip(main).map(observed).collect());
        let smallest = run.probes.first().and_then(Probe::estimate);
        let misses_are_free = smallest.is_some_and(|it| it.step.is_none() && it.is_precise());
        let known = Known { has_iommu: run.has_iommu(), misses_are_free, main_metric };
        let mut choices = run.study.clone().unwrap_or_default();
        let had_runtime = choices.runtime_ms.is_some();
        let rounds = planner.next(&mut choices, &mut cells, known);

        self.invocations.truncate(if had_runtime { usize::MAX } else { 0 });
        for cell in &cells.0[self.invocations.len()..] {
            self.invocations.push(self.invocation(&cell.settings, choices.runtime_ms)?);
        }
        let added = self.invocations[run.cells.len()..].iter().map(|it| it.record()).collect();
        let allowed = rounds.as_ref().map(|it| self.rounds_within_write_limit(it));
        choices.reached_write_limit = (allowed == Some(0)).then_some(self.study.write_limit);
        self.folder.set_study(choices, added)?;

        let Some((rounds, allowed)) = rounds.zip(allowed) else { return Ok(Vec::new()) };
        let (first, count) =
            (self.folder.next_round(), self.folder.room_for(&rounds.cells).min(allowed));
        let due = rounds.cells.iter().map(|&cell| (cell, cells.settings(cell)));
        Ok(turns(plan.rounds(due, first..first.saturating_add(count)), &self.invocations))
    }

    fn folder(&mut self) -> &mut Folder {
        &mut self.folder
    }

    fn outcomes(&self) -> Vec<Option<Problem>> {
        let run = self.folder.run();
        run.needed_cells()
            .map(|cell| cell.problem().cloned())
            .chain(run.probes.iter().map(|it| it.problem.clone()))
            .collect()
    }
}
