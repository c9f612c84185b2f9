//! What is to be run, on whatever drives: from axes and a job file to cells in an order.

pub(crate) mod axes;
pub(crate) mod grid;
mod schedule;
pub(crate) mod suite;

pub(crate) use schedule::{Contents, Detail};
pub use schedule::{Length, Plan};
