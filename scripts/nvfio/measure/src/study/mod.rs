//! A study: a sweep that chooses its next cells by what the earlier ones show.

mod cells;
mod contrasts;
mod experiment;
mod load;
mod options;
mod planner;

pub use experiment::Study;
pub use options::StudyOptions;

#[cfg(test)]
mod tests;
