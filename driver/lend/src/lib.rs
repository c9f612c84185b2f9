//! The host's side of a lent drive: a vfio-user server that pins a guest's memory only as the guest
//! asks. Nothing that the guest writes is trusted.

#![allow(missing_docs, reason = "it serves the command alone, and is no public API")]

mod config_space;
mod device;
mod guest_memory;
mod host;
mod lend;
#[cfg(any(test, feature = "fuzz"))]
pub mod model;
mod pins;
mod server;
mod service;
mod socket;
#[cfg(test)]
mod tests;
mod window;

pub use lend::{Options, lend};
