//! A controller from reset to shutdown, and its namespaces.

mod admin;
mod condition;
mod handle;
mod host_memory;
mod namespace;
mod quirks;
mod reclaim;
mod registers;
mod state;

pub use condition::Condition;
pub use handle::{Controller, ControllerOptions};
pub use namespace::Namespace;
pub use reclaim::{reclaim, unreclaimed_drives};
