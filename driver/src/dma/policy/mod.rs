//! When buffers are mapped, and for how long they stay so.
//!
//! `static` maps once and does not come through here. Every other policy is behind
//! [`StreamingBuffers`]. All but `copy` are a `Strategy`, with one `Mapper` for its calls.

mod copy;
mod extents;
pub(crate) mod mapper;
mod meter;
mod options;
mod sidecore;
mod strategies;
mod strategy;
mod streaming;
#[cfg(test)]
mod tests;
pub(crate) mod tracked;
mod worker;

pub(crate) use copy::PoolLayout;
pub use meter::MappingStatistics;
pub use options::{BufferUsage, Protection};
pub(crate) use strategy::StreamingBuffers;
pub(crate) use streaming::streaming_buffers;
