//! The places where a command runs. Each is an [`Executor`].

mod agent;
mod assigned;
mod counting;
mod drives;
mod guest;
mod hosts;
mod inputs;
mod labels;
mod launcher;
mod local;
mod mapping;
mod order;
mod platform;
mod preparation;
mod probing;
mod progress;
mod runner;
mod scratch;
mod selftest;
mod written;

pub use agent::serve_caller;
pub use assigned::AssignOptions;
pub use guest::{GuestExecutor, GuestOptions};
pub use hosts::{HostOptions, HostsExecutor, Inputs};
pub use local::LocalExecutor;
pub use order::{Call, Design, Executor, Order};
pub use selftest::{SelfTest, SelfTestResults};
