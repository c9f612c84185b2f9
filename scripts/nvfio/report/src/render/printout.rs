//! What a command prints of results.

use super::table::Table;
use crate::text;

/// Blocks, with an empty line between them.
#[derive(Default)]
pub struct Printout(Vec<PrintedBlock>);

enum PrintedBlock {
    Lines(Vec<String>),
    Table(Table),
}

impl Printout {
    pub(super) fn lines(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.0.push(PrintedBlock::Lines(lines.into_iter().collect()));
        self
    }

    pub(super) fn table(mut self, table: Table) -> Self {
        self.0.extend((!table.is_empty()).then_some(PrintedBlock::Table(table)));
        self
    }

    pub fn terminal(&self) -> String {
        self.join(text::printable, "\n", Table::terminal)
    }

    pub fn markdown(&self) -> String {
        self.join(text::markdown, "\n\n", Table::markdown)
    }

    fn join(
        &self,
        escape: fn(&str) -> String,
        separator: &str,
        draw: fn(&Table) -> String,
    ) -> String {
        let blocks = self.0.iter().map(|block| match block {
            PrintedBlock::Lines(lines) => {
                Vec::from_iter(lines.iter().map(|line| escape(line))).join(separator)
            }
            PrintedBlock::Table(table) => draw(table),
        });
        Vec::from_iter(blocks.filter(|block| !block.is_empty())).join("\n\n")
    }
}
