//! fio job files: reading them, aiming them away from their own targets, and writing them again.
//!
//! fio never sees the user's file, only what [`Job`] prints. So an option reaches fio only if
//! [`options`] knows it to be harmless or the user has allowed it by name.

mod options;
mod read;
mod retarget;
mod values;

use std::fmt;

use anyhow::{Result, ensure};

use options::canonical;
pub(crate) use options::{FIXED, Scope};
pub(crate) use read::{JobFile, read_limited};
pub(crate) use retarget::{check_override, retarget};
pub(crate) use values::BLOCK_SIZE_OPTIONS;

/// fio reads a line of 8 KiB as two, and the second could name a target.
const MAX_LINE: usize = 4096;

/// One `name=value` line, which fio cannot read as anything else.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub name: String,
    pub value: Option<String>,
}

impl Setting {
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

impl fmt::Display for Setting {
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
    settings: Vec<Setting>,
}

impl Section {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), settings: Vec::new() }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let setting = self.settings.iter().rfind(|setting| setting.name == name)?;
        Some(setting.value.as_deref().unwrap_or("1"))
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| value != "0")
    }

    pub fn push(&mut self, setting: Setting) {
        // `bs=,8k` changes the writes alone, so what came before it still counts.
        if !setting.value.as_ref().is_some_and(|value| value.contains(',')) {
            self.remove(&setting.name);
        }
        self.settings.push(setting);
    }

    /// Replaces an option with a value of our own making.
    pub fn set(&mut self, name: &str, value: impl fmt::Display) {
        self.remove(name);
        self.settings.push(Setting { name: name.to_owned(), value: Some(value.to_string()) });
    }

    pub fn remove(&mut self, name: &str) {
        self.retain(|other| other != name);
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.settings.retain(|setting| keep(&setting.name));
    }

    fn pattern(&self) -> &str {
        let rw = self.get("rw").unwrap_or("read");
        rw.split_once(':').map_or(rw, |(pattern, _modifier)| pattern)
    }

    /// False only where the section is sure to leave the drive's data alone.
    pub fn may_write(&self) -> bool {
        let by_option = ["read_iolog", "trim_percentage", "trim_backlog"];
        !matches!(self.pattern(), "read" | "randread")
            || by_option.iter().any(|name| self.get(name).is_some())
    }

    /// Whether the section reads blocks that it has not written itself.
    pub fn reads(&self) -> bool {
        matches!(self.pattern(), "read" | "randread" | "rw" | "readwrite" | "randrw")
    }

    pub fn may_trim(&self) -> bool {
        self.pattern().contains("trim") || self.is_on("trim_percentage")
    }

    pub fn only_trims(&self) -> bool {
        matches!(self.pattern(), "trim" | "randtrim")
    }

    pub fn flushes(&self) -> bool {
        let options = ["fsync", "fdatasync", "end_fsync", "fsync_on_close"];
        self.may_write() && options.iter().any(|name| self.is_on(name))
    }

    pub fn verifies(&self) -> bool {
        self.is_on("verify") || self.get("verify_pattern").is_some()
    }
}

/// A job file without `[global]`, `include` or variables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub sections: Vec<Section>,
}

impl Job {
    pub fn any(&self, test: impl Fn(&Section) -> bool) -> bool {
        self.sections.iter().any(test)
    }
}

impl fmt::Display for Job {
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
