//! What was done to the drives before the grid, in words.

use crate::analysis::steady::{SteadyWindow, WINDOW, is_steady};
use crate::format::run::{DriveRecord, RunRecord};
use crate::text;

/// A sentence for each stage, and one for each drive's steady state.
pub(super) fn in_words(run: &RunRecord) -> Vec<String> {
    let mut sentences = Vec::new();
    for stage in &run.prepared {
        sentences.push(format!("Prepared by {}: {}.", stage.stage, stage.method));
        let series = stage.rounds.iter().zip(&run.platform.drives);
        sentences.extend(series.filter_map(|(rounds, drive)| convergence(rounds, drive)));
    }
    sentences
}

fn convergence(rounds: &[f64], drive: &DriveRecord) -> Option<String> {
    let SteadyWindow { mean, range, slope } = SteadyWindow::of(rounds)?;
    let outcome = if is_steady(rounds) { "a steady state" } else { "no steady state" };
    Some(format!(
        "Drive {} reached {outcome} in {} rounds. The last {WINDOW} had {} IOPS, a range of {} and \
         a slope of {}.",
        drive.device,
        rounds.len(),
        text::count(mean),
        text::share(range),
        text::share(slope)
    ))
}
