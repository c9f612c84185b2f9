//! The order of the runs in a round.

use std::collections::BTreeMap;
use std::ops::Range;

use nvfio_driver::PageSize;
use nvfio_report::{Assign, Mode, Settings};

/// Cells that agree in this run without a rebind or a boot between them.
pub(crate) fn binding(cell: &Settings) -> ((Assign, Option<u64>), Option<&str>, bool) {
    // A guest lies on the host's hugepages of the cell's size, or else on ordinary pages.
    let is_of_host = |&size: &u64| cell.assign.is_guest() && size > PageSize::base().bytes() as u64;
    (
        (cell.assign, cell.page_size.filter(is_of_host)),
        cell.domain.as_deref(),
        cell.mode != Mode::Phys,
    )
}

/// Each of `cells` once in each round, as its index and the round.
///
/// A round takes each binding once, and starts with the one that the last round ended with. Those
/// of one guest follow one another. Cells that do the same work are neighbours there. All else is left to chance, so that neither drift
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
    let mut bindings: Vec<(_, Vec<_>)> =
        bindings.into_iter().map(|(key, works)| (key.0, works.into_values().collect())).collect();
    let mut runs = Vec::new();
    for round in rounds {
        for (_, works) in &mut bindings {
            fastrand::shuffle(works);
            works.iter_mut().for_each(|cells| fastrand::shuffle(cells));
            runs.extend(works.iter().flatten().map(|&cell| (cell, round)));
        }
        bindings.reverse();
        fastrand::shuffle(bindings.get_mut(1..).unwrap_or_default());
        let guests: Vec<_> = bindings.iter().map(|(guest, _)| *guest).collect();
        bindings.sort_by_key(|(guest, _)| guests.iter().position(|first| first == guest));
    }
    runs
}
