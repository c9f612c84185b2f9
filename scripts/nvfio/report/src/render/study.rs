//! What only a study has to say: what limits the rate, and why a question is still open.

use super::effect::Paragraph;
use super::iotlb::pages;
use super::summary::{Summary, is_near_ceiling};
use crate::analysis::finding::Finding;
use crate::analysis::labels::Variant;
use crate::analysis::rows::Row;
use crate::format::cell::{Cell, Problem};
use crate::format::metric::Metric;
use crate::format::question::Question;
use crate::format::run::Origin;
use crate::format::study::{CellPair, Reach, StudyRecord};
use crate::paired::{FIRST_LOOK, Outcome};
use crate::text;

/// A thread that polls for less than the rest of its time hardly waits for the drive.
const BUSY: f64 = 0.95;

impl Summary<'_> {
    pub(super) fn saturation_in_words(&self) -> Option<String> {
        let saturation = self.run.study.as_ref()?.saturation?;
        let (depth, deepest) = (saturation.depth, saturation.deepest);
        Some(if depth == deepest {
            format!("One thread's rate was still rising at depth {depth}, the most that was tried.")
        } else {
            format!(
                "At depth {depth}, one thread came within a tenth of its highest rate at any depth up to {deepest}."
            )
        })
    }

    /// `drive`, `link` or `cpu`.
    pub(super) fn limit(&self) -> Option<&'static str> {
        let peak = self.run.study.as_ref()?.peak?;
        let settings = &self.run.cells[peak.cell].settings;
        let rows = || self.rows.iter().filter(|row| row.settings == *settings);
        let is_busy = |row: &Row| {
            let times = row.useful_cpu_ns_per_io.as_ref().zip(row.cpu_ns_per_io.as_ref());
            times.is_some_and(|(useful, all)| useful.mean() > BUSY * all.mean())
        };
        Some(match (rows().any(is_near_ceiling), peak.lacks_cpus || rows().any(is_busy)) {
            (true, _) => "link",
            (false, true) => "cpu",
            (false, false) => "drive",
        })
    }

    pub(super) fn limit_in_words(&self) -> Option<String> {
        let cell = self.run.study.as_ref()?.peak?.cell;
        let iops = text::count(self.results.measurements(Metric::Iops)[cell].mean()?);
        let load = self.run.cells[cell].settings.load_in_words();
        Some(match self.limit()? {
            "cpu" => {
                format!("The CPU may be the limit, with {iops} IOPS at {load}.")
            }
            "link" => format!("The drive's PCIe link is the limit, with {iops} IOPS at {load}."),
            _ => format!("The drive is the limit, with {iops} IOPS at {load}."),
        })
    }

    pub(super) fn other_questions(&self) -> Option<Paragraph> {
        let is_simulated = self.run.platform.origin() == Origin::Simulated;
        (is_simulated && self.run.study.is_some()).then(|| Paragraph {
            heading: "The other questions",
            text: "The simulator has no DMA and no kernel driver. Name a drive, or pass --vm."
                .into(),
        })
    }

    /// Why a study has nothing on a question, if it was to ask it.
    pub(super) fn excuse(&self, question: Question) -> Option<String> {
        let study = self.run.study.as_ref()?;
        let is_asked = match question {
            Question::Assign | Question::Copy => {
                study.contrasts.iter().any(|it| it.question == question)
            }
            Question::PageSize | Question::Reach | Question::Policy => true,
            Question::Mapping => study.times_mappings,
            _ => self.run.platform.origin() != Origin::Simulated,
        };
        let reason = match self.missing_iommu() {
            Some(_) if question != Question::Kernel => "the machine has no IOMMU in use".into(),
            _ => self.obstacle(study, question).map_or("it has not got that far".into(), |cell| {
                let name = Variant::of(&cell.settings);
                match cell.problem {
                    Some(Problem::Failed { .. }) => format!("{name} failed: see below"),
                    _ => format!("{name} cannot run here: see its remedy below"),
                }
            }),
        };
        is_asked.then(|| format!("The study could not tell, since {reason}."))
    }

    /// The cell that keeps a question from being answered. One pair that can run would answer it.
    fn obstacle(&self, study: &StudyRecord, question: Question) -> Option<&Cell> {
        let is_given_up = |cell: &&Cell| cell.problem.is_some();
        let of_pair = |CellPair { cell, base }| {
            [cell, base].map(|index| &self.run.cells[index]).into_iter().find(is_given_up)
        };
        let own = study.contrasts.iter().filter(|it| it.question == question);
        let of_pairs: Vec<_> = own.map(|it| of_pair(it.pair)).collect::<Option<_>>()?;
        // The domains are never tried where the kernel's engines cannot run at all.
        let is_needed = |cell: &&Cell| {
            question.needs(&cell.settings)
                || question == Question::Domain && Question::Kernel.needs(&cell.settings)
        };
        let others = self.run.cells.iter().filter(is_needed).filter(is_given_up);
        of_pairs.into_iter().chain(others).next().filter(|_| !study.contrasts.is_empty())
    }

    /// How long the open questions would keep it busy at the pace so far, in seconds.
    pub(super) fn time_needed(&self) -> Option<f64> {
        let spent = self.run.stopping?.spent_ns as f64 / 1e9;
        let open = self.findings.iter().filter(|it| it.is_main && it.outcome() == Outcome::Unknown);
        let rounds = |finding: &Finding| match finding.effect {
            Some(effect) => effect.rounds_needed().map_or(0, |needed| needed - effect.rounds),
            None => FIRST_LOOK,
        };
        let runs = 2 * open.map(rounds).sum::<usize>();
        let done = self.run.cells.iter().map(Cell::finished).sum::<usize>().max(1);
        let is_searching = self.run.study.as_ref()?.contrasts.is_empty();
        let more =
            spent * runs as f64 / done as f64 + if is_searching { spent.max(60.0) } else { 0.0 };
        (more > 0.0).then_some(spent + more)
    }

    /// Of a study before version 3: the largest span that was shown to fit an IOTLB, and the
    /// smallest that was shown not to.
    pub(super) fn bounds(&self, reach: &Reach) -> [Option<u64>; 2] {
        let [fits, outgrows] = [reach.fits, reach.outgrows].map(|pair| {
            let CellPair { cell, base } = pair?;
            let sides = [cell, base].map(|index| &self.run.cells[index].settings);
            let finding =
                self.findings.iter().find(|it| it.is_main && [it.subject.0, it.base.0] == sides)?;
            finding.effect.zip(sides[0].span)
        });
        let outgrows = outgrows.filter(|(effect, _)| effect.is_loss());
        let fits = fits.filter(|(effect, _)| {
            let least = effect.ratio.interval.map(|(low, _)| low);
            effect.outcome() == Outcome::Alike
                || least.zip(outgrows).is_some_and(|(least, (loss, _))| least > loss.ratio.value)
        });
        [fits, outgrows].map(|side| side.map(|(_, span)| span))
    }

    pub(super) fn reaches_in_words(&self) -> impl Iterator<Item = String> {
        self.run.study.iter().flat_map(|study| &study.reaches).filter_map(|reach| {
            let [fits, outgrows] = self.bounds(reach).map(|span| Some(text::memory(span? as f64)));
            let from = fits.map_or("by".into(), |fits| format!("between {fits} and"));
            Some(format!("{} outgrow the IOTLB {from} {}.", pages(reach.page_size), outgrows?))
        })
    }
}
