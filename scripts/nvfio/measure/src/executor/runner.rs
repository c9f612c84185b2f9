//! Takes an experiment through its runs, within its time.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use nvfio_driver::pci::PciDevice;
use nvfio_report::{Probe, Problem, Settings};
use nvfio_util::tell;

use super::counting::EventSources;
use super::launcher::{Launcher, RunEnding};
use super::preparation::Preparer;
use super::progress::Progress;
use super::selftest::failing_modes;
use super::written::WrittenRanges;
use crate::experiment::{MappingTurn, Recorder, Turn};
use crate::fio::invocation::Invocation;
use crate::job::Section;
use crate::plan::grid::label;
use crate::plan::{Contents, Plan};
use crate::probe::ProbeTurn;

/// An interruption loses the batch that is under way. So that is no longer than this, nor than all
/// the runs before it.
const LONGEST_BATCH: Duration = Duration::from_secs(30);
/// Of a time limit, this much and a hundredth is kept for putting the machine back, and the report.
const TIME_TO_END: Duration = Duration::from_secs(1);

/// Of the time that is left, a probe gets at most this part.
const PROBES_IN_TIME: u32 = 4;
/// The same for timing the calls of one mode.
const MAPPINGS_IN_TIME: u32 = 32;
/// With less time left, nothing is started whose length is not known.
const TIME_FOR_AN_EXTRA_RUN: Duration = Duration::from_secs(5);

pub(super) struct Runner<'a> {
    launcher: Launcher,
    plan: &'a Plan,
    /// One for each of the plan's cells.
    invocations: &'a [Invocation],
    recorder: &'a mut dyn Recorder,
    progress: Progress,
    /// How much of the time limit was gone at `since`.
    spent: Duration,
    since: Instant,
    /// The cells that were checked for obstacles.
    checked: BTreeSet<usize>,
    sources: EventSources,
    /// The cells whose events were counted, or cannot be.
    counted: BTreeSet<usize>,
    /// The drives are known to be filled.
    filled: bool,
}

impl<'a> Runner<'a> {
    /// `spent` is how long the command has taken so far.
    pub(super) fn new(
        launcher: Launcher,
        sources: EventSources,
        plan: &'a Plan,
        invocations: &'a [Invocation],
        recorder: &'a mut dyn Recorder,
        spent: Duration,
        on_terminal: bool,
    ) -> Self {
        let before = recorder.folder().run().stopping.map_or(0, |stopping| stopping.spent_ns);
        Self {
            launcher,
            plan,
            invocations,
            recorder,
            progress: Progress::start(on_terminal, plan.stopping.is_none()),
            spent: spent + Duration::from_nanos(before),
            since: Instant::now(),
            checked: BTreeSet::new(),
            sources,
            counted: BTreeSet::new(),
            filled: false,
        }
    }

    /// Puts the machine back however it ends. Returns false if it was interrupted.
    pub(super) fn run(mut self) -> Result<bool> {
        let ran = self.run_to_the_end();
        drop(self.progress);
        let Launcher { guests, drives, interrupt, warnings, .. } = self.launcher;
        drop(guests);
        let ran = if interrupt.happened() { Ok(()) } else { ran };
        warnings.iter().for_each(|warning| tell(format_args!("fio said: {warning}")));
        let restored =
            drives.restore().context("cannot put the machine back; run: sudo nvfio release");
        if let (Err(_), Err(error)) = (&ran, &restored) {
            tell(format_args!("nvfio: {error:#}"));
        }
        ran.and(restored).map(|()| !interrupt.happened())
    }

    /// Gives up the cells of each mode that fails. It takes root, and a drive that the kernel can have.
    fn self_test(&mut self) -> Result<()> {
        let drives = self.launcher.drives.controllers();
        if drives.is_empty() || drives.iter().any(PciDevice::is_lent) || !geteuid().is_root() {
            return Ok(());
        }
        self.progress.show("Comparing reads with those of the kernel's driver");
        let began = Instant::now();
        let failing = failing_modes(&mut self.launcher, &self.plan.cells)?;
        self.progress.leave_out(began.elapsed());
        let folder = self.recorder.folder();
        let cells = folder.run().cells.iter().map(|cell| &cell.settings).enumerate();
        let problems = cells.filter_map(|(index, cell)| {
            Some((index, failing.get(&cell.mode).filter(|_| !cell.assign.is_guest())?.clone()))
        });
        Vec::from_iter(problems).into_iter().try_for_each(|(cell, it)| folder.set_problem(cell, it))
    }

