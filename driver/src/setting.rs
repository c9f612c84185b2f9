//! The settings that error messages speak of, and what a program calls them.

#![allow(missing_docs, reason = "each stands for the option of its name")]

use std::fmt;
use std::sync::OnceLock;

/// A field of the options. It prints as the program's name for it, or else as its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Setting(&'static str);

pub const MODE: Setting = Setting("mode");
pub const PAGE_SIZE: Setting = Setting("page_size");
pub const POLICY: Setting = Setting("policy");
pub const COUNT: Setting = Setting("count");
pub const QUOTA: Setting = Setting("quota");
pub const SIDECORE: Setting = Setting("sidecore");
pub const TIMEOUT: Setting = Setting("timeout");
pub const QUEUE_SIZE: Setting = Setting("queue_size");
pub const DEPTH: Setting = Setting("depth");
pub const PI: Setting = Setting("pi");
pub const METADATA_SIZE: Setting = Setting("metadata_size");
pub const SGL: Setting = Setting("sgl");
pub const ELEMENT_SIZE: Setting = Setting("element_size");
pub const TRIM_RANGES: Setting = Setting("trim_ranges");
pub const INTERRUPTS: Setting = Setting("interrupts");

static NAMES: OnceLock<&[(Setting, &str)]> = OnceLock::new();

/// Has all messages use the names that the program's users know. Only the first call counts.
pub fn set_names(names: &'static [(Setting, &'static str)]) {
    NAMES.get_or_init(|| names);
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.get().and_then(|names| names.iter().find(|(setting, _)| setting == self)) {
            Some((_, name)) => f.write_str(name),
            None => write!(f, "`{}`", self.0),
        }
    }
}
