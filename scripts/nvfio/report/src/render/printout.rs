//! What a command prints of results.

use super::table::Table;
use crate::text;

/// A table between lines of text.
pub struct Printout {
    pub(super) above: Vec<String>,
    pub(super) table: Table,
    /// In blocks, with an empty line between them.
    pub(super) below: Vec<Vec<String>>,
}

impl Printout {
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
        table: fn(&Table) -> String,
    ) -> String {
        let block = |lines: &[String]| {
            lines.iter().map(|line| escape(line)).collect::<Vec<_>>().join(separator)
        };
        let table = (!self.table.is_empty()).then(|| table(&self.table));
        let mut blocks = vec![block(&self.above), table.unwrap_or_default()];
        blocks.extend(self.below.iter().map(|lines| block(lines)));
        blocks.retain(|block| !block.is_empty());
        blocks.join("\n\n")
    }
}
