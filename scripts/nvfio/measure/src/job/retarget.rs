//! Takes from a job file its workload, and leaves behind its targets, its engine and its logs.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::engines::{Purpose, lists, purpose};
use super::options::{
    CellScope, Class, FIXED, OF_ANOTHER_ENGINE, OF_THE_REPORT, canonical, classify, is_neutral,
};
use super::read::{JobFile, Line, check_name, is_global, require_set};
use super::{JobOption, ResolvedJob, Section};

const SYNCHRONOUS: &str = "the file's own engine does one I/O at a time, so the depth is 1";

/// What the user lets through to fio, beyond the workload.
#[derive(Default)]
pub struct Consent {
    /// Guarded and unknown options.
    pub allowed: Vec<String>,
    pub keeps_logs: bool,
}

impl Consent {
    fn allows(&self, name: &str) -> bool {
        self.allowed.iter().any(|allowed| allowed == name)
    }
}

/// Returns a job that names no target, and a sentence on each kind of option that it lacks.
pub(crate) fn retarget(source: &JobFile, consent: &Consent) -> Result<(ResolvedJob, Vec<String>)> {
    let mut filter = Filter { consent, replaced: BTreeMap::new() };
    let (mut globals, mut job) = (Vec::new(), ResolvedJob::default());
    for (header, lines) in &source.sections {
        if is_global(header) {
            globals.push(&lines[..]);
            continue;
        }
        let mut section = filter.section(header, &globals, lines)?;
        if let Some(awaited) = section.get("wait_for") {
            ensure!(
                job.any(|earlier| earlier.name == awaited),
                "[{header}] wait_for={awaited}: no section of that name runs before it. \
                 Correct the name, or add that --section"
            );
        }
        section.name = unused_name(&job, &section.name);
        job.sections.push(section);
    }
    ensure!(
        job.any(Section::uses_drive),
        "no section does I/O to storage: ioengine={} does none. Remove that line to use the drive",
        job.sections.first().and_then(|section| section.load).unwrap_or_default()
    );
    let describe = |(reason, options): (_, Vec<_>)| format!("{}: {reason}", options.join(", "));
    Ok((job, filter.replaced.into_iter().map(describe).collect()))
}

/// Results are told apart by name, and fio lets sections share one.
fn unused_name(job: &ResolvedJob, name: &str) -> String {
    let mut candidate = name.to_owned();
    for number in 2.. {
        if !job.any(|section| section.name == candidate) {
            break;
        }
        candidate = format!("{name} ({number})");
    }
    candidate
}

struct Filter<'a> {
    consent: &'a Consent,
    /// The options left behind, by reason.
    replaced: BTreeMap<&'static str, Vec<String>>,
}

