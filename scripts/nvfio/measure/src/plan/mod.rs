//! What is to be run, on whatever drives: from axes and a job file to cells in an order.

pub(crate) mod adjust;
pub(crate) mod axes;
pub(crate) mod fitness;
pub(crate) mod grid;
pub(crate) mod order;
pub(crate) mod preparation;
mod schedule;
pub(crate) mod suite;
mod timing;

pub use schedule::Plan;
pub(crate) use schedule::{Contents, Detail};
pub use timing::RunLength;
