//! What a study's runs show.

use std::collections::BTreeMap;

use super::finding::{Coverage, Finding};
use super::labels::Variant;
use super::measurements::CellJobs;
use super::witness::JobRun;
use crate::format::cell::{Cell, Settings};
use crate::format::fio::Direction;
use crate::format::folder::{Folder, Results};
use crate::format::metric::Metric;
use crate::format::question::Question;
use crate::format::study::{CellPair, StudyRecord};
use crate::paired::{Criteria, Measurements};
use crate::text;

/// For the user's own job, any page size will do only if the loss is shown to be under this.
pub(crate) const HARMLESS_LOSS: f64 = 0.01;

impl Folder {
    /// By cell, of all its jobs together.
    pub fn measurements(&self, metric: Metric) -> Vec<Measurements> {
        self.results.measurements(metric)
    }

    /// What a study's work is judged by first.
    pub fn main_metric(&self) -> Metric {
        self.results.judged()[0]
    }

    /// The most bytes that the runs and probes so far have written to one drive.
    pub fn written_bytes(&self) -> f64 {
        let mut by_drive = BTreeMap::<_, f64>::new();
        for (cell, repeats) in self.run().cells.iter().zip(&self.results.repeats) {
            for (index, job) in cell.jobs.iter().enumerate() {
                let runs = repeats.iter().map(|repeat| JobRun { job, index, repeat });
                let share = runs.map(JobRun::written_bytes).sum::<f64>() / job.devices.len() as f64;
                job.devices.iter().for_each(|drive| *by_drive.entry(drive).or_default() += share);
            }
        }
        let probes = self.run().probes.iter().map(|probe| probe.written_bytes as f64);
        by_drive.into_values().fold(0.0, f64::max) + probes.sum::<f64>()
    }
}

impl Results {
    /// By cell, all of its jobs that do I/O.
    fn whole_cells(&self) -> impl Iterator<Item = CellJobs<'_>> {
        self.run.cells.iter().zip(&self.repeats).map(|(cell, repeats): (&Cell, _)| {
            let jobs = || cell.jobs.iter().enumerate().filter(|(_, job)| job.load.is_none());
            let runs = |repeat| jobs().map(|(index, job)| JobRun { job, index, repeat }).collect();
            CellJobs { run: &self.run, cell, repeats: repeats.iter().map(runs).collect() }
        })
    }

    pub(crate) fn measurements(&self, metric: Metric) -> Vec<Measurements> {
        self.whole_cells().map(|jobs| jobs.measure(metric, &Direction::ALL)).collect()
    }

    /// A study's cells all do the same work.
    fn judged(&self) -> Vec<Metric> {
        let first = self.whole_cells().find(|jobs| !jobs.repeats.is_empty());
        first.map_or(vec![Metric::Iops], |jobs| jobs.judged())
    }

    /// By question, and the main metric first.
    pub(crate) fn study_findings(&self, study: &StudyRecord) -> Vec<Finding<'_>> {
        let (run, mut all) = (&self.run, Vec::new());
        let precision = run.stopping.and_then(|stopping| stopping.precision);
        for (rank, metric) in self.judged().into_iter().enumerate() {
            let measured = self.measurements(metric);
            for contrast in &study.contrasts {
                let (question, CellPair { cell, base }) = (contrast.question, contrast.pair);
                let criteria = study.criteria(question, metric, precision);
                let effect = measured[cell].over(&measured[base]).map(|it| it.effect(criteria));
                // What turned out not to run here is no open question.
                let can_run = [cell, base].iter().all(|&it| run.cells[it].problem.is_none());
                if effect.is_none() && !(rank == 0 && can_run) {
                    continue;
                }
                let [subject, base] = [cell, base]
                    .map(|it| (&run.cells[it].settings, Variant::of(&run.cells[it].settings)));
                let (case, coverage) = (case_of(question, subject.0), Coverage::Cell);
                let is_main = rank == 0;
                all.push(Finding {
                    question,
                    metric,
                    is_main,
                    subject,
                    base,
                    coverage,
                    case,
                    effect,
                });
            }
        }
        all.sort_by_key(|it| {
            (it.question, !it.is_main, it.subject.1.clone(), it.subject.0.bs, it.subject.0.iodepth)
        });
        all
    }
}

fn case_of(question: Question, cell: &Settings) -> String {
    let span = cell.span.filter(|_| question == Question::Reach);
    cell.load_in_words()
        + &cell.bs.map_or(String::new(), |size| format!(", bs {}", text::size(size)))
        + &span.map_or(String::new(), |span| format!(", span {}", text::size(span)))
}

impl StudyRecord {
    /// Its contrasts share one risk in each metric.
    pub fn criteria(&self, question: Question, metric: Metric, precision: Option<f64>) -> Criteria {
        let criteria = Criteria::new(self.contrasts.len(), precision, true).for_metric(metric);
        match question {
            Question::PageSize if self.has_own_job => {
                Criteria { margin: criteria.margin.min(HARMLESS_LOSS), ..criteria }
            }
            _ => criteria,
        }
    }
}
