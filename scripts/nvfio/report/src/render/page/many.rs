//! The page that is made from several result folders.

use std::collections::BTreeMap;

use anyhow::Result;
use minijinja::{AutoEscape, context};

use super::download::Drawing;
use super::{PageSection, render};
use crate::analysis::collection::Collection;
use crate::format::run::Origin;
use crate::render::table::Table;

/// A section draws no more charts than this, to keep the file small. The CSV has everything.
const MOST_CHARTS: usize = 100;

pub(crate) struct Page {
    pub(crate) title: String,
    pub(crate) subtitle: Vec<String>,
    /// What goes with figures that are not from hardware.
    pub(crate) warnings: Vec<String>,
    /// The least real of the drives.
    pub(crate) origin: Option<Origin>,
    pub(crate) answer: Vec<String>,
    pub(crate) caveats: Vec<String>,
    /// Empty ones are left out.
    pub(crate) sections: Vec<PageSection>,
    pub(crate) facts_title: &'static str,
    pub(crate) facts: BTreeMap<String, String>,
    /// The name of the CSV file beside it.
    pub(crate) spreadsheet: &'static str,
}

impl PageSection {
    pub(crate) fn table(title: &str, introduction: &str, table: Table) -> Self {
        Self { table, ..Self::titled(title, introduction) }
    }

    pub(crate) fn charts<T>(
        title: &str,
        introduction: &str,
        items: &[T],
        draw: impl Fn(&T) -> Result<Drawing>,
        folders: &Collection,
    ) -> Result<Self> {
        let origin = folders.origins().pop_last().unwrap_or(Origin::Simulated);
        let figure = |item| draw(item)?.into_figure(origin);
        Ok(Self {
            figures: items.iter().take(MOST_CHARTS).map(figure).collect::<Result<_>>()?,
            charts_left_out: items.len().saturating_sub(MOST_CHARTS),
            ..Self::titled(title, introduction)
        })
    }
}

impl Page {
    pub(crate) fn html(&self) -> Result<String> {
        let sections = self.sections.iter().filter(|section| !section.is_empty());
        let values = context! {
            title => self.title,
            subtitle => self.subtitle,
            warning => self.warnings.join(" "),
            origin => self.origin,
            answer => self.answer,
            caveats => self.caveats,
            sections => sections.collect::<Vec<_>>(),
            facts_title => self.facts_title,
            facts => self.facts,
            spreadsheet => self.spreadsheet,
        };
        render(include_str!("many.html"), AutoEscape::Html, values)
    }
}
