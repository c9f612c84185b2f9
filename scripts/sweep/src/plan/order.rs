//! The order of the runs in a round.

use std::collections::BTreeMap;
use std::ops::Range;

use nvfio_report::{Mode, Settings};

/// Cells that agree in this run without a rebind between them.
pub(crate) fn binding(cell: &Settings) -> (Option<&str>, bool) {
    (cell.domain.as_deref(), cell.mode != Mode::Phys)
}

/// Each of `cells` once in each round, as its index and the round.
///
/// A round takes each binding once, and starts with the one that the last round ended with. Cells
/// that do the same work are neighbours there. All else is left to chance, so that neither drift
/// nor a slow spell can favour a cell.
pub(crate) fn shuffled<'a>(
    cells: impl IntoIterator<Item = (usize, &'a Settings)>,
    rounds: Range<usize>,
) -> Vec<(usize, usize)> {
    let mut bindings = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (index, cell) in cells {
        let work = (cell.iodepth, cell.numjobs, cell.bs, cell.span, &cell.options);
        bindings.entry(binding(cell)).or_default().entry(work).or_default().push(index);
    }
    let mut bindings: Vec<Vec<_>> =
        bindings.into_values().map(|works| works.into_values().collect()).collect();
    let mut runs = Vec::new();
    for round in rounds {
        for works in &mut bindings {
            fastrand::shuffle(works);
            works.iter_mut().for_each(|cells| fastrand::shuffle(cells));
            runs.extend(works.iter().flatten().map(|&cell| (cell, round)));
        }
        bindings.reverse();
        fastrand::shuffle(bindings.get_mut(1..).unwrap_or_default());
    }
    runs
}
