//! The NVMe driver proper: controller, namespaces, queue pairs and the I/O path over them.

mod admin;
mod buffers;
mod controller;
mod core;
mod doorbell;
mod error;
mod gated;
#[cfg(test)]
mod guest_tests;
mod io;
mod io_queue;
mod lifecycle;
mod namespace;
mod options;
mod prp;
mod queue_pair;
mod quirks;
mod reclaim;
mod ring;
#[cfg(test)]
mod tests;
mod transfer;
mod watchdog;

pub use controller::{Controller, ControllerOptions};
pub use error::{Error, Failure, IoError};
pub use io::{Completion, Io, Operation};
pub use io_queue::IoQueue;
pub use namespace::Namespace;
pub use options::{NamespaceStatistics, QueueOptions, QueueSize, Statistics};
pub use reclaim::reclaim;
