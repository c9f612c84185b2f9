//! What a study's runs show.

use std::collections::BTreeMap;

use super::witness::JobRun;
use crate::format::fio::Direction;
use crate::format::folder::{Folder, Results};
use crate::format::question::Question;
use crate::format::run::{Run, Settings};
use crate::format::study::{CellPair, Study};
use crate::paired::{Criteria, Effect, Outcome, Rates};

impl Folder {
    /// By cell, the IOPS of all its jobs together.
    pub fn rates(&self) -> Vec<Rates> {
        self.results.rates()
    }

    /// The most bytes that the runs so far have written to one drive.
    pub fn written_bytes(&self) -> f64 {
        let mut by_drive = BTreeMap::<_, f64>::new();
        for (cell, repeats) in self.run().cells.iter().zip(&self.results.repeats) {
            for (index, job) in cell.jobs.iter().enumerate() {
                let runs = repeats.iter().map(|repeat| JobRun { job, index, repeat });
                let share = runs.map(JobRun::written_bytes).sum::<f64>() / job.devices.len() as f64;
                job.devices.iter().for_each(|drive| *by_drive.entry(drive).or_default() += share);
            }
        }
        by_drive.into_values().fold(0.0, f64::max)
    }
}

impl Results {
    /// A run whose rate has no second witness is left out.
    fn rates(&self) -> Vec<Rates> {
        let mut all = Vec::new();
        for (cell, repeats) in self.run.cells.iter().zip(&self.repeats) {
            let mut rates = Rates::default();
            for (place, repeat) in repeats.iter().enumerate() {
                let jobs = cell.jobs.iter().enumerate().filter(|(_, job)| job.load.is_none());
                let runs = jobs.map(|(index, job)| JobRun { job, index, repeat });
                let parts = runs.flat_map(|run| Direction::ALL.map(|way| run.rate(way)));
                let Ok(parts) = parts.collect::<Result<Vec<_>, _>>() else { continue };
                let iops = parts.iter().map(|rate| rate.iops).sum();
                rates.by_round.insert(repeat.round.unwrap_or(place), iops);
                let resolutions = parts.iter().map(|rate| rate.resolution);
                rates.resolution = resolutions.fold(rates.resolution, f64::max);
            }
            all.push(rates);
        }
        all
    }
}

impl Study {
    /// The same for all of its contrasts.
    pub fn criteria(&self, precision: Option<f64>) -> Criteria {
        Criteria::new(self.contrasts.len(), precision, true)
    }
}

/// A contrast, as far as it was measured.
pub(crate) struct Finding<'a> {
    pub(crate) question: Question,
    pub(crate) pair: CellPair,
    pub(crate) subject: &'a Settings,
    pub(crate) base: &'a Settings,
    pub(crate) effect: Option<Effect>,
}

impl Finding<'_> {
    pub(crate) fn outcome(&self) -> Outcome {
        self.effect.map_or(Outcome::Unknown, |effect| effect.outcome())
    }
}

pub(crate) struct Findings<'a> {
    pub(crate) run: &'a Run,
    pub(crate) study: &'a Study,
    pub(crate) criteria: Criteria,
    /// By cell.
    pub(crate) rates: Vec<Rates>,
    /// By question.
    pub(crate) all: Vec<Finding<'a>>,
}

impl<'a> Findings<'a> {
    /// `None` unless the results are a study's.
    pub(crate) fn of(results: &'a Results) -> Option<Self> {
        let (run, study) = (&results.run, results.run.study.as_ref()?);
        let criteria = study.criteria(run.stopping.and_then(|stopping| stopping.precision));
        let (rates, mut all) = (results.rates(), Vec::new());
        for contrast in &study.contrasts {
            let pair @ CellPair { cell, base } = contrast.pair;
            let effect = rates[cell].over(&rates[base]).map(|ratios| ratios.effect(criteria));
            // What turned out not to run here is no open question.
            if effect.is_some() || [cell, base].iter().all(|&it| run.cells[it].problem.is_none()) {
                let [subject, base] = [cell, base].map(|cell| &run.cells[cell].settings);
                all.push(Finding { question: contrast.question, pair, subject, base, effect });
            }
        }
        all.sort_by_key(|finding| finding.question);
        Some(Self { run, study, criteria, rates, all })
    }

    pub(crate) fn on(&self, question: Question) -> impl Iterator<Item = &Finding<'a>> {
        self.all.iter().filter(move |finding| finding.question == question)
    }

    pub(crate) fn at(&self, pair: Option<CellPair>) -> Option<&Finding<'a>> {
        self.on(Question::Reach).find(|finding| Some(finding.pair) == pair)
    }

    pub(crate) fn page_size(&self) -> Option<PageSizeAnswer> {
        let step = |finding: &Finding| {
            let (smaller, larger) = finding.subject.page_size.zip(finding.base.page_size)?;
            Some(PageSizeStep { smaller, larger, effect: finding.effect })
        };
        PageSizeAnswer::of(self.on(Question::PageSize).filter_map(step).collect())
    }
}

/// One page size against the next larger, at one depth.
pub struct PageSizeStep {
    pub smaller: u64,
    pub larger: u64,
    pub effect: Option<Effect>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PageSizeAnswer {
    Any,
    /// The smallest that loses nothing measurable.
    Size(u64),
}

impl PageSizeAnswer {
    /// Goes down from the largest size, until the next one loses. `None` where it cannot tell.
    pub fn of(mut steps: Vec<PageSizeStep>) -> Option<Self> {
        steps.sort_by_key(|step| std::cmp::Reverse(step.larger));
        let mut are_alike = true;
        for depths in steps.chunk_by(|a, b| a.larger == b.larger) {
            if depths.iter().filter_map(|step| step.effect).any(|effect| effect.is_loss()) {
                return Some(Self::Size(depths[0].larger));
            }
            for step in depths {
                match step.effect?.outcome() {
                    Outcome::Unknown => return None,
                    outcome => are_alike &= outcome == Outcome::Alike,
                }
            }
        }
        let smallest = steps.last()?.smaller;
        Some(if are_alike { Self::Any } else { Self::Size(smallest) })
    }
}
