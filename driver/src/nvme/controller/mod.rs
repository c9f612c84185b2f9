//! A controller from reset to shutdown, and its namespaces.

mod admin;
mod handle;
mod namespace;
mod quirks;
mod reclaim;
mod registers;
mod state;

pub use handle::{Controller, ControllerOptions};
pub use namespace::Namespace;
pub use reclaim::{reclaim, unreclaimed_drives};
