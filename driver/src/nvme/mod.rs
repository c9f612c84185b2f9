//! The NVMe driver proper: rings, the controller, and the I/O path over them.

#![forbid(unsafe_code)]

mod controller;
mod error;
mod io;
mod ring;

pub use controller::{
    Controller, ControllerOptions, DriveCondition, Namespace, reclaim, unreclaimed_drives,
};
pub use error::{Error, Failure, IoError};
pub use io::{
    Completion, Io, IoQueue, NamespaceStatistics, Operation, PollingTime, QueueOptions, QueueSize,
    SglOptions, Statistics,
};
