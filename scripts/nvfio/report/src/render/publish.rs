//! The files that are made from one result folder.

use std::path::Path;

use anyhow::Result;

use super::printout::Printout;
use super::summary::Summary;
use super::{answer_file, page, preparation, spreadsheet};
use crate::format::files::write_whole;
use crate::format::folder::Results;

/// Writes the folder's summaries and its report, and returns its table and the report's path.
pub fn publish(path: &Path) -> Result<Printout> {
    let results = Results::open(path)?;
    let run = &results.run;
    let rows = results.totals();
    let summary = Summary::new(&results, &rows);

    let report = path.join("report.html");
    write_whole(&report, page::html(&summary)?.as_bytes())?;
    write_whole(&path.join("summary.md"), page::markdown(&summary)?.as_bytes())?;
    if !run.cells.is_empty() {
        write_whole(
            &path.join("summary.csv"),
            &spreadsheet::summary(run, &results.rows_by_drive())?,
        )?;
    }
    if let Some(findings) = &summary.findings {
        write_whole(&path.join("answer.json"), answer_file::json(findings)?.as_bytes())?;
    }
    if !run.probes.is_empty() {
        write_whole(&path.join("iotlb.csv"), &spreadsheet::probes(run)?)?;
    }

    let title = [&run.platform.drives_in_words(), &summary.namer.common];
    let title = title.map(String::as_str).join(": ").trim_end_matches(": ").to_owned();
    let above: Vec<_> =
        [title].into_iter().chain(run.platform.origin().warning().map(String::from)).collect();
    let answer = summary.answer().into_iter().map(|it| format!("{}: {}", it.heading, it.text));
    let mut below =
        vec![Vec::from_iter((!rows.is_empty()).then(|| summary.key())), preparation::in_words(run)];
    below.extend(answer.map(|paragraph| vec![paragraph]));
    below.push([summary.caveats(), summary.problems()].concat());
    below.push(vec![format!("Report: {}", report.display())]);
    Ok(Printout { above, table: summary.short_table(), below })
}
