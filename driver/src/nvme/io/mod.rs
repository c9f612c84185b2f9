//! The I/O path.
//!
//! An I/O is checked in `submit`, becomes a command in `command`, and ends in `complete`. One that
//! is too long for a command goes round the same steps, in `split`. Each step has a *plain* case: the
//! same code, left with what a read or write of one command needs, so that it calls nothing.

mod buffers;
mod command;
mod complete;
#[cfg(test)]
mod drive_tests;
#[cfg(test)]
mod guest_tests;
mod options;
mod pair;
mod pieces;
mod prp;
mod queue;
#[cfg(test)]
mod race_tests;
mod retry;
mod route;
mod slots;
mod split;
mod submit;
#[cfg(test)]
mod tests;
mod types;
mod watchdog;

pub use options::{QueueOptions, QueueSize};
pub use queue::IoQueue;
pub use types::{Completion, Io, NamespaceStatistics, Operation, Statistics};
