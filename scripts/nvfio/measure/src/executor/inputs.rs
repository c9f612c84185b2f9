//! What a run's figures depend on beyond its job file, its grid and its platform.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use crc_fast::{CrcAlgorithm, Digest};

use super::assigned::AssignOptions;
use super::order::Execution;

/// Each input by the name that users know, with its value or the checksum of its contents.
pub(super) fn of(
    execution: &Execution,
    assigning: &AssignOptions,
    guest_drives: &[String],
) -> Result<BTreeMap<String, String>> {
    let plan = execution.experiment.plan();
    let stages: Vec<_> = plan.preparation.iter().map(|stage| stage.name()).collect();
    let engine = Some(&*execution.engine).filter(|path| !path.as_os_str().is_empty());
    let flags = [
        ("--prepare", stages.join(",")),
        ("--precondition", plan.preconditions.to_string()),
        ("--write-limit", plan.write_limit.unwrap_or(0).to_string()),
        ("--pages", plan.one_buffer_a_page.to_string()),
        ("--keep-logs", plan.keeps_logs.to_string()),
        ("--drive", guest_drives.join(" ")),
        ("--guest-memory", assigning.memory.unwrap_or(0).to_string()),
        ("--kernel", assigning.kernel.as_deref().map(of_file).transpose()?.unwrap_or_default()),
        ("--engine", engine.map(of_file).transpose()?.unwrap_or_default()),
    ];
    let mut inputs = BTreeMap::from(flags.map(|(name, value)| (name.to_owned(), value)));
    for stage in &plan.preparation {
        if let Some(job) = stage.job() {
            let sum = checksum(job.to_string().as_bytes())?;
            inputs.insert(format!("--prepare {}", stage.name()), sum);
        }
    }
    for path in plan.files_read() {
        inputs.insert(format!("the file {}", path.display()), of_file(&path)?);
    }
    Ok(inputs)
}

fn of_file(path: &Path) -> Result<String> {
    File::open(path).and_then(checksum).with_context(|| format!("cannot read {}", path.display()))
}

fn checksum(mut contents: impl io::Read) -> io::Result<String> {
    let mut digest = Digest::new(CrcAlgorithm::Crc64Nvme);
    io::copy(&mut contents, &mut digest)?;
    Ok(format!("{:016x}", digest.finalize()))
}