impl Filter<'_> {
    fn section(&mut self, header: &str, globals: &[&[Line]], own: &[Line]) -> Result<Section> {
        let blocks = || globals.iter().copied().chain([own]);
        let engine = blocks().flatten().rfind(|line| line.name == "ioengine");
        let purpose = engine.map_or(Ok(Purpose::Storage), |line| self.purpose(header, line))?;
        let mut section = Section::named(header);
        if let Purpose::Load(engine, _) = purpose {
            section.load = Some(engine);
            section.set("ioengine", engine);
        }
        for block in blocks() {
            for line in block.iter().filter(|line| line.name != "name") {
                self.apply(line, purpose, &mut section).with_context(|| line.place.clone())?;
            }
            add_files(block, &mut section);
        }
        if let Some(line) = own.iter().rfind(|line| line.name == "name") {
            section.name = job_name(line).with_context(|| line.place.clone())?;
        }
        let depth = section.get("iodepth").filter(|depth| *depth != "1");
        if let (Purpose::SynchronousStorage, Some(depth)) = (purpose, depth) {
            self.record(SYNCHRONOUS, format!("iodepth={depth}"));
            section.remove("iodepth");
        }
        Ok(section)
    }

    /// Refuses an engine whose work is neither a drive's nor a load beside it.
    fn purpose(&self, header: &str, line: &Line) -> Result<Purpose> {
        let Some(engine) = line.value.as_deref().filter(|_| line.unset.is_none()) else {
            return Ok(Purpose::Storage);
        };
        let named = format!("{}: [{header}] has ioengine={}", line.place, engine.escape_debug());
        match purpose(engine) {
            Purpose::Other(subject) => bail!(
                "{named}, which measures {subject} and not a drive. \
                 Choose the sections for storage with --section"
            ),
            Purpose::Unknown if !self.consent.allows("ioengine") => bail!(
                "{named}, which nvfio does not know. Correct it, or pass --allow ioengine to \
                 run the section's I/O on the drive"
            ),
            Purpose::Load("exec", _) if !self.consent.allows("program") => bail!(
                "{named}, which runs a program. Pass --allow program, or choose other sections \
                 with --section"
            ),
            purpose => Ok(purpose),
        }
    }

    fn apply(&mut self, line: &Line, purpose: Purpose, section: &mut Section) -> Result<()> {
        let (name, value) = (canonical(&line.name), line.value.as_deref().unwrap_or("1"));
        let is_loads_own = matches!(purpose, Purpose::Load(_, options) if lists(options, name));
        let reason = match classify(name) {
            _ if is_loads_own => None,
            _ if name == "ioengine" && !section.uses_drive() => return Ok(()),
            Class::Replaced(reason) => Some(reason),
            Class::Kept(CellScope::IoUring) => Some(OF_ANOTHER_ENGINE),
            Class::LogFormat if !self.consent.keeps_logs => Some(OF_THE_REPORT),
            Class::Refused(_) if is_neutral(name, value) => return Ok(()),
            _ => None,
        };
        let Some(reason) = reason else {
            require_set(line.unset.as_deref())?;
            let setting = JobOption::new(name, line.value.as_deref())?;
            if !is_loads_own {
                check_override(name, self.consent)?;
            }
            section.push(setting);
            return Ok(());
        };
        section.original.replaced.insert(name.to_owned(), identity(line));
        if !FIXED.contains(&(name, value)) {
            // Another engine's values may be passwords, and results get passed around.
            let option = match line.value.as_ref().filter(|_| reason != OF_ANOTHER_ENGINE) {
                Some(value) => format!("{}={}", line.name, value.escape_debug()),
                None => line.name.clone(),
            };
            self.record(reason, option);
        }
        Ok(())
    }

    fn record(&mut self, reason: &'static str, option: String) {
        let options = self.replaced.entry(reason).or_default();
        if !options.contains(&option) {
            options.push(option);
        }
    }
}

fn job_name(line: &Line) -> Result<String> {
    require_set(line.unset.as_deref())?;
    let name = JobOption::new("name", line.value.as_deref())?.value.unwrap_or_default();
    check_name(&name).map(|()| name)
}

/// The line's value. One with a variable that is not set still differs from one with another.
fn identity(line: &Line) -> String {
    format!("{}{}", line.value.as_deref().unwrap_or("1"), line.unset.as_deref().unwrap_or(""))
}

/// In fio, a section's `filename` adds to those that it inherits, each of which keeps the
/// `directory` that it was given with.
fn add_files(block: &[Line], section: &mut Section) {
    for line in block.iter().filter(|line| line.name == "filename") {
        let names = split_names(&identity(line));
        let paths: Vec<_> = names.iter().map(|name| section.path_of(name, 0)).collect();
        section.original.files.extend(paths);
    }
}

/// At each colon that no backslash escapes.
pub(crate) fn split_names(list: &str) -> Vec<String> {
    let list = list.replace("\\:", "\0");
    list.split(':').filter(|name| !name.is_empty()).map(|name| name.replace('\0', ":")).collect()
}

impl Section {
    /// Where fio would keep the file `name` of this thread.
    pub fn path_of(&self, name: &str, thread: usize) -> String {
        let directories = split_names(self.original.get("directory").unwrap_or_default());
        let path = match directories.len() {
            0 => name.to_owned(),
            count => format!("{}/{name}", directories[thread % count]),
        };
        let parts = Path::new(&path).components().filter(|part| *part != Component::CurDir);
        parts.collect::<PathBuf>().display().to_string()
    }
}

/// Refuses an option that must not reach fio.
pub(crate) fn check_override(name: &str, consent: &Consent) -> Result<()> {
    match classify(name) {
        Class::Kept(_) => {}
        Class::LogFormat => ensure!(consent.keeps_logs, "{name} cannot be set: {OF_THE_REPORT}"),
        Class::Replaced(reason) => bail!("{name} cannot be set: {reason}"),
        Class::Refused(reason) => bail!("a sweep cannot obey {name}: {reason}. Remove it"),
        Class::Guarded => ensure!(
            consent.allows(name),
            "{name} can reach targets of its own. Remove it, or pass --allow {name}"
        ),
        // fio reads any line that begins with "include" as one.
        Class::Unknown => ensure!(
            consent.allows(name) && !name.starts_with("include"),
            "{name} is no option that nvfio knows. Correct it, or hand it to fio with --allow {name}"
        ),
    }
    Ok(())
}
