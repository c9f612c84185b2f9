//! The result folder on disk.
//!
//! A repeat's files are written first and `run.json` counts them afterwards, so a folder is
//! consistent wherever its writer was killed.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::cell::{Cell, EventCounts, JobRecord, Problem};
use super::files::{create_folder, create_inner_folder, read_text, write_record, write_whole};
use super::fio;
use super::outputs::{OutputFile, check_absent};
use super::probe::Probe;
use super::repeat::Repeat;
use super::run::{Prepared, RunRecord, Stopping, VERSION};
use super::study::StudyRecord;

pub(super) const RUN_FILE: &str = "run.json";
pub(super) const REPEATS_FOLDER: &str = "runs";
pub(super) const HOSTS_FILE: &str = "hosts.json";
pub(super) const HOSTS_FOLDER: &str = "hosts";

const MAX_CELLS: usize = 5000;
const MAX_REPEATS: usize = 1000;
const MAX_PROBES: usize = 64;
const MAX_PROBE_POINTS: usize = 64;

/// A result folder that is being written.
pub struct Folder {
    path: PathBuf,
    /// With the repeats only if they decide what runs next.
    pub(crate) results: Results,
    _lock: File,
}

impl Folder {
    /// Starts a folder. One that already holds a run is left alone.
    pub fn create(path: &Path, run: RunRecord) -> Result<Self> {
        check(&run)?;
        create_folder(path)?;
        let results = Results { repeats: run.cells.iter().map(|_| Vec::new()).collect(), run };
        let mut folder = Self { path: path.into(), results, _lock: lock(path)? };
        check_out(path, false)?;
        create_inner_folder(&path.join(REPEATS_FOLDER))?;
        folder.save()?;
        Ok(folder)
    }

    /// Goes on with the folder's run, which must be the `planned` one on the same platform, or
    /// starts it. Skipped and failed cells get another chance, and `repeats` may have grown.
    pub fn resume(path: &Path, planned: RunRecord) -> Result<Self> {
        if !holds_run(path) {
            return Self::create(path, planned);
        }
        check(&planned)?;
        check_out(path, true)?;
        let lock = lock(path)?;
        let mut results = Results::open(path)?;
        let run = &mut results.run;
        if let Some(difference) = difference(run, &planned) {
            bail!(
                "cannot resume {}: {difference}. Repeat its command, or choose another --out",
                path.display()
            );
        }
        (run.repeats, run.notes) = (run.repeats.max(planned.repeats), planned.notes);
        // What has once stopped by its results stays marked so, since its intervals allow for that.
        run.stopping = planned.stopping.or(run.stopping).map(|stopping| Stopping {
            least_repeats: planned.repeats,
            spent_ns: run.stopping.map_or(0, |before| before.spent_ns),
            precision: stopping.precision.or(run.stopping.and_then(|before| before.precision)),
            has_ended: false,
            ..stopping
        });
        run.metrics = planned.metrics;
        run.cells.iter_mut().for_each(|cell| cell.problem = None);
        run.probes.iter_mut().for_each(|probe| (probe.problem, probe.has_ended) = (None, false));
        create_inner_folder(&path.join(REPEATS_FOLDER))?;
        Ok(Self { path: path.into(), results, _lock: lock })
    }

    pub fn run(&self) -> &RunRecord {
        &self.results.run
    }

    /// Keeps the next repeat of `cells[cell]`.
    pub fn add_repeat(&mut self, cell: usize, repeat: Repeat) -> Result<()> {
        let Results { run, repeats } = &mut self.results;
        let [own, fio] = repeat_files(&self.path, cell, run.cells[cell].finished);
        if let Some(scratch) = &repeat.logs {
            keep_logs(scratch.path(), &fio.with_extension(""))?;
        }
        write_record(&fio, &repeat.fio.text)?;
        write_record(&own, &(serde_json::to_string(&repeat)? + "\n"))?;
        run.cells[cell].finished += 1;
        run.repeats = run.repeats.max(run.cells[cell].finished);
        if run.stopping.is_some() {
            repeats[cell].push(for_analysis(repeat, &run.cells[cell], run));
        }
        self.save()
    }

    /// How many more rounds of `cells` the folder has room for.
    pub fn room_for(&self, cells: &[usize]) -> usize {
        let most = cells.iter().map(|&cell| self.run().cells[cell].finished).max();
        MAX_REPEATS - most.unwrap_or(MAX_REPEATS)
    }

