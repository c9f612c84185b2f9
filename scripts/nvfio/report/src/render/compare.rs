//! What `nvfio compare` prints, for people and for programs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::printout::Printout;
use super::table::Table;
use crate::analysis::judgement::{ComparedFigure, Judgement, Thresholds};
use crate::analysis::labels::{Namer, describe_cell};
use crate::analysis::verdict::{Note, Verdict};
use crate::format::folder::Results;
use crate::format::metric::Metric;
use crate::format::repeat::Repeat;
use crate::format::run::{Origin, RunRecord};
use crate::text;

/// One result folder, judged against another.
pub struct FolderComparison {
    pub(super) judgement: Judgement,
    pub(super) warnings: Vec<String>,
    is_emulated: bool,
}

impl FolderComparison {
    /// With `common`, the folders may have different cells. Without `metrics`, those that `new` was
    /// swept with are judged.
    pub fn of(
        base: &Path,
        new: &Path,
        metrics: &[Metric],
        thresholds: Thresholds,
        common: bool,
    ) -> Result<Self> {
        let (mut base, mut new) = (Results::open(base)?, Results::open(new)?);
        new.run.choose(metrics)?;
        base.run.metrics = new.run.metrics.clone();
        let judgement = Judgement::new(&base, &new, thresholds, common)?;
        let warnings = [
            differences(&base.run, &new.run),
            busy_hosts(&base, &new, judgement.threshold),
            blank_sides(&base, &new),
            new_troubles(&base, &new),
        ];
        let is_emulated = [base, new].iter().any(|it| it.run.platform.origin() != Origin::Hardware);
        Ok(Self { judgement, warnings: warnings.concat(), is_emulated })
    }

    /// The worst of any figure.
    pub fn verdict(&self) -> Verdict {
        self.judgement.verdict()
    }

    /// Whether some figure's estimate is beyond its threshold, be that shown or not.
    pub fn has_estimated_loss(&self) -> bool {
        self.judgement.figures.iter().any(ComparedFigure::has_estimated_loss)
    }

    pub fn printout(&self) -> Printout {
        let failure = |(cell, reason): &(_, _)| {
            format!("WORSE: {} ran in BASE, and now fails: {reason}", describe_cell(cell, true))
        };
        Printout::default()
            .lines(self.warnings.clone())
            .table(self.table())
            .lines(self.judgement.left_out.iter().map(|gap| format!("Left out. {gap}")))
            .lines(self.judgement.failures.iter().map(failure))
            .lines([self.conclusion()])
    }

    /// Later releases only add fields.
    pub fn json(&self) -> Result<String> {
        let failure = |(cell, reason): &(_, _)| json!({"cell": cell, "reason": reason});
        Ok(serde_json::to_string_pretty(&json!({
            "verdict": self.verdict(),
            "conclusion": self.conclusion(),
            "threshold": self.judgement.threshold,
            "emulated": self.is_emulated,
            "repeats_needed": self.judgement.figures.iter().filter_map(repeats_needed).max(),
            "figures": self.judgement.figures.iter().map(figure_as_json).collect::<Vec<_>>(),
            "failures": self.judgement.failures.iter().map(failure).collect::<Vec<_>>(),
            "left_out": self.judgement.left_out,
            "warnings": self.warnings,
        }))?)
    }

    fn table(&self) -> Table {
        let figures = &self.judgement.figures;
        let all = figures.iter().map(|figure| (&figure.variant, &figure.subject.condition));
        let namer = Namer::of_variants(&Vec::from_iter(all));
        let mut table = Table::of(figures);
        for (part, heading) in namer.headings().enumerate() {
            table = table.label(heading, |figure| namer.value(part, &figure.subject.condition));
        }
        let verdict = |figure: &ComparedFigure| match figure.change.verdict {
            Verdict::NotWorse => "not worse",
            Verdict::Undecided => "undecided",
            Verdict::Worse => "WORSE",
        };
        table
            .label("mode", |figure| figure.variant.to_string())
            .label("figure", |figure| figure.metric.name())
            .figure("base", |figure| figure.change.base.map(figure.metric.format()))
            .figure("new", |figure| figure.change.new.map(figure.metric.format()))
            .figure("change", |figure| Some(text::change(figure.change.ratio?.value)))
            .figure("90% interval", |figure| {
                let (low, high) = figure.change.ratio?.interval?;
                let high = if high > 1000.0 { "any rise".into() } else { text::change(high) };
                Some(format!("{} to {high}", text::change(low)))
            })
            .label("verdict", |figure| verdict(figure).into())
            .label("note", |figure| figure.change.note.map(note_in_words).unwrap_or_default())
            .build()
    }

