//! Figures and conclusions as sentences, tables, charts and files.

mod answer;
mod compare;
mod page;
pub(crate) mod printout;
pub(crate) mod publish;
mod remarks;
mod spreadsheet;
mod summary;
mod table;
