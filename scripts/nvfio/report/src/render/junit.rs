//! `nvfio compare --junit`: each figure as a test case, for CI systems.

use std::path::Path;

use anyhow::Result;
use minijinja::{AutoEscape, context};
use serde::Serialize;

use super::compare::FolderComparison;
use super::page::render;
use crate::analysis::judgement::ComparedFigure;
use crate::analysis::labels::describe_cell;
use crate::analysis::verdict::Verdict;
use crate::format::outputs::write_junit;
use crate::text::{self, printable};

#[derive(Serialize)]
struct TestCase {
    cell: String,
    figure: String,
    /// `failure` or `skipped`, unless it passed.
    element: Option<&'static str>,
    message: String,
}

impl FolderComparison {
    /// A case fails if it would fail the command. Any other that is undecided is skipped.
    pub fn write_junit(&self, path: &Path, requires_verdict: bool) -> Result<()> {
        let figure = |it: &ComparedFigure| {
            let (element, verdict) = match it.change.verdict {
                Verdict::NotWorse => (None, "Not worse"),
                Verdict::Worse => (Some("failure"), "Worse"),
                _ if requires_verdict || it.has_estimated_loss() => (Some("failure"), "Undecided"),
                Verdict::Undecided => (Some("skipped"), "Undecided"),
            };
            let [base, new] = [it.change.base, it.change.new]
                .map(|value| value.map_or("none".into(), it.metric.format()));
            let (work, threshold) = (&it.subject.condition, text::percent(it.threshold));
            TestCase {
                cell: printable(&describe_cell(&it.subject.settings, true)),
                figure: printable(&format!(
                    "{}: job {}, {}",
                    it.metric.name(),
                    work.job,
                    work.shape()
                )),
                element,
                message: format!(
                    "{verdict}: {base} became {new}, and the threshold is {threshold}."
                ),
            }
        };
        let failure = |(cell, reason): &(_, String)| TestCase {
            cell: printable(&describe_cell(cell, true)),
            figure: "runs".into(),
            element: Some("failure"),
            message: printable(reason),
        };
        let judgement = &self.judgement;
        let cases =
            judgement.figures.iter().map(figure).chain(judgement.failures.iter().map(failure));
        let cases = Vec::from_iter(cases);
        let [failures, skipped] = ["failure", "skipped"]
            .map(|name| cases.iter().filter(|it| it.element == Some(name)).count());
        let notes = printable(
            &[&self.warnings[..], &judgement.left_out, &[self.conclusion()]].concat().join(" "),
        );
        let values = context! { cases, failures, skipped, notes };
        write_junit(path, &render(include_str!("junit.xml"), AutoEscape::Html, values)?)
    }
}