    /// The first round that no repeat is of.
    pub fn next_round(&self) -> usize {
        let rounds = self.results.repeats.iter().flatten().filter_map(|repeat| repeat.round);
        rounds.map(|round| round.saturating_add(1)).fold(self.run().repeats, usize::max)
    }

    pub fn set_events(&mut self, cell: usize, events: EventCounts) -> Result<()> {
        self.results.run.cells[cell].events = Some(events);
        self.save()
    }

    /// Marks `cells[cell]` as skipped or failed. Its finished repeats still count.
    pub fn set_problem(&mut self, cell: usize, problem: Problem) -> Result<()> {
        self.results.run.cells[cell].problem = Some(problem);
        self.save()
    }

    /// Keeps a probe, in place of any other of its mode and page size.
    pub fn set_probe(&mut self, probe: Probe) -> Result<()> {
        let probes = &mut self.results.run.probes;
        let same = |old: &&mut Probe| (old.mode, old.page_size) == (probe.mode, probe.page_size);
        match probes.iter_mut().find(same) {
            Some(old) => *old = probe,
            None => probes.push(probe),
        }
        check(self.run())?;
        self.save()
    }

    /// Keeps a study's choices, and the further cells that they need.
    pub fn set_study(&mut self, study: StudyRecord, cells: Vec<Cell>) -> Result<()> {
        let Results { run, repeats } = &mut self.results;
        run.study = Some(study);
        run.cells.extend(cells);
        repeats.resize_with(run.cells.len(), Vec::new);
        check(run)?;
        self.save()
    }

    pub fn add_prepared(&mut self, stage: Prepared) -> Result<()> {
        self.results.run.prepared.push(stage);
        self.save()
    }

    /// Notes how much of the time limit is gone. It is saved with the next change.
    pub fn set_time_spent(&mut self, time: Duration) {
        if let Some(stopping) = &mut self.results.run.stopping {
            stopping.spent_ns = time.as_nanos().try_into().unwrap_or(u64::MAX);
        }
    }

    /// Notes that nothing is left to run, or no time.
    pub fn end(&mut self) -> Result<()> {
        let Some(stopping) = &mut self.results.run.stopping else { return Ok(()) };
        stopping.has_ended = true;
        self.save()
    }

    fn save(&mut self) -> Result<()> {
        write_record(&self.path.join(RUN_FILE), &(serde_json::to_string_pretty(self.run())? + "\n"))
    }
}

/// Fails unless a run can start in `out`, or go on there if it `resumes`, with nothing replaced
/// that is not its own. It changes nothing.
pub fn check_out(out: &Path, resumes: bool) -> Result<()> {
    let shown = out.display();
    ensure!(!holds_hosts(out), "{shown} already holds results of --host: choose another --out");
    if !holds_run(out) {
        return check_unused(out, REPEATS_FOLDER, RUN_FILE);
    }
    ensure!(resumes, "{shown} already holds results: choose another --out, or go on with --resume");
    OutputFile::OF_ONE_RUN.iter().try_for_each(|file| file.check_replaceable(out))
}

/// Fails if `out`, which lacks its `index` file, has anything in `records` or under an output's name.
pub(super) fn check_unused(out: &Path, records: &str, index: &str) -> Result<()> {
    ensure!(
        out.join(records).read_dir().into_iter().flatten().next().is_none(),
        "{} has files in {records}/ but no {index}, and nvfio will not replace them. Put {index} \
         back, or choose another --out",
        out.display()
    );
    OutputFile::OF_ONE_RUN.iter().try_for_each(|file| check_absent(out, file.name))
}

/// Whether `path` is a result folder.
pub fn holds_run(path: &Path) -> bool {
    path.join(RUN_FILE).symlink_metadata().is_ok()
}

/// Whether `path` is the `--out` of a run with `--host`, which holds a result folder for each.
pub fn holds_hosts(path: &Path) -> bool {
    path.join(HOSTS_FILE).symlink_metadata().is_ok()
}

pub(super) fn lock(path: &Path) -> Result<File> {
    let folder = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    // Some network file systems have no locks, and results may lie there all the same.
    if let Err(TryLockError::WouldBlock) = folder.try_lock() {
        bail!("another nvfio is writing to {}: wait, or choose another --out", path.display());
    }
    Ok(folder)
}

