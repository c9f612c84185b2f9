//! The set-ups that the self-test goes through, and attaching the drives in each.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nvfio_driver::pci::Claim;
use nvfio_driver::{Controller, ControllerOptions, Namespace, PageSize};
use nvfio_host::doctor;
use nvfio_host::setup::Domain;
use nvfio_report::{Mode, Problem, Settings};

use super::reference::Reference;
use crate::executor::drives::LocalDrives;
use crate::executor::launcher::{Launcher, RunEnding};
use crate::fio::invocation::Invocation;
use crate::job::Consent;
use crate::plan::axes::{Axes, page_size};
use crate::plan::suite::Suite;
use crate::plan::{Plan, RunLength};

/// A short run of random reads: first under the kernel's driver, then in each mode and page size.
/// Their hugepages are enough for the checks too.
pub(super) fn runs(drives: &LocalDrives) -> Result<Vec<Invocation>> {
    let kernel = if doctor::io_uring_obstacle().is_none() { Mode::IoUring } else { Mode::Libaio };
    let domain = drives.controllers().first().and_then(Domain::of).unwrap_or(Domain::Identity);
    let axes = Axes {
        modes: vec![kernel, Mode::Phys, Mode::Vfio, Mode::Iommufd],
        domains: vec![domain.to_string()],
        iodepths: vec![32],
        spans: vec![4 << 20],
        set: vec!["ramp_time=100ms".parse()?],
        runtime: Some(Duration::from_millis(380)),
        ..Axes::default()
    };
    let job =
        Suite::of_random_reads("selftest", drives.drives().iter().map(|drive| drive.block_size))?;
    let length = RunLength { studied: true, ..RunLength::default() };
    let mut runs =
        Invocation::all(&Plan::new(job, axes, length, &Consent::default())?, drives.targets())?;
    runs.sort_by_key(|run| !run.cell.mode.is_kernel());
    Ok(runs)
}

/// Gives the drives to the kernel, and takes a reference of each target. See [`Reference::take`].
pub(super) fn references(
    drives: &mut LocalDrives,
    writers: Option<usize>,
) -> Result<Vec<Reference>> {
    let namespaces = drives.give_to_kernel()?;
    namespaces
        .iter()
        .map(|(device, namespace)| Reference::take(device, namespace, writers))
        .collect()
}

/// Sets the machine up for `run`, or says why it cannot be.
pub(super) fn set_up(launcher: &mut Launcher, run: &Invocation) -> Result<Option<Problem>> {
    match launcher.obstacle(run)? {
        None => {
            launcher.set_up(run).map(Result::err).or_else(|it| RunEnding::problem_of(it).map(Some))
        }
        problem => Ok(problem),
    }
}

pub(super) fn pages_of(cell: &Settings) -> PageSize {
    cell.page_size.and_then(page_size).unwrap_or_else(PageSize::base)
}

/// Resets the drives, which are set up for `cell`, and gives each target's namespace.
pub(super) fn attach(
    drives: &LocalDrives,
    cell: &Settings,
    references: &[Reference],
) -> Result<Vec<Namespace>> {
    let claims =
        drives.controllers().iter().map(|device| Claim::take(device.clone()).map(Arc::new));
    let mut options = ControllerOptions::default();
    options.host_memory_page_size = pages_of(cell);
    let mode = cell.mode.to_string().parse()?;
    let controllers = Controller::attach(&claims.collect::<Result<Vec<_>, _>>()?, mode, &options)?;
    let namespace = |(&(index, _), reference): (&(usize, _), &Reference)| {
        Ok(controllers.get(index).context("a drive is missing")?.namespace(Some(reference.nsid))?)
    };
    drives.namespaces().iter().zip(references).map(namespace).collect()
}