    fn run_to_the_end(&mut self) -> Result<()> {
        if self.plan.starts_with_self_test {
            self.self_test()?;
        }
        loop {
            let goes_on = if let Some(turn) = self.recorder.next_probe() {
                self.probe(turn)?
            } else if let Some(turn) = self.recorder.next_mapping() {
                self.time_mappings(turn)?
            } else {
                let turns = self.recorder.next_turns()?;
                !turns.is_empty() && self.take(turns.into())?
            };
            if !goes_on {
                break;
            }
        }
        if self.launcher.interrupt.happened() { Ok(()) } else { self.recorder.folder().end() }
    }

    /// False if there is no time for it, or it was interrupted.
    fn probe(&mut self, mut turn: ProbeTurn) -> Result<bool> {
        self.prepare(&turn.invocation.cell)?;
        let left = self.time_left().unwrap_or(Duration::MAX);
        if left < TIME_TO_END {
            return Ok(false);
        }
        turn.goal.time = turn.goal.time.min(left / PROBES_IN_TIME);
        let began = Instant::now();
        self.progress.show(&format!(
            "Probing the IOTLB in {}",
            label(&Settings { iodepth: None, ..turn.invocation.cell.clone() })
        ));
        self.launcher.probe(&mut turn)?;
        self.progress.leave_out(began.elapsed());
        let spent = self.time_spent();
        self.recorder.folder().set_time_spent(spent);
        self.recorder.folder().set_probe(Probe { has_ended: true, ..turn.probe })?;
        Ok(!self.launcher.interrupt.happened())
    }

    /// The same for the calls of one mode.
    fn time_mappings(&mut self, mut turn: MappingTurn) -> Result<bool> {
        let (left, began) = (self.time_left().unwrap_or(Duration::MAX), Instant::now());
        if left < TIME_FOR_AN_EXTRA_RUN {
            return Ok(false);
        }
        turn.time = turn.time.min(left / MAPPINGS_IN_TIME);
        self.progress.show(&format!("Timing map calls in {}", turn.invocation.cell.mode));
        let times = self.launcher.time_mappings(&turn)?;
        self.progress.leave_out(began.elapsed());
        if self.launcher.interrupt.happened() {
            return Ok(false);
        }
        let (spent, folder) = (self.time_spent(), self.recorder.folder());
        let mut study = folder.run().study.clone().unwrap_or_default();
        study.mappings.extend(times);
        folder.set_time_spent(spent);
        folder.set_study(study, Vec::new()).map(|()| true)
    }

    /// Counts the events of one of the first `length` turns' cells. False if none is left to count.
    fn count_events(&mut self, turns: &mut VecDeque<Turn>, length: usize) -> Result<bool> {
        let (began, has_time) =
            (Instant::now(), self.time_left().is_none_or(|it| it > TIME_FOR_AN_EXTRA_RUN));
        let cells = &self.recorder.folder().run().cells;
        let mut due = turns.iter().take(length).filter(|turn| {
            has_time && cells[turn.cell].events.is_none() && self.counted.insert(turn.cell)
        });
        let run =
            due.find_map(|it| Some((it.cell, self.sources.run_for(&it.invocation, self.plan)?)));
        let Some((cell, run)) = run else { return Ok(false) };
        match self.launcher.count_events(&run)? {
            Some(Ok(counts)) => self.recorder.folder().set_events(cell, counts)?,
            Some(Err(error)) => self.give_up(cell, RunEnding::problem_of(error)?, turns)?,
            None => {}
        }
        self.progress.leave_out(began.elapsed());
        Ok(true)
    }

    /// False if the time ran out first, or it was interrupted.
    fn take(&mut self, mut turns: VecDeque<Turn>) -> Result<bool> {
        let mut obstacles = Vec::new();
        for turn in turns.iter().filter(|turn| self.checked.insert(turn.cell)) {
            obstacles.extend(self.launcher.obstacle(&turn.invocation)?.map(|it| (turn.cell, it)));
        }
        for (cell, problem) in obstacles {
            self.give_up(cell, problem, &mut turns)?;
        }
        // How many of the next turns have been in a batch that went wrong.
        let mut undone = 0usize;
        while let Some(first) = turns.front() {
            self.prepare(&first.invocation.cell)?;
            let length = self.batch_length(&turns).min(if undone > 0 { 1 } else { usize::MAX });
            if length == 0 || self.launcher.interrupt.happened() {
                return Ok(false);
            }
            if self.count_events(&mut turns, length)? {
                continue;
            }
            self.progress.next(
                length,
                turns.iter().map(|turn| &*turn.invocation),
                self.time_left(),
            );
            let batch: Vec<_> = turns.drain(..length).collect();
            let outcomes =
                self.measure(&batch.iter().map(|it| &*it.invocation).collect::<Vec<_>>());
            if self.launcher.interrupt.happened() {
                return Ok(false);
            }
            undone = undone.saturating_sub(1) + self.record(batch, outcomes?, &mut turns)?;
        }
        Ok(true)
    }

