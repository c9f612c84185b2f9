//! `nvfio report` on several folders, or on the hosts of one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::folders::{self, first_few};
use super::side_by_side::SideBySide;
use crate::analysis::collection::Collection;
use crate::analysis::page_size::PageSizeAnswer;
use crate::format::folder::{Results, holds_hosts, holds_run};
use crate::format::hosts::{Hosts, folder_of_host};
use crate::format::outputs::{OutputFile, write_outputs};
use crate::render::effect::Paragraph;
use crate::render::page::PageSection;
use crate::render::printout::Printout;
use crate::render::publish::publish;
use crate::render::spreadsheet;
use crate::render::summary::Summary;
use crate::render::table::Table;
use crate::text;

const PAGE: &str = "report.html";

/// Reports on one folder in place, whether it is of one machine or of several.
pub fn report(path: &Path) -> Result<Printout> {
    if !holds_hosts(path) {
        return publish(path);
    }
    let mut report = JointReport::new("host")?;
    for host in Hosts::read(path)?.hosts {
        let (name, folder) = (&host.name, folder_of_host(path, &host.name));
        report.problems.extend(host.problem.map(|problem| format!("{name} failed: {problem}")));
        // One host's damaged results must not hide those of the others.
        let add = || publish(&folder).and_then(|_| report.add(name.clone(), &folder));
        if let Some(Err(error)) = holds_run(&folder).then(add) {
            report.problems.push(format!("{name} is left out: {error:#}"));
        }
    }
    report.write(path)
}

/// Sets the folders side by side in `out`. One of several machines stands for its hosts.
pub fn side_by_side(paths: &[PathBuf], out: &Path) -> Result<Printout> {
    let (mut report, mut all) = (JointReport::new("folder")?, Vec::new());
    for path in paths {
        if !holds_hosts(path) {
            all.push(path.clone());
            continue;
        }
        for host in Hosts::read(path)?.hosts {
            let folder = folder_of_host(path, &host.name);
            report
                .problems
                .extend(host.problem.map(|it| format!("{} failed: {it}", folder.display())));
            all.extend(holds_run(&folder).then_some(folder));
        }
    }
    for (name, path) in folders::named(&all) {
        report.add(name, path)?;
    }
    folders::create_output(out)?;
    report.write(out)
}

/// The folders as they are gathered.
struct JointReport {
    /// What a folder stands for.
    noun: &'static str,
    collection: Collection,
    /// The rows of each folder's own `summary.csv`.
    csv: csv::Writer<Vec<u8>>,
    problems: Vec<String>,
    /// What each study found, after its folder's name.
    answers: Vec<(String, Paragraph)>,
    /// The folders whose study advises each page size.
    page_sizes: BTreeMap<String, Vec<String>>,
}

impl JointReport {
    fn new(noun: &'static str) -> Result<Self> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record([noun, "label"].into_iter().chain(spreadsheet::headings()))?;
        let (collection, problems, answers, page_sizes) = Default::default();
        Ok(Self { noun, collection, csv, problems, answers, page_sizes })
    }

    fn add(&mut self, name: String, path: &Path) -> Result<()> {
        let results = Results::open(path)?;
        let leading =
            [&name, results.run.label.as_deref().unwrap_or_default()].map(text::spreadsheet);
        self.collection.add(name.clone(), &results)?;
        if results.run.study.is_some() {
            let rows = results.totals();
            let summary = Summary::new(&results, &rows);
            let size = |answer: PageSizeAnswer| {
                answer.size().map_or("any".into(), |it| text::memory(it as f64))
            };
            let advice = summary.page_size.map_or("could not tell".into(), size);
            self.page_sizes.entry(advice).or_default().push(name.clone());
            self.answers.extend(summary.answer().into_iter().map(|it| (name.clone(), it)));
        }
        for row in results.rows_by_drive() {
            self.csv.write_record(
                leading.iter().cloned().chain(spreadsheet::fields(&results.run, &row)),
            )?;
        }
        Ok(())
    }

    fn write(self, out: &Path) -> Result<Printout> {
        let Self { noun, collection, csv, mut problems, answers, page_sizes } = self;
        problems.extend(folders::troubles(collection.members.iter()));
        let view = SideBySide::new(&collection, noun);
        let mut page = view.page(problems)?;
        let advice =
            page_sizes.into_iter().map(|(size, names)| format!("{size} on {}", first_few(names)));
        let advice = Some(Vec::from_iter(advice).join("; ")).filter(|advice| !advice.is_empty());
        page.answer.splice(..0, advice.map(|advice| format!("Which page size: {advice}.")));
        let answers = Table::of(&answers)
            .label(noun, |(name, _)| name.clone())
            .label("question", |(_, paragraph)| paragraph.heading.into())
            .label("answer", |(_, paragraph)| paragraph.text.clone());
        page.sections.insert(0, PageSection::table("What each study found", "", answers.build()));
        let html = page.html()?;
        let printout = Printout::default()
            .lines(page.warnings)
            .table(view.table())
            .lines(view.key())
            .lines(page.answer)
            .lines(page.caveats);
        let files = [
            (OutputFile::JOINT_REPORT, html),
            (OutputFile::JOINT_ROWS, String::from_utf8(csv.into_inner()?)?),
            (
                OutputFile::JOINT_SUMMARY,
                format!("## nvfio: {}\n\n{}\n", page.title, printout.markdown()),
            ),
        ];
        write_outputs(out, &files)?;
        Ok(printout.lines([format!("Report: {}", out.join(PAGE).display())]))
    }
}
