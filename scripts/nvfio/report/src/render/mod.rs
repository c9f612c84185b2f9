//! Figures and conclusions as sentences, tables, charts and files.

mod answer;
mod answer_file;
mod assign;
mod caveats;
pub(crate) mod compare;
mod counts;
mod effect;
mod events;
mod findings;
mod iotlb;
mod junit;
pub(crate) mod many;
mod mapping_cost;
mod page;
mod preparation;
pub(crate) mod printout;
pub(crate) mod publish;
mod question;
mod recommendation;
mod remarks;
mod spreadsheet;
mod study;
mod summary;
mod table;
mod tidy;
