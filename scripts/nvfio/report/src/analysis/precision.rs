//! Which cells need more repeats before every comparison is as tight as was asked.

use std::collections::BTreeSet;

use super::comparison::Comparison;
use super::rows::Row;
use crate::format::cell::Settings;
use crate::format::folder::Folder;
use crate::paired::FIRST_LOOK;

impl Folder {
    /// The cells that could still run, and are in a comparison that is wider than `precision`.
    pub fn imprecise_cells(&self, precision: f64) -> Vec<usize> {
        let (run, rows) = (self.run(), self.results.totals());
        let given_up = run.cells.iter().filter(|cell| cell.problem.is_some());
        let given_up: BTreeSet<_> = given_up.map(|cell| &cell.settings).collect();
        let comparisons = Comparison::all(&rows, run, true);
        let mut groups = imprecise(&rows, &comparisons, precision);
        groups.retain(|group| group.iter().all(|row| !given_up.contains(&row.settings)));
        let open: BTreeSet<&Settings> = groups.iter().flatten().map(|row| &row.settings).collect();
        let is_due = |&index: &usize| {
            let cell = &run.cells[index];
            cell.problem.is_none() && (cell.finished < FIRST_LOOK || open.contains(&cell.settings))
        };
        (0..run.cells.len()).filter(is_due).collect()
    }
}

/// The rows of each figure that is wider than `precision`. A row that is compared with none is
/// judged by its own rate.
pub(crate) fn imprecise<'a>(
    rows: &'a [Row],
    comparisons: &[Comparison<'a>],
    precision: f64,
) -> Vec<Vec<&'a Row>> {
    let (mut groups, mut compared) = (Vec::new(), BTreeSet::new());
    for ratios in comparisons.iter().flat_map(|comparison| &comparison.variants) {
        let sides = || ratios.pairs.iter().flat_map(|pair| [pair.row, pair.base]);
        compared.extend(sides().map(std::ptr::from_ref));
        let wide = ratios.pairs.iter().filter(|pair| !pair.effect.is_within(precision));
        groups.extend(wide.map(|pair| vec![pair.row, pair.base]));
        if ratios.pairs.len() > 1 && !ratios.overall.is_within(precision) {
            groups.push(sides().collect());
        }
    }
    let alone = rows.iter().filter(|row| !compared.contains(&std::ptr::from_ref(*row)));
    let is_wide = |row: &&Row| row.iops.is_some() && row.margin().is_none_or(|it| it > precision);
    groups.extend(alone.filter(is_wide).map(|row| vec![row]));
    groups
}