    /// Puts the turns that are undone back, and returns their number.
    fn record(
        &mut self,
        batch: Vec<Turn>,
        outcomes: Vec<RunEnding>,
        turns: &mut VecDeque<Turn>,
    ) -> Result<usize> {
        let (mut undone, mut problems) = (Vec::new(), Vec::new());
        for (turn, outcome) in batch.into_iter().zip(outcomes) {
            let spent = self.time_spent();
            self.recorder.folder().set_time_spent(spent);
            match outcome {
                RunEnding::Done(mut repeat, counts) => {
                    repeat.round = Some(turn.round);
                    repeat.unwritten_readers =
                        Some(self.written().unwritten_readers(&turn.invocation, &repeat));
                    self.recorder.keep(turn.cell, *repeat, counts)?;
                }
                RunEnding::GivenUp(problem) => problems.push((turn.cell, problem)),
                RunEnding::Undone => undone.push(turn),
            }
        }
        let count = undone.len();
        undone.into_iter().rev().for_each(|turn| turns.push_front(turn));
        problems.into_iter().try_for_each(|(cell, problem)| self.give_up(cell, problem, turns))?;
        Ok(count)
    }

    /// What holds data at the start of every run that reads, in whatever order the cells run.
    fn written(&mut self) -> WrittenRanges {
        let drives = self.launcher.drives.targets().len();
        if self.plan.preconditions {
            return WrittenRanges::all(drives);
        }
        let mut written = WrittenRanges::by(&self.recorder.folder().run().prepared, drives);
        self.invocations.iter().flat_map(|run| &run.sections).for_each(|it| written.forget(it));
        written
    }

    fn give_up(&mut self, cell: usize, problem: Problem, turns: &mut VecDeque<Turn>) -> Result<()> {
        turns.retain(|turn| turn.cell != cell);
        self.recorder.folder().set_problem(cell, problem)
    }

    fn time_spent(&self) -> Duration {
        self.spent + self.since.elapsed()
    }

    fn time_left(&self) -> Option<Duration> {
        let limit = self.plan.time_limit()?;
        Some(limit.saturating_sub(self.time_spent() + TIME_TO_END + limit / 100))
    }

    /// How many of the first turns to take in one fio. None if there is no time for one.
    fn batch_length(&self, turns: &VecDeque<Turn>) -> usize {
        let (first, left) = (&turns[0].invocation, self.time_left().unwrap_or(Duration::MAX));
        let (room, mut time) = (left.min(LONGEST_BATCH).min(self.since.elapsed()), Duration::ZERO);
        let fits = |turn: &&Turn| {
            time = time.saturating_add(self.progress.foresee(&turn.invocation));
            time <= room && first.can_share_fio_with(&turn.invocation) && !self.plan.preconditions
        };
        let has_time = !left.is_zero()
            && self.progress.foresee(first).saturating_add(self.launcher.guests.delay_of(first))
                <= left;
        turns.iter().take_while(fits).count().max(has_time.into())
    }

    /// Runs the stages of `--prepare` that the folder does not have. Their time is not counted.
    fn prepare(&mut self, cell: &Settings) -> Result<()> {
        let done = self.recorder.folder().run().prepared.len();
        for stage in self.plan.preparation.iter().skip(done) {
            self.spent = self.time_spent();
            let (launcher, folder) = (&mut self.launcher, self.recorder.folder());

            let mut preparer = Preparer { launcher, cell, progress: &self.progress };
            folder.add_prepared(preparer.stage(stage, &folder.run().prepared)?)?;
            self.since = Instant::now();
            self.progress.restart();
        }
        Ok(())
    }

    /// With `--precondition` there is one run.
    fn measure(&mut self, runs: &[&Invocation]) -> Result<Vec<RunEnding>> {
        let (launcher, cell) = (&mut self.launcher, &runs[0].cell);
        let contents = self.plan.contents_for(cell);
        if let Some(contents) = contents.filter(|&it| it != Contents::Filled || !self.filled) {
            self.filled = false;
            let mut preparer = Preparer { launcher, cell, progress: &self.progress };
            match preparer.precondition(contents).or_else(RunEnding::of_error)? {
                RunEnding::Done(..) => self.filled = contents == Contents::Filled,
                outcome => return Ok(vec![outcome]),
            }
        }
        self.filled &= !runs[0].any(Section::may_empty);
        launcher.run(runs)
    }
}
