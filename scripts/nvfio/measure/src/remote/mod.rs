//! Running the same command on other machines, through the user's `ssh`.
//!
//! `hosts` starts `nvfio on-host` on each, which is `delegate`, and they talk over a `link`. The
//! command's arguments and job files go that way too, so no shell ever sees them. The result
//! folder here is the only lasting one: a host works in a scratch copy, and sends what it adds.

mod connection;
mod copy;
mod delegate;
mod host;
mod hosts;
mod inputs;
mod link;
mod message;

pub use delegate::run_for_caller;
pub use hosts::{HostCommand, HostOptions, HostsEnding};
pub use inputs::Inputs;
pub use message::{OnHost, Readiness};
