//! Running the command on other machines, through the user's `ssh`.

mod connection;
mod copy;
mod executor;
mod host;
mod inputs;

pub use executor::{HostOptions, HostsExecutor};
pub use inputs::Inputs;