/// Why the repeats of two runs must not be mixed.
fn difference(old: &RunRecord, new: &RunRecord) -> Option<String> {
    let same_cell = |(a, b): (&Cell, &Cell)| a.settings == b.settings && a.jobs == b.jobs;
    let texts =
        |run: &RunRecord| run.workloads.iter().map(|file| file.text.clone()).collect::<Vec<_>>();
    if let Some(change) = old.platform.differences(&new.platform).first() {
        Some(format!("the platform has changed ({change})"))
    } else if texts(old) != texts(new) {
        Some("the job file has changed".into())
    } else if old.inputs.is_empty() && !new.inputs.is_empty() {
        Some("an earlier release began it, which did not record its inputs".into())
    } else if let Some(name) = old.changed_inputs(new).first() {
        Some(format!("{name} has changed"))
    } else if old.label != new.label {
        Some("its --label was another".into())
    } else if old.counted != new.counted
        || old.study.is_some() != new.study.is_some()
        // A study adds cells as it goes.
        || old.cells.len() != new.cells.len() && old.study.is_none()
        || !old.cells.iter().zip(&new.cells).all(same_cell)
    {
        Some("it holds another grid".into())
    } else {
        None
    }
}

/// nvfio's and fio's file. People count cells and repeats from 1.
pub(super) fn repeat_files(folder: &Path, cell: usize, repeat: usize) -> [PathBuf; 2] {
    let stem = format!("{:03}-{}", cell + 1, repeat + 1);
    ["nvfio", "fio"].map(|from| folder.join(REPEATS_FOLDER).join(format!("{stem}.{from}.json")))
}

/// Copies each of fio's logs to `stem`, with the log's name for its extension.
fn keep_logs(scratch: &Path, stem: &Path) -> Result<()> {
    for entry in scratch.read_dir()? {
        let log = entry?.path();
        if let Some(name) = log.file_name().filter(|_| log.extension() == Some("log".as_ref())) {
            write_whole(&stem.with_extension(name), &fs::read(&log)?)?;
        }
    }
    Ok(())
}

/// What the writer and the reader both hold a run to.
fn check(run: &RunRecord) -> Result<()> {
    let points = || run.probes.iter().flat_map(|probe| &probe.points);
    let most_points = run.probes.iter().map(|probe| probe.points.len()).max().unwrap_or(0);
    let most_repeats = points()
        .map(|point| point.latency_ns.len().max(point.extra_ns.len()))
        .fold(run.repeats, usize::max);
    for (what, count, limit) in [
        ("cells", run.cells.len(), MAX_CELLS),
        ("repeats", most_repeats, MAX_REPEATS),
        ("probes", run.probes.len(), MAX_PROBES),
        ("points in a probe", most_points, MAX_PROBE_POINTS),
    ] {
        ensure!(count <= limit, "{count} {what} are over a result folder's limit of {limit}");
    }
    let mut seen = BTreeSet::new();
    for (number, cell) in (1..).zip(&run.cells) {
        ensure!(seen.insert(&cell.settings), "cell {number} has the settings of an earlier cell");
        ensure!(cell.finished <= run.repeats, "cell {number} has more repeats than the run");
    }
    let mut studied = run.study.iter().flat_map(StudyRecord::cells);
    ensure!(studied.all(|cell| cell < run.cells.len()), "the study names a cell that is not there");
    for probe in &run.probes {
        let pages = std::iter::once(0).chain(probe.points.iter().map(|point| point.pages));
        ensure!(pages.is_sorted_by(|a, b| a < b), "a probe's page counts do not rise");
    }
    Ok(())
}

/// A result folder, read whole.
pub(crate) struct Results {
    pub(crate) run: RunRecord,
    /// By cell.
    pub(crate) repeats: Vec<Vec<Repeat>>,
}

impl Results {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        ensure!(
            !holds_hosts(path),
            "{0} holds the results of several machines. Name one, as {0}/hosts/NAME",
            path.display()
        );
        ensure!(
            holds_run(path),
            "{} is not a result folder: it has no {RUN_FILE}. Name the --out of a sweep",
            path.display()
        );
        let file = path.join(RUN_FILE);
        let run = parse_run(&file, &read_text(&file)?)?;
        let read_cell = |(index, cell): (usize, &Cell)| {
            let files = (0..cell.finished).map(|repeat| repeat_files(path, index, repeat));
            files.map(|files| read_repeat(&files, cell, &run)).collect()
        };
        let repeats = run.cells.iter().enumerate().map(read_cell).collect::<Result<_>>()?;
        Ok(Self { run, repeats })
    }
}

