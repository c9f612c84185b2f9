//! The stages of `--prepare`.

use std::path::Path;

use anyhow::{Context, Result};

use crate::job::{Consent, JobFile, ResolvedJob, retarget};

pub(super) const OWN_STAGES: [&str; 3] = ["purge", "fill", "steady"];

/// What brings the drives into a known state, once, before the grid.
pub enum PrepareStage {
    Purge,
    Fill,
    Steady,
    JobFile { name: String, job: ResolvedJob },
}

impl PrepareStage {
    /// Any other name than those of the stages is a job file's.
    pub(super) fn named(name: &str, consent: &Consent) -> Result<Self> {
        Ok(match name {
            "purge" => Self::Purge,
            "fill" => Self::Fill,
            "steady" => Self::Steady,
            _ => {
                let read = JobFile::read(Path::new(name)).and_then(|file| retarget(&file, consent));
                let (job, _) = read.with_context(|| {
                    format!("--prepare takes purge, fill, steady or a job file, and got {name:?}")
                })?;
                Self::JobFile { name: name.into(), job }
            }
        })
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Purge => "purge",
            Self::Fill => "fill",
            Self::Steady => "steady",
            Self::JobFile { name, .. } => name,
        }
    }

    pub(crate) fn job(&self) -> Option<&ResolvedJob> {
        if let Self::JobFile { job, .. } = self { Some(job) } else { None }
    }
}