    pub(super) fn conclusion(&self) -> String {
        let Judgement { figures, failures, threshold, left_out } = &self.judgement;
        let count = |verdict| figures.iter().filter(|it| it.change.verdict == verdict).count();
        let (worse, undecided) = (count(Verdict::Worse), count(Verdict::Undecided));
        let (all, limit) = (text::plural(figures.len(), "figure"), text::percent(*threshold));
        let mut sentences = Vec::new();
        if self.verdict() == Verdict::Worse {
            let failed = format!("{} failed", text::plural(failures.len(), "cell"));
            let parts = [
                (worse > 0).then(|| format!("{worse} of {all} got worse by more than {limit}")),
                (!failures.is_empty()).then_some(failed),
            ];
            sentences.push(format!("Regression: {}.", text::listed(parts.into_iter().flatten())));
        } else if undecided == 0 {
            sentences.push(format!("No regression: none of {all} is worse by more than {limit}."));
        }
        if undecided > 0 {
            sentences.push(format!(
                "Undecided: {undecided} of {all} may be worse by more than {limit}."
            ));
            sentences.extend(self.remedies());
        }
        let suspects = figures.iter().filter(|it| it.change.verdict == Verdict::Undecided);
        let suspects = suspects.filter(|it| it.has_estimated_loss()).count();
        if suspects > 0 {
            let suspects = text::plural(suspects, "undecided figure");
            sentences.push(format!("The estimate is beyond the threshold for {suspects}."));
        }
        let own = figures.iter().filter(|it| it.threshold != *threshold);
        let own: BTreeMap<_, _> = own.map(|it| (it.metric, text::percent(it.threshold))).collect();
        if !own.is_empty() {
            let own = own.iter().map(|(metric, limit)| format!("{limit} for {}", metric.name()));
            sentences.push(format!("The threshold is {}.", text::listed(own)));
        }
        if !left_out.is_empty() {
            sentences.push("That covers only what both folders have.".into());
        }
        sentences.join(" ")
    }

    /// What would settle the undecided figures.
    fn remedies(&self) -> impl Iterator<Item = String> {
        let figures = &self.judgement.figures;
        let mut needs: Vec<_> = figures.iter().filter_map(repeats_needed).collect();
        needs.sort_unstable();
        let repeats = needs.last().map(|most| {
            let (settled, half) =
                (text::plural(needs.len(), "figure"), needs[(needs.len() - 1) / 2]);
            let fewer = if half < *most { format!(", and {half} half of them") } else { "".into() };
            format!("About {most} repeats on each side would settle {settled}{fewer}.")
        });
        let remedy = |notes: &[Note], words: &str| {
            let has_note =
                |it: &&ComparedFigure| it.change.note.is_some_and(|note| notes.contains(&note));
            let count = figures.iter().filter(has_note).count();
            (count > 0).then(|| format!("For {}, {words}.", text::plural(count, "figure")))
        };
        [
            repeats,
            remedy(&[Note::OutOfReach], "it takes longer runs or another --threshold"),
            remedy(
                &[Note::Withheld, Note::OnOneSide],
                "a folder has no value to compare, and its report says why",
            ),
        ]
        .into_iter()
        .flatten()
    }
}

fn repeats_needed(figure: &ComparedFigure) -> Option<usize> {
    if let Some(Note::NeedsRepeats(repeats)) = figure.change.note { Some(repeats) } else { None }
}

