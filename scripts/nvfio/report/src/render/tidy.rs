//! The data behind a report's charts, as CSV with one observation in each row. Columns are only
//! ever added, at the end.

use anyhow::Result;
use serde::Serialize;

use super::summary::Summary;
use crate::analysis::labels::describe_cell;
use crate::analysis::witness::JobRun;
use crate::format::fio::Direction;
use crate::format::run::Origin;
use crate::text::spreadsheet;

/// `headings` has spaces between them.
pub(super) fn csv(
    headings: &str,
    rows: impl IntoIterator<Item = impl Serialize>,
) -> Result<String> {
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    csv.write_record(headings.split(' '))?;
    rows.into_iter().try_for_each(|row| csv.serialize(row))?;
    Ok(String::from_utf8(csv.into_inner()?)?)
}

impl Summary<'_> {
    fn is_emulated(&self) -> bool {
        self.run.platform.origin() != Origin::Hardware
    }

    /// Each metric that a job is judged by, in each round.
    pub(super) fn repeats_csv(&self) -> Result<String> {
        let mut rows = Vec::new();
        for row in self.rows {
            let [cell, job] =
                [&describe_cell(&row.settings, true), &row.condition.job].map(|it| spreadsheet(it));
            for (metric, measured) in &row.judged {
                rows.extend(measured.by_round.iter().map(|(round, value)| {
                    let what = (cell.clone(), job.clone(), row.condition.direction);
                    (self.is_emulated(), what, round.saturating_add(1), *metric, *value)
                }));
            }
        }
        csv("emulated cell job direction round metric value", rows)
    }

    /// The IOPS over time of each run in which they add up to its I/Os.
    pub(super) fn timelines_csv(&self) -> Result<String> {
        let mut rows = Vec::new();
        for (cell, repeats) in self.run.cells.iter().zip(&self.results.repeats) {
            let name = spreadsheet(&describe_cell(&cell.settings, true));
            for (place, repeat) in repeats.iter().enumerate() {
                for line in &repeat.timelines {
                    let Some(job) = cell.jobs.get(line.job) else { continue };
                    let (run, way): (_, Direction) =
                        (JobRun { job, index: line.job, repeat }, line.direction);
                    let is_sound = run.rate(way).is_ok() && run.has_sound_timeline(way);
                    let round = repeat.round.unwrap_or(place).saturating_add(1);
                    let [job, device] =
                        [&job.name, &job.devices.join(" ")].map(|it| spreadsheet(it));
                    rows.extend(line.points.iter().filter(|_| is_sound).map(|&point| {
                        (
                            self.is_emulated(),
                            name.clone(),
                            job.clone(),
                            way,
                            round,
                            point,
                            device.clone(),
                        )
                    }));
                }
            }
        }
        csv("emulated cell job direction round milliseconds iops device", rows)
    }

    pub(super) fn effects_csv(&self) -> Result<String> {
        let rows = self.findings.iter().filter_map(|it| {
            let effect = it.effect?;
            let names = [it.subject.1.to_string(), it.base.1.to_string(), it.case.clone()];
            let ratio = (effect.ratio.value, effect.ratio.interval.unzip());
            let figures = (it.metric, effect.values, ratio, effect.rounds, it.outcome());
            Some((self.is_emulated(), it.question, names.map(|it| spreadsheet(&it)), figures))
        });
        csv(
            "emulated question subject base case metric value base_value ratio low high rounds outcome",
            rows,
        )
    }
}
