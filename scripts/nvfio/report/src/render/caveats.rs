//! What a reader must be told beside a run's figures.

use std::collections::{BTreeMap, BTreeSet};

use super::remarks;
use super::summary::{Summary, is_near_ceiling};
use crate::analysis::labels::{Variant, describe_cell};
use crate::analysis::link::NEAR_CEILING;
use crate::analysis::precision::imprecise;
use crate::analysis::rows::Row;
use crate::analysis::steady::is_steady;
use crate::format::cell::{Mode, Problem};
use crate::text;

/// The effects that are sought are about a tenth, so a wider margin than this hides them.
const NOISY: f64 = 0.2;
/// Würth (2024) found IOTLBs of 64 and of 256 entries.
const PAGES_THAT_MAY_FIT: u64 = 256;

impl Summary<'_> {
    /// What would mislead if it were not said.
    pub(super) fn caveats(&self) -> Vec<String> {
        let near = self.rows_with(is_near_ceiling);
        let with_errors = self.rows_with(|row| row.remarks.errors > 0);
        let caveats = [
            self.noise(),
            self.shortfall(),
            (with_errors > 0).then(|| {
                let rows = text::plural(with_errors, "row");
                format!("I/O errors were let pass in {rows}, and count as I/Os: see errors in summary.csv.")
            }),
            (near > 0).then(|| {
                format!(
                    "In {} the PCIe link carried over {} of its ceiling. Overhead hides there.",
                    text::plural(near, "row"),
                    text::share(NEAR_CEILING)
                )
            }),
            self.idle_iotlb(),
            self.unwritten_blocks(),
            self.unsteady_drives(),
 self.kernel_queues(),
        ];
        let explanations = remarks::explanations(self.rows, self.run);
        explanations.into_iter().chain(caveats.into_iter().flatten()).collect()
    }

    fn rows_with(&self, test: fn(&Row) -> bool) -> usize {
        self.rows.iter().filter(|row| test(row)).count()
    }

    fn noise(&self) -> Option<String> {
        let noisy = self.rows_with(|row| row.margin().is_some_and(|margin| margin > NOISY));
        if self.run.counted || self.run.study.is_some() || self.rows.is_empty() {
            None
        } else if self.run.repeats == 1 {
            Some("One repeat cannot tell a difference from noise: use --repeat 3 or more.".into())
        } else {
            (noisy * 2 > self.rows.len()).then(|| {
                format!(
                    "Most rates are uncertain by over {}, so only large differences can show: \
                     use --precision, longer runs or a quieter machine.",
                    text::share(NOISY)
                )
            })
        }
    }

    /// How the run fell short of what was asked, and how to go on.
    fn shortfall(&self) -> Option<String> {
        let run = self.run;
        let is_interrupted = run.stopping.is_some_and(|stopping| !stopping.has_ended);
        if let Some(study) = &run.study {
            if let Some(limit) = study.reached_write_limit {
                return Some(format!(
                    "The study stopped at its limit of {} written to a drive. To go on, run it \
                     again with --resume and a higher --write-limit.",
                    text::memory(limit as f64)
                ));
            }
            let minutes = (self.time_needed()? / 60.0).ceil();
            return Some(match is_interrupted {
                true => "The study is unfinished: run it again with --resume.".into(),
                false => format!(
                    "To settle what it could not tell, run the study again with --resume and \
                     about --time {minutes}m."
                ),
            });
        }
        let sound = run.cells.iter().filter(|cell| cell.problem.is_none());
        let unfinished = sound.filter(|cell| cell.finished < run.repeats_due()).count();
        let more_time =
            if run.stopping.is_some() && !is_interrupted { " and more --time" } else { "" };
        if unfinished > 0 {
            let cells = text::plural(run.cells.len(), "cell");
            return Some(format!(
                "The sweep is unfinished in {unfinished} of {cells}: run it again with --resume{more_time}."
            ));
        }
        let precision = run.stopping?.precision?;
        let wide = imprecise(self.rows, &self.comparisons, precision).len();
        (wide > 0).then(|| {
            format!(
                "The precision of {} was not reached for {}: run it again with --resume{more_time}.",
                text::percent(precision),
                text::plural(wide, "figure")
            )
        })
    }

    fn idle_iotlb(&self) -> Option<String> {
        let translated = self.rows.iter().filter(|row| row.variant.mode != Mode::Phys);
        let most = translated.filter_map(|row| Some(row.mapping.as_ref()?.pages)).max()?;
        ((1..=PAGES_THAT_MAY_FIT).contains(&most) && self.run.study.is_none()).then(|| {
            format!(
                "No job's buffers lay on more than {}, which an IOTLB may hold. So these figures \
                 do not show what its misses cost, or which page size to use: sweep with small \
                 pages and --spans 64m, or run nvfio study.",
                text::plural(most.try_into().unwrap_or(usize::MAX), "page")
            )
        })
    }

    fn unwritten_blocks(&self) -> Option<String> {
        let is_unknown = self.rows_with(|row| row.remarks.reads_unwritten) > 0 && !self.run.counted;
        let findings = [
            self.blank_reads.map(|reads| format!("Some reads were blank: {reads}.")),
            is_unknown.then(|| "The blocks that were read may never have been written.".into()),
        ];
        let findings = findings.into_iter().flatten().collect::<Vec<_>>().join(" ");
        (!findings.is_empty()).then(|| {
            format!(
                "{findings} A drive answers for such blocks without its media. --prepare fill \
                 writes them first, which destroys the drive's data."
            )
        })
    }

    fn kernel_queues(&self) -> Option<String> {
        let of_row = |row: &Row| Some((row.variant.mode, row.remarks.kernel_queues?));
        let counts: BTreeSet<_> = self.rows.iter().filter_map(of_row).collect();
        let words =
            |&(mode, count): &(Mode, _)| format!("{} for {mode}", text::plural(count, "queue"));
        (!counts.is_empty())
            .then(|| format!("The kernel's driver had {}.", text::listed(counts.iter().map(words))))
    }

    fn unsteady_drives(&self) -> Option<String> {
        let drives = || &self.run.platform.drives;
        let series = self.run.prepared.iter().flat_map(|stage| stage.rounds.iter().zip(drives()));
        let unsteady = series.filter(|(rounds, _)| !is_steady(rounds));
        let names = text::listed(unsteady.map(|(_, drive)| drive.device.clone()));
        (!names.is_empty()).then(|| {
            format!("No steady state was reached on {names}, so the figures may still drift.")
        })
    }

    /// A line for each reason that cells or probes were skipped or failed for.
    pub(super) fn problems(&self) -> Vec<String> {
        let several_files = self.run.workloads.len() > 1;
        let mut names = BTreeMap::<_, Vec<String>>::new();
        for cell in &self.run.cells {
            let name = match &cell.problem {
                Some(Problem::Skipped { .. }) if self.never_ran(&Variant::of(&cell.settings)) => {
                    Variant::of(&cell.settings).to_string()
                }
                _ if cell.finished > 0 && self.run.stopping.is_none() => {
                    let name = describe_cell(&cell.settings, several_files);
                    format!(
                        "{name} (after {} of {} repeats)",
                        cell.finished,
                        self.run.repeats_due()
                    )
                }
                _ => describe_cell(&cell.settings, several_files),
            };
            names.entry(cell.problem.as_ref()).or_default().push(name);
        }
        for probe in &self.run.probes {
            names.entry(probe.problem.as_ref()).or_default().push(probe.variant().to_string());
        }
        let line = |(problem, names): (Option<&Problem>, Vec<String>)| {
            let names = names.into_iter().collect::<BTreeSet<_>>();
            let names = names.into_iter().collect::<Vec<_>>().join("; ");
            Some(match problem? {
                Problem::Skipped { reason, remedy } => {
                    format!("Skipped {names}: {}. Remedy: {remedy}", reason.trim_end_matches('.'))
                }
                Problem::Failed { reason } => format!("Failed {names}: {reason}"),
            })
        };
        names.into_iter().filter_map(line).collect()
    }

    fn never_ran(&self, variant: &Variant) -> bool {
        self.rows.iter().all(|row| row.variant != *variant)
    }
}