fn note_in_words(note: Note) -> String {
    match note {
        Note::Better => "better".into(),
        Note::InEveryRepeat => "in every repeat".into(),
        Note::NeedsRepeats(repeats) => format!("needs about {repeats} repeats"),
        Note::OutOfReach => "needs over 1000 repeats".into(),
        Note::Withheld => "withheld".into(),
        Note::OnOneSide => "only one folder has it".into(),
    }
}

fn figure_as_json(figure: &ComparedFigure) -> Value {
    let ComparedFigure { subject, metric, repeats, change, .. } = figure;
    json!({
        "cell": subject.settings,
        "job": subject.condition.job,
        "direction": subject.condition.direction,
        "figure": metric.column(),
        "metric": metric,
        "base": change.base,
        "new": change.new,
        "repeats": repeats,
        "ratio": change.ratio.map(|ratio| ratio.value),
        "interval": change.ratio.and_then(|ratio| ratio.interval),
        "threshold": figure.threshold,
        "verdict": change.verdict,
        "note": change.note.map(note_in_words),
        "repeats_needed": repeats_needed(figure),
    })
}

/// Counts take in the guest's waiting, so repeats that disagree give a busy host away.
fn busy_hosts(base: &Results, new: &Results, threshold: f64) -> Vec<String> {
    let spread = |repeats: &Vec<Repeat>| {
        let counts = repeats.iter().filter_map(|repeat| Some(repeat.counts?.instructions));
        Some(counts.clone().reduce(f64::max)? / counts.reduce(f64::min)? - 1.0)
    };
    let warning = |(side, results): (_, &Results)| {
        let widest = results.repeats.iter().filter_map(spread).reduce(f64::max)?;
        (widest > threshold).then(|| {
            format!(
                "Counted repeats in {side} differ by up to {}: its host was busy, and the verdict \
                may be wrong. Sweep on a quieter machine, or with more repeats.",
                text::share(widest)
            )
        })
    };
    [("BASE", base), ("NEW", new)].into_iter().filter_map(warning).collect()
}

fn blank_sides(base: &Results, new: &Results) -> Vec<String> {
    let warning = |(side, results): (_, &Results)| {
        Some(format!("{side} has blank reads: {}.", results.blank_reads()?))
    };
    [("BASE", base), ("NEW", new)].into_iter().filter_map(warning).collect()
}

/// What went wrong without failing an I/O, if the base had nothing of the kind.
fn new_troubles(base: &Results, new: &Results) -> Vec<String> {
    let [(old_warnings, had_retries), (warnings, has_retries)] = [base, new].map(|results| {
        let repeats = || results.repeats.iter().flatten();
        let warnings: BTreeSet<_> = repeats().flat_map(|it| &it.drive_warnings).collect();
        (warnings, repeats().flat_map(|it| &it.engine).any(|line| line.retries > 0))
    });
    let warnings = warnings.into_iter().filter(|_| old_warnings.is_empty());
    let warnings = warnings.map(|warning| format!("Only NEW has a warning from drive {warning}."));
    let retries = "Only NEW has commands that the drive failed, and that were sent again.";
    warnings.chain((has_retries && !had_retries).then(|| retries.into())).collect()
}

fn differences(base: &RunRecord, new: &RunRecord) -> Vec<String> {
    let platform = base.platform.differences(&new.platform).into_iter();
    let platform = platform.map(|difference| format!("The platforms differ. {difference}"));
    let edited = new.workloads.iter().filter(|file| {
        base.workloads.iter().any(|old| old.name == file.name && old.text != file.text)
    });
    let edited = edited.map(|file| format!("The job file {} has changed.", file.name));
    let origins = BTreeSet::from([base.platform.origin(), new.platform.origin()]);
    let origins = origins.into_iter().filter_map(|origin| origin.warning().map(String::from));
    let inputs = text::listed(base.changed_inputs(new).into_iter().map(String::from));
    let inputs = (!inputs.is_empty()).then(|| format!("These inputs differ: {inputs}."));
    origins.chain(platform).chain(edited).chain(inputs).collect()
}
