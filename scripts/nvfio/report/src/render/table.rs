//! Tables of text, for a terminal, Markdown or the HTML template.

use comfy_table::{CellAlignment, presets};
use serde::Serialize;

use crate::text;

#[derive(Default, Serialize)]
pub(super) struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Entry>>,
}

#[derive(Serialize)]
struct Column {
    heading: String,
    is_figure: bool,
}

#[derive(Clone, Default, Serialize)]
pub(super) struct Entry {
    pub(super) text: String,
    /// Small print, such as an interval. A terminal has no room for it.
    pub(super) detail: Option<String>,
    /// Nothing to act on, such as a difference inside the noise.
    pub(super) faint: bool,
}

impl From<String> for Entry {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

/// Builds a [`Table`] column by column, with a row for each item.
pub(super) struct Builder<'a, T> {
    items: &'a [T],
    table: Table,
}

impl<'a, T> Builder<'a, T> {
    /// A column of words.
    pub(super) fn label(self, heading: &str, text: impl Fn(&'a T) -> String) -> Self {
        self.column(heading, false, |item| Some(text(item)).filter(|text| !text.is_empty()))
    }

    /// A column of numbers.
    pub(super) fn figure<E: Into<Entry>>(
        self,
        heading: &str,
        entry: impl Fn(&'a T) -> Option<E>,
    ) -> Self {
        self.column(heading, true, entry)
    }

    /// A column with nothing in it is left out.
    fn column<E: Into<Entry>>(
        mut self,
        heading: &str,
        is_figure: bool,
        entry: impl Fn(&'a T) -> Option<E>,
    ) -> Self {
        let entries = self.items.iter().map(entry).collect::<Vec<_>>();
        if entries.iter().any(Option::is_some) {
            self.table.columns.push(Column { heading: heading.into(), is_figure });
            for (row, entry) in self.table.rows.iter_mut().zip(entries) {
                row.push(entry.map(Into::into).unwrap_or_default());
            }
        }
        self
    }

    pub(super) fn build(self) -> Table {
        self.table
    }
}

impl Table {
    pub(super) fn of<T>(items: &[T]) -> Builder<'_, T> {
        Builder { items, table: Self { columns: Vec::new(), rows: vec![Vec::new(); items.len()] } }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub(super) fn terminal(&self) -> String {
        let mut table = self.grid(text::printable, |entry| entry.text.clone());
        table
            .load_preset(presets::NOTHING)
            .set_style(comfy_table::TableComponent::HeaderLines, '-');
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 1)));
        table.trim_fmt()
    }

    pub(super) fn markdown(&self) -> String {
        let with_detail = |entry: &Entry| match &entry.detail {
            Some(detail) => format!("{} ({detail})", entry.text),
            None => entry.text.clone(),
        };
        self.grid(text::markdown, with_detail).load_preset(presets::ASCII_MARKDOWN).to_string()
    }

    fn grid(&self, escape: fn(&str) -> String, show: fn(&Entry) -> String) -> comfy_table::Table {
        let mut table = comfy_table::Table::new();
        table.set_header(self.columns.iter().map(|column| escape(&column.heading)));
        table.add_rows(self.rows.iter().map(|row| row.iter().map(|entry| escape(&show(entry)))));
        for (column, _) in table.column_iter_mut().zip(&self.columns).filter(|(_, c)| c.is_figure) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        table
    }
}
