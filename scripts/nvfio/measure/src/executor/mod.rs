//! The places where cells run. Each is an [`Executor`].

mod assigned;
mod counting;
mod drives;
mod guest;
mod inputs;
mod labels;
mod launcher;
mod local;
mod mapping;
mod platform;
mod preparation;
mod probing;
mod progress;
mod request;
mod runner;
mod selftest;
mod written;

pub use assigned::{AssignOptions, serve_cells};
pub use guest::{GuestExecutor, GuestOptions};
pub use local::LocalExecutor;
pub(crate) use progress::rounded;
pub(crate) use request::AtStake;
pub use request::{Caller, Ending, Execution, Executor};
pub use selftest::{SelfTest, SelfTestResults};
