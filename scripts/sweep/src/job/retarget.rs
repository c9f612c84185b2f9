//! Takes from a job file its workload, and leaves behind its targets, its engine and its logs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::options::{Class, FIXED, OF_ANOTHER_ENGINE, Scope, canonical, classify, is_familiar};
use super::read::{JobFile, Line, check_name, is_global, require_set};
use super::{Job, Section, Setting};

/// The options left behind, by reason.
type Dropped = BTreeMap<&'static str, Vec<String>>;

/// Returns a job that names no target, and a sentence on each kind of option that it lacks.
/// `allowed` names the guarded and unknown options that the user vouches for.
pub(crate) fn retarget(source: &JobFile, allowed: &[String]) -> Result<(Job, Vec<String>)> {
    let mut lines = source.sections.iter().flat_map(|(_, lines)| lines);
    let foreign_engine = lines
        .any(|line| line.name == "ioengine" && !line.value.as_deref().is_some_and(is_familiar));
    let mut filter = Filter { allowed, foreign_engine, dropped: Dropped::new() };
    let (mut global, mut job) = (Section::default(), Job::default());
    for (header, lines) in &source.sections {
        let mut section = Section { name: header.clone(), ..global.clone() };
        for line in lines {
            filter.apply(line, &mut section).with_context(|| line.place.clone())?;
        }
        if is_global(header) {
            global = section;
        } else {
            section.name = unused_name(&job, &section.name);
            job.sections.push(section);
        }
    }
    let describe = |(reason, options): (_, Vec<_>)| format!("{}: {reason}", options.join(", "));
    Ok((job, filter.dropped.into_iter().map(describe).collect()))
}

/// Results are told apart by name, and fio lets sections share one.
fn unused_name(job: &Job, name: &str) -> String {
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
    allowed: &'a [String],
    /// The file names an engine whose options we cannot tell from misspellings.
    foreign_engine: bool,
    dropped: Dropped,
}

impl Filter<'_> {
    fn apply(&mut self, line: &Line, section: &mut Section) -> Result<()> {
        let name = canonical(&line.name);
        let reason = match classify(name) {
            Class::Dropped(reason) => Some(reason),
            Class::Kept(Scope::IoUring) => Some(OF_ANOTHER_ENGINE),
            Class::Unknown if self.foreign_engine && name != "name" && !self.allows(name) => {
                Setting::new(name, None)?;
                Some(OF_ANOTHER_ENGINE)
            }
            _ => None,
        };
        if let Some(reason) = reason {
            self.record(reason, line);
            return Ok(());
        }
        require_set(line.unset.as_deref())?;
        let setting = Setting::new(name, line.value.as_deref())?;
        if name == "name" {
            section.name = setting.value.unwrap_or_default();
            return check_name(&section.name);
        }
        check_override(name, self.allowed)?;
        section.push(setting);
        Ok(())
    }

    fn allows(&self, name: &str) -> bool {
        self.allowed.iter().any(|allowed| allowed == name)
    }

    fn record(&mut self, reason: &'static str, line: &Line) {
        if FIXED.contains(&(&line.name, line.value.as_deref().unwrap_or("1"))) {
            return;
        }
        // Another engine's values may be passwords, and results get passed around.
        let option = match line.value.as_ref().filter(|_| reason != OF_ANOTHER_ENGINE) {
            Some(value) => format!("{}={}", line.name, value.escape_debug()),
            None => line.name.clone(),
        };
        let options = self.dropped.entry(reason).or_default();
        if !options.contains(&option) {
            options.push(option);
        }
    }
}

/// Refuses an option that must not reach fio.
pub(crate) fn check_override(name: &str, allowed: &[String]) -> Result<()> {
    let is_allowed = allowed.iter().any(|allowed| allowed == name);
    match classify(name) {
        Class::Kept(_) => {}
        Class::Dropped(reason) => bail!("{name} cannot be set: {reason}"),
        Class::Profile => bail!("profile adds jobs with targets of their own. Write the jobs out"),
        Class::Guarded => ensure!(
            is_allowed,
            "{name} can reach targets of its own. Remove it, or pass --allow {name}"
        ),
        // fio reads any line that begins with "include" as one.
        Class::Unknown => ensure!(
            is_allowed && !name.starts_with("include"),
            "{name} is no option that nvfio knows. Correct it, or hand it to fio with --allow {name}"
        ),
    }
    Ok(())
}
