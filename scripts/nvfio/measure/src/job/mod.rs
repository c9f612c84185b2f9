//! fio job files: reading them, aiming them away from their own targets, and writing them again.
//!
//! fio never sees the user's file, only what [`ResolvedJob`] prints. So an option reaches fio only if
//! [`options`] knows it to be harmless or the user has allowed it by name.

mod engines;
mod number;
mod options;
mod read;
mod retarget;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nvfio_interface::{Start, Succession};

pub(crate) use engines::{IMAGE_OPTIONS, takes_only_devices};
pub(crate) use options::{CellScope, FIXED};
use options::{canonical, is_neutral};
pub(crate) use read::{JobFile, read_limited};
pub use retarget::Consent;
pub(crate) use retarget::{check_override, retarget, split_names};

/// In order of precedence.
pub(crate) const BLOCK_SIZE_OPTIONS: [&str; 3] = ["bssplit", "bsrange", "bs"];

/// fio reads a line of 8 KiB as two, and the second could name a target.
const MAX_LINE: usize = 4096;

/// One `name=value` line, which fio cannot read as anything else.
#[derive(Clone, Debug, PartialEq)]
pub struct JobOption {
    pub name: String,
    pub value: Option<String>,
}

impl JobOption {
    pub fn new(name: &str, value: Option<&str>) -> Result<Self> {
        let in_name = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        ensure!(
            !name.is_empty() && name.chars().all(in_name),
            "{name:?} is not an option's name. Write name=value"
        );
        if let Some(value) = value {
            ensure!(!value.is_empty(), "{name}= has no value. Give it one, or remove it");
            ensure!(value.len() < MAX_LINE, "{name} is longer than the limit of {MAX_LINE} bytes");
            ensure!(
                !value.contains([';', '#']) && !value.contains("${") && !has_control(value),
                "{name}={value:?}: fio cannot take ';', '#', '${{' or a line break in a value"
            );
        }
        Ok(Self { name: canonical(name).to_owned(), value: value.map(str::to_owned) })
    }
}

fn has_control(text: &str) -> bool {
    text.chars().any(|c| c.is_control() && c != '\t')
}

impl fmt::Display for JobOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}={value}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// A job section, with what it inherits from `[global]` written out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Section {
    pub name: String,
    settings: Vec<JobOption>,
    /// The engine of a section that does no I/O to storage, such as `cpuio`.
    pub load: Option<&'static str>,
    pub original: Original,
}

/// What the user's file says of a section, and fio is not told.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Original {
    pub header: String,
    /// What `filename` names, each with its `directory`.
    pub files: Vec<String>,
    replaced: BTreeMap<String, String>,
}

impl Original {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.replaced.get(name).map(String::as_str)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| !is_neutral(name, value))
    }
}

impl Section {
    pub fn named(name: &str) -> Self {
        let original = Original { header: name.to_owned(), ..Original::default() };
        Self { name: name.to_owned(), original, ..Self::default() }
    }

