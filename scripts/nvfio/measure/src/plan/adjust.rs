//! What the command line changes in a job.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use nvfio_report::Settings;

use super::axes::{Axes, Override};
use super::grid::applies;
use crate::job::{BLOCK_SIZE_OPTIONS, CellScope, JobOption, ResolvedJob, Section};
use crate::workload::{Reliance, SectionIo};

/// Writes in each `--set` that has one value.
pub(super) fn set_everywhere<'a>(job: &mut ResolvedJob, axes: &'a Axes) {
    let single = |option: &'a Override| match &option.values[..] {
        [JobOption { value: Some(value), .. }] => Some((option.key(), value)),
        _ => None,
    };
    replace_all(job, axes.set.iter().filter_map(single).collect());
}

/// The job with the cell's place on the axes written in.
pub(super) fn at_place_of(cell: &Settings, job: &ResolvedJob) -> ResolvedJob {
    let numbers = [
        ("iodepth", cell.iodepth.map(u64::from)),
        ("numjobs", cell.numjobs.map(u64::from)),
        ("bs", cell.bs),
        ("dma_span", cell.span),
    ];
    let mut job = job.clone();
    let numbers = numbers.iter().filter_map(|(name, value)| Some((*name, (*value)?)));
    numbers.for_each(|(name, value)| replace(&mut job, name, &value.to_string()));
    replace_all(&mut job, cell.options.iter().map(|(key, value)| (key.clone(), value)).collect());
    job
}

/// Gives the sections whose data others verify the runtime that they have in the `original`.
pub(super) fn keep_verified_writes_whole(
    job: &mut ResolvedJob,
    original: &ResolvedJob,
    reliances: &[Reliance],
) {
    let sections = job.sections.iter_mut().zip(&original.sections).zip(reliances);
    for ((section, original), _) in sections.filter(|it| *it.1 == Reliance::IsVerified) {
        section.remove("runtime");
        original.get("runtime").into_iter().for_each(|runtime| section.set("runtime", runtime));
    }
}

/// Two writes to one block may end in either order, and the wrong one would then be verified.
pub(super) fn keep_overlapping_writes_apart(job: &mut ResolvedJob) {
    for section in job.sections.iter_mut().filter(|it| it.verifies() && it.may_write()) {
        let is_deep = section.get("iodepth").is_some_and(|depth| depth != "1");
        if is_deep && section.revisits_blocks() && section.get("serialize_overlap").is_none() {
            section.set("serialize_overlap", 1);
        }
    }
}

/// By section, the most that later ones rely on it in any of the cells.
pub(super) fn reliances(job: &ResolvedJob, cells: &[Settings]) -> Result<Vec<Reliance>> {
    let distinct: BTreeMap<_, _> =
        cells.iter().map(|cell| ((cell.numjobs, &cell.options), cell)).collect();
    let mut most = vec![Reliance::None; job.sections.len()];
    for job in distinct.into_values().map(|cell| at_place_of(cell, job)) {
        let workloads = job.sections.iter().map(SectionIo::of).collect::<Result<Vec<_>>>()?;
        let here = Reliance::within(&job, &workloads)?;
        most.iter_mut().zip(here).for_each(|(most, here)| *most = here.max(*most));
    }
    Ok(most)
}

/// Makes the section run for a set number of instructions.
pub(super) fn count(section: &mut Section, reliance: Reliance) -> Result<()> {
    ensure!(section.get("wait_for").is_none(), "--count cannot follow wait_for. Use stonewall");
    ensure!(
        section.uses_drive() && reliance < Reliance::IsVerified,
        "--count runs every section for a set time and counts all that the CPU does, which does \
         not suit [{}]. Choose others with --section",
        section.name
    );
    run_for_a_time(section);
    // Timing each I/O would only dilute the count.
    section.set("gtod_reduce", 1);
    Ok(())
}

/// Makes the section fit for a study, which repeats it in short runs.
pub(super) fn study(section: &mut Section, reliance: Reliance) -> Result<()> {
    ensure!(
        reliance == Reliance::None,
        "a study runs every section for a short time, and later ones rely on all of [{}]. Choose \
         the others with --section, and write the data first with --prepare",
        section.name
    );
    run_for_a_time(section);
    section.retain(|name| !name.starts_with("latency_"));
    Ok(())
}

fn run_for_a_time(section: &mut Section) {
    section.retain(|name| !matches!(name, "number_ios" | "io_size" | "loops" | "steadystate"));
    section.set("time_based", 1);
}

/// Leaves the job only the options that the cell's mode has.
pub(crate) fn keep_options_of(cell: &Settings, job: &mut ResolvedJob) {
    for section in &mut job.sections {
        let asked = section.clone();
        section.retain(|name| match CellScope::of(name) {
            CellScope::Every => true,
            scope if scope.changes_io() && !asked.is_on(name) => false,
            scope => asked.uses_drive() && applies(scope, cell),
        });
        if asked.uses_drive() && asked.is_on("writefua") && applies(CellScope::BlockLayer, cell) {
            section.set("sync", 1);
        }
    }
}

/// Those for one section win over those for all.
fn replace_all(job: &mut ResolvedJob, mut options: Vec<(String, &String)>) {
    options.sort_by_key(|(key, _)| key.contains(':'));
    options.iter().for_each(|(key, value)| replace(job, key, value));
}

/// In every section that uses the drive, or in the one that the `key` starts with. Also removes the
/// options that would win over the new one.
fn replace(job: &mut ResolvedJob, key: &str, value: &str) {
    let (only, name) = key.rsplit_once(':').map_or((None, key), |(only, name)| (Some(only), name));
    let is_meant =
        |section: &&mut Section| section.uses_drive() && only.is_none_or(|it| it == section.name);
    for section in job.sections.iter_mut().filter(is_meant) {
        if BLOCK_SIZE_OPTIONS.contains(&name) {
            section.retain(|other| !BLOCK_SIZE_OPTIONS.contains(&other));
        }
        section.set(name, value);
    }
}
