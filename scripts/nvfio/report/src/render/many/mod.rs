//! What is made from several result folders: their history, or a report of them side by side.

mod folders;
pub(crate) mod report;
mod side_by_side;
pub(crate) mod trend;