    /// Each name and value, in the order in which fio will read them.
    pub fn options(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.settings.iter().map(|option| (&*option.name, option.value.as_deref().unwrap_or("1")))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.options().rfind(|option| option.0 == name).map(|(_, value)| value)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| !is_neutral(name, value))
    }

    /// The size or count in `text`, which is the option `name` or a part of it.
    pub fn integer_in(&self, name: &str, text: &str) -> Result<u64> {
        let kilo = self.get("kb_base").and_then(|base| base.parse().ok());
        number::integer(text, kilo.unwrap_or(number::DEFAULT_KILO)).with_context(|| {
            format!("{name}={text}: a sweep needs a plain number here, such as 8 or 64k")
        })
    }

    /// The option's size or count, unless that is 0, which to fio means that it is not set.
    pub fn integer(&self, name: &str) -> Result<Option<u64>> {
        let number = self.get(name).map(|text| self.integer_in(name, text)).transpose()?;
        Ok(number.filter(|&number| number > 0))
    }

    /// The option's time, or the longest of a range; zero if it is not set.
    pub fn time(&self, name: &str) -> Result<Duration> {
        Ok(self.times(name)?.into_iter().max().unwrap_or_default())
    }

    /// The same with both ends of a range.
    pub fn times(&self, name: &str) -> Result<Vec<Duration>> {
        let text = self.get(name).unwrap_or("0");
        let times = text.split([':', '-']).map(number::time).collect::<Option<_>>();
        times
            .with_context(|| format!("{name}={text}: a sweep needs a plain time here, such as 30s"))
    }

    pub fn push(&mut self, setting: JobOption) {
        // `bs=,8k` changes the writes alone, so what came before it still counts.
        if !setting.value.as_ref().is_some_and(|value| value.contains(',')) {
            self.remove(&setting.name);
        }
        self.settings.push(setting);
    }

    /// Replaces an option with a value of our own making.
    pub fn set(&mut self, name: &str, value: impl fmt::Display) {
        self.remove(name);
        self.settings.push(JobOption { name: name.to_owned(), value: Some(value.to_string()) });
    }

    pub fn remove(&mut self, name: &str) {
        self.retain(|other| other != name);
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.settings.retain(|setting| keep(&setting.name));
    }

    /// `rw`, without what follows a colon.
    pub fn pattern(&self) -> &str {
        let rw = self.get("rw").unwrap_or("read");
        rw.split_once(':').map_or(rw, |(pattern, _modifier)| pattern)
    }

    pub fn uses_drive(&self) -> bool {
        self.load.is_none()
    }

    /// Whether fio takes the section under `--readonly`, and does all of its I/O.
    pub fn is_read_only(&self) -> bool {
        let by_option = ["read_iolog", "trim_percentage", "trim_backlog"];
        matches!(self.pattern(), "read" | "randread")
            && by_option.iter().all(|name| self.get(name).is_none())
            && !self.is_on("initial_zone_reset")
    }

    /// False only where the section is sure to leave the drive's data alone.
    pub fn may_write(&self) -> bool {
        self.uses_drive() && !self.is_read_only()
    }

    /// Whether the section reads blocks that it has not written itself.
    pub fn reads(&self) -> bool {
        self.uses_drive()
            && matches!(self.pattern(), "read" | "randread" | "rw" | "readwrite" | "randrw")
    }

    pub fn may_trim(&self) -> bool {
        self.uses_drive() && (self.pattern().contains("trim") || self.is_on("trim_percentage"))
    }

    /// Whether blocks that held data may hold none after it.
    pub fn may_empty(&self) -> bool {
        let writes_no_data = matches!(self.get("write_mode"), Some("zeroes" | "uncor"));
        let by_option = self.is_on("initial_zone_reset") || writes_no_data || self.has_zones();
        self.may_trim() || self.may_write() && by_option
    }

    /// The files that fio reads for it while it runs: logs, a placement scheme and patterns.
    pub fn files_read(&self) -> Vec<String> {
        let mut files = split_names(self.get("read_iolog").unwrap_or_default());
        files.extend(self.get("dp_scheme").map(String::from));
        for pattern in ["buffer_pattern", "verify_pattern"].map(|name| self.get(name)) {
            // Double quotes hold text, and single ones a file's name.
            let unquoted: String = pattern.unwrap_or_default().split('"').step_by(2).collect();
            files.extend(unquoted.split('\'').skip(1).step_by(2).map(String::from));
        }
        files
    }

    pub fn has_zones(&self) -> bool {
        self.get("zonemode") == Some("zbd")
    }

    pub fn only_trims(&self) -> bool {
        matches!(self.pattern(), "trim" | "randtrim")
    }

    pub fn verifies(&self) -> bool {
        self.uses_drive() && (self.is_on("verify") || self.get("verify_pattern").is_some())
    }

    /// Whether it may do I/O to a block again before it has been to all the others.
    pub fn revisits_blocks(&self) -> bool {
        self.pattern().starts_with("rand") && (self.is_on("norandommap") || self.skew().is_some())
    }

    /// Its `random_distribution`, unless that is even.
    pub fn skew(&self) -> Option<&str> {
        self.get("random_distribution").filter(|name| *name != "random")
    }

    /// Whether it checks data that another section, or an earlier run, has written.
    pub fn verifies_others(&self) -> bool {
        self.verifies() && (self.is_read_only() || self.is_on("verify_only"))
    }
}

/// The order in which fio runs these sections.
pub(crate) fn succession<'a>(sections: impl IntoIterator<Item = &'a Section>) -> Succession {
    let mut phase = 0;
    Succession::new(sections.into_iter().map(|section| {
        phase += u32::from(section.is_on("stonewall"));
        Start { name: &section.name, phase, waits_for: section.get("wait_for") }
    }))
}

/// A job file without `[global]`, `include` or variables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResolvedJob {
    pub sections: Vec<Section>,
}

impl ResolvedJob {
    /// One section with options of our own making, written as `rw=write bs=1m`.
    pub(crate) fn of_one(name: &str, options: &str) -> Self {
        let mut section = Section::named(name);
        let options = options.split(' ').filter_map(|option| option.split_once('='));
        options.for_each(|(name, value)| section.set(name, value));
        Self { sections: vec![section] }
    }

    pub fn any(&self, test: impl Fn(&Section) -> bool) -> bool {
        self.sections.iter().any(test)
    }
}

impl fmt::Display for ResolvedJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for section in &self.sections {
            // fio takes every header that begins with "global" for the global section.
            if section.name.starts_with("global") {
                writeln!(f, "[job]\nname={}", section.name)?;
            } else {
                writeln!(f, "[{}]", section.name)?;
            }
            section.settings.iter().try_for_each(|setting| writeln!(f, "{setting}"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
