//! What the self-test found, and its wording.

use std::fmt;

use anyhow::Result;
use nvfio_driver::units::Size;
use nvfio_host::iommu::DriveIommu;
use nvfio_report::{Mode, Platform, Problem, printable};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CheckName {
    Setup,
    Figures,
    Reset,
    Identify,
    Queue,
    Reads,
    Writes,
    Flush,
    Abort,
    ErrorLog,
    KernelLog,
    Window,
    Protection,
    Restored,
}

impl CheckName {
    fn remedy(self) -> &'static str {
        match self {
            Self::Setup => "run nvfio doctor, which says what the machine lacks",
            Self::Figures => {
                "stop other work and run this again. If it stays so, send us the folder"
            }
            Self::Reset | Self::Queue | Self::Flush | Self::Abort | Self::ErrorLog => {
                "the drive may need a workaround that nvfio lacks. Send us the folder"
            }
            Self::Identify | Self::Reads | Self::Writes => {
                "do not use this mode on this machine, and send us the folder"
            }
            Self::KernelLog => {
                "read kernel.log in the folder, and send it to us if it names no cause"
            }
            Self::Window | Self::Protection => {
                "do not rely on this IOMMU to protect memory. Update the firmware, turn ATS off \
                 with pci=noats, and send us the folder"
            }
            Self::Restored => {
                "run sudo nvfio release, check the drive's data, and send us the folder"
            }
        }
    }

    /// `outcome` is what was found, for better or worse.
    pub(super) fn judged(self, outcome: Result<String>) -> SelfCheck {
        let (status, found, remedy) = match outcome {
            Ok(found) => (CheckStatus::Pass, found, None),
            Err(error) => (CheckStatus::Fail, format!("{error:#}"), Some(self.remedy().to_owned())),
        };
        SelfCheck { name: self, status, found, remedy }
    }

    pub(super) fn skipped(self, reason: &str, remedy: &str) -> SelfCheck {
        let (found, remedy) = (reason.to_owned(), Some(remedy.to_owned()));
        SelfCheck { name: self, status: CheckStatus::Skipped, found, remedy }
    }

    pub(super) fn given_up(self, problem: Problem) -> SelfCheck {
        match problem {
            Problem::Skipped { reason, remedy } => self.skipped(&reason, &remedy),
            Problem::Failed { reason } => self.judged(Err(anyhow::Error::msg(reason))),
        }
    }
}

/// A set-up has the last of these that any of its checks has.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CheckStatus {
    Skipped,
    Pass,
    Fail,
}

#[derive(Debug, Serialize)]
pub(super) struct SelfCheck {
    pub(super) name: CheckName,
    pub(super) status: CheckStatus,
    pub(super) found: String,
    pub(super) remedy: Option<String>,
}

/// One mode and page size.
#[derive(Serialize)]
pub(super) struct TestedSetup {
    pub(super) mode: Mode,
    /// In bytes.
    pub(super) page_size: u64,
    pub(super) status: CheckStatus,
    pub(super) checks: Vec<SelfCheck>,
}

impl TestedSetup {
    pub(super) fn new(mode: Mode, page_size: u64) -> Self {
        Self { mode, page_size, status: CheckStatus::Skipped, checks: Vec::new() }
    }

    pub(super) fn add(&mut self, checks: impl IntoIterator<Item = SelfCheck>) {
        self.checks.extend(checks);
        self.status = self.checks.iter().map(|check| check.status).fold(self.status, Ord::max);
    }
}

/// `selftest.json`.
#[derive(Serialize)]
pub struct SelfTestResults {
    pub(super) passed: bool,
    pub(super) setups: Vec<TestedSetup>,
    /// Whether the drives went back as they were.
    pub(super) afterwards: SelfCheck,
    pub(super) notes: Vec<String>,
    pub(super) platform: Platform,
    /// One for each of the platform's drives.
    pub(super) iommus: Vec<Option<DriveIommu>>,
}

impl SelfTestResults {
    pub fn has_passed(&self) -> bool {
        self.passed
    }

    pub fn has_tested_any(&self) -> bool {
        self.setups.iter().any(|setup| setup.status != CheckStatus::Skipped)
    }
}

impl fmt::Display for CheckName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for CheckStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

fn write_row(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    status: CheckStatus,
    checks: &[SelfCheck],
) -> fmt::Result {
    let passed = checks.iter().filter(|check| check.status == CheckStatus::Pass);
    let mut names: Vec<_> = Vec::new();
    for check in passed {
        let name = check.name.to_string();
        names.extend((!names.contains(&name) && status == CheckStatus::Pass).then_some(name));
    }
    writeln!(f, "{}", format!("{name:13}{:9}{}", status.to_string(), names.join(", ")).trim_end())?;
    for SelfCheck { name, status, found, remedy } in checks {
        let Some(remedy) = remedy else { continue };
        writeln!(
            f,
            "  {name}, {status}: {}\n  Remedy: {remedy}",
            printable(&found.replace('\n', " "))
        )?;
    }
    Ok(())
}

impl fmt::Display for SelfTestResults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for TestedSetup { mode, page_size, status, checks } in &self.setups {
            write_row(f, &format!("{mode} {}", Size(*page_size)), *status, checks)?;
        }
        write_row(f, "afterwards", self.afterwards.status, std::slice::from_ref(&self.afterwards))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        match (self.passed, self.has_tested_any()) {
            (false, _) => write!(f, "The self-test failed."),
            (true, true) => write!(f, "The self-test passed."),
            (true, false) => write!(f, "No mode could be tested."),
        }
    }
}
