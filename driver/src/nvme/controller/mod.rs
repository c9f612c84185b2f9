//! A controller from reset to shutdown, and its namespaces.

mod condition;
mod handle;
mod host_memory;
mod namespace;
mod options;
mod passthrough;
mod queues;
mod quirks;
mod reclaim;
mod registers;
mod serial;
mod state;
mod zones;

pub use condition::DriveCondition;
pub use handle::Controller;
pub use namespace::Namespace;
pub use options::ControllerOptions;
pub(super) use queues::Vector;
pub use reclaim::{reclaim, unreclaimed_drives};
