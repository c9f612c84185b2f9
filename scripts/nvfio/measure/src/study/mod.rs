//! A study: a sweep that chooses its next cells by what the earlier ones show.

mod cells;
mod experiment;
mod options;
mod planner;
mod reach;

pub use experiment::Study;
pub use options::StudyOptions;

#[cfg(test)]
mod tests;
