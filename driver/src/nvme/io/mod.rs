//! The two I/O paths.
//!
//! The *bare* path takes an I/O that is one command with nothing but blocks and PRPs, on a buffer
//! that is mapped for good. It calls nothing. The *general* path takes any I/O, as a *request*: it
//! maps the buffer, lets the request wait for those that it depends on (`order`), and sends it as
//! one or more *children* (`split`). Both use `validate`, `encode` and `reap`.

mod aliases;
mod buffers;
#[cfg(test)]
mod drive_tests;
mod encode;
#[cfg(test)]
mod format_tests;
#[cfg(test)]
mod guest_tests;
mod integrity;
mod metadata;
mod options;
mod order;
#[cfg(test)]
mod order_tests;
mod pair;
mod polling;
mod prp;
mod queue;
#[cfg(test)]
mod race_tests;
mod reap;
mod route;
mod sgl;
mod slots;
mod split;
mod stray;
mod submit;
mod tags;
#[cfg(test)]
mod tests;
mod types;
mod validate;
mod watchdog;

pub use options::{QueueOptions, QueueSize, SglOptions};
pub use queue::IoQueue;
pub use types::{Completion, Io, NamespaceStatistics, Operation, PollingTime, Statistics};
