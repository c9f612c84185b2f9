//! The files that are made from one result folder.

use std::path::Path;

use anyhow::Result;

use super::printout::Printout;
use super::summary::Summary;
use super::{answer_file, page, preparation, spreadsheet};
use crate::format::folder::Results;
use crate::format::outputs::{OutputFile, write_outputs};

/// Writes the folder's summaries and its report, and returns its table and the report's path.
pub(super) fn publish(path: &Path) -> Result<Printout> {
    let results = Results::open(path)?;
    let run = &results.run;
    let rows = results.totals();
    let summary = Summary::new(&results, &rows);

    let report = path.join("report.html");
    let mut files = vec![
        (OutputFile::REPORT, page::html(&summary)?),
        (OutputFile::SUMMARY, page::markdown(&summary)?),
    ];
    if !run.cells.is_empty() {
        files.push((OutputFile::ROWS, spreadsheet::summary(run, &results.rows_by_drive())?));
    }
    if let Some(study) = &run.study {
        files.push((OutputFile::ANSWER, answer_file::json(&summary, study)?));
    }
    if !run.cells.is_empty() && !run.counted {
        files.push((OutputFile::REPEATS, summary.repeats_csv()?));
        files.push((OutputFile::TIMELINES, summary.timelines_csv()?));
        files.push((OutputFile::EFFECTS, summary.effects_csv()?));
    }
    if !run.probes.is_empty() {
        files.push((OutputFile::PROBES, spreadsheet::probes(run)?));
    }
    write_outputs(path, &files)?;

    let title = [&summary.drives(), &summary.namer.common];
    let title = title.map(String::as_str).join(": ").trim_end_matches(": ").to_owned();
    let recommendation = summary.recommendation();
    let is_new = |text: &String| !recommendation.sentences.contains(text);
    let answer = summary.answer().into_iter().filter(|it| is_new(&it.text));
    let answer = answer.map(|it| it.to_string()).filter(is_new);
    Ok(Printout::default()
        .lines([title].into_iter().chain(run.platform.origin().warning().map(String::from)))
        .lines(recommendation.sentences.clone())
        .lines(recommendation.lines())
        .table(summary.short_table())
        .lines([summary.key()])
        .table(summary.findings_table())
        .table(summary.iotlb_table())
        .lines(preparation::in_words(run))
        .lines(answer)
        .lines([summary.caveats(), summary.problems()].concat())
        .lines([format!("Report: {}", report.display())]))
}