fn damaged(file: &Path) -> String {
    format!("{} is damaged or missing (copy the folder again, or rerun its sweep)", file.display())
}

pub(super) fn parse_run(file: &Path, text: &str) -> Result<RunRecord> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }

    let Header { version } = serde_json::from_str(text).with_context(|| damaged(file))?;
    ensure!(
        (1..=VERSION).contains(&version),
        "{} has format version {version}, and this nvfio reads 1 up to {VERSION}: use a newer nvfio",
        file.display()
    );
    let run = serde_json::from_str(text).with_context(|| damaged(file))?;
    check(&run).with_context(|| damaged(file))?;
    Ok(run.upgraded())
}

fn read_repeat([own, fio]: &[PathBuf; 2], cell: &Cell, run: &RunRecord) -> Result<Repeat> {
    let repeat: Repeat = serde_json::from_str(&read_text(own)?).with_context(|| damaged(own))?;
    let report =
        fio::FioOutput::parse(&read_text(fio)?, &cell.jobs).with_context(|| damaged(fio))?;
    Ok(for_analysis(Repeat { fio: report, ..repeat }, cell, run))
}

/// With the options that fio's JSON leaves out, and without that JSON's text.
fn for_analysis(repeat: Repeat, cell: &Cell, run: &RunRecord) -> Repeat {
    let workload = run.workloads.iter().find(|file| file.name == cell.settings.workload);
    let complete = |(figures, job): (fio::JobFigures, &JobRecord)| {
        figures.with_flags(workload.into_iter().flat_map(|file| file.flags_of(&job.name)))
    };
    let jobs: Vec<_> = repeat.fio.jobs.into_iter().zip(&cell.jobs).map(complete).collect();
    // Before version 3, a folder knew only whether the drives had been filled.
    let may_be_unwritten = |&job: &usize| !run.is_filled() && !jobs[job].verifies();
    let unwritten_readers = repeat
        .unwritten_readers
        .or_else(|| Some((0..jobs.len()).filter(may_be_unwritten).collect()));
    Repeat {
        fio: fio::FioOutput { jobs, text: String::new() },
        logs: None,
        unwritten_readers,
        ..repeat
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fresh() -> RunRecord {
        let finished = include_str!("../../../cli/tests/results/version-1/sweep/run.json");
        let mut run: RunRecord = serde_json::from_str(finished).unwrap();
        run.cells = run.cells.into_iter().map(|cell| Cell::new(cell.settings, cell.jobs)).collect();
        run
    }

    fn refusal(outcome: Result<Folder>) -> String {
        outcome.err().expect("a refusal").to_string()
    }

    #[test]
    fn a_folder_is_neither_overwritten_nor_written_by_two() {
        let path = tempfile::tempdir().unwrap();
        let first = Folder::create(path.path(), fresh()).unwrap();
        assert!(refusal(Folder::resume(path.path(), fresh())).contains("another nvfio is writing"));
        drop(first);
        assert!(refusal(Folder::create(path.path(), fresh())).contains("already holds results"));
    }

    #[test]
    fn only_the_same_sweep_on_the_same_platform_resumes() {
        let path = tempfile::tempdir().unwrap();
        let mut folder = Folder::create(path.path(), fresh()).unwrap();
        folder.set_problem(0, Problem::Failed { reason: "EIO".into() }).unwrap();
        drop(folder);
        // As a kill between a repeat's files and run.json would leave it.
        std::fs::write(&repeat_files(path.path(), 0, 0)[1], "{").unwrap();

        let resume = |change: fn(&mut RunRecord)| {
            let mut run = fresh();
            change(&mut run);
            Folder::resume(path.path(), run)
        };
        assert!(
            refusal(resume(|run| run.platform.drives[0].firmware.push('b'))).contains("platform")
        );
        assert!(refusal(resume(|run| run.workloads[0].text.push('#'))).contains("job file"));
        assert!(
            refusal(resume(|run| run.cells[0].settings.span = Some(1))).contains("another grid")
        );
        assert!(refusal(resume(|run| drop(run.cells.pop()))).contains("another grid"));
        let resumed = resume(|run| run.repeats = 9).unwrap().results.run;
        assert_eq!(
            (resumed.repeats, resumed.cells[0].finished, &resumed.cells[0].problem),
            (9, 0, &None)
        );
    }
}
