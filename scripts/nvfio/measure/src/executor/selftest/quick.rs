//! The part of the self-test that a study starts with.

use std::collections::BTreeMap;

use anyhow::Result;
use nvfio_report::{Mode, Problem, Settings};

use super::checks;
use super::results::{CheckName, CheckStatus};
use super::setups::{attach, pages_of, references, runs, set_up};
use crate::executor::launcher::Launcher;
use crate::fio::invocation::Invocation;

/// The modes of `cells` in which a reset, Identify, a queue or a read goes wrong. It only reads.
pub(in crate::executor) fn failing_modes(
    launcher: &mut Launcher,
    cells: &[Settings],
) -> Result<BTreeMap<Mode, Problem>> {
    let is_asked = |run: &&Invocation| {
        cells.iter().any(|cell| (cell.mode, cell.page_size) == (run.cell.mode, run.cell.page_size))
    };
    let runs = runs(&launcher.drives)?;
    let references = references(&mut launcher.drives, None)?;
    let mut failing = BTreeMap::new();
    for run in runs.iter().filter(is_asked) {
        let (cell, is_over) = (&run.cell, launcher.interrupt.happened());
        if is_over || failing.contains_key(&cell.mode) || set_up(launcher, run)?.is_some() {
            continue;
        }
        let mut found = Vec::new();
        match attach(&launcher.drives, cell, &references) {
            Ok(namespaces) => {
                for (namespace, reference) in namespaces.iter().zip(&references) {
                    checks::quick(namespace, pages_of(cell), reference, &mut found);
                }
            }
            Err(error) => found.push(CheckName::Reset.judged(Err(error))),
        }
        if let Some(check) = found.iter().find(|check| check.status == CheckStatus::Fail) {
            let reason = format!(
                "{} {} failed the self-test: {}. Run nvfio selftest",
                cell.mode,
                pages_of(cell),
                check.found
            );
            failing.insert(cell.mode, Problem::Failed { reason });
        }
    }
    Ok(failing)
}
