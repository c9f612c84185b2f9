//! When buffers are mapped, and for how long they stay so.
//!
//! `static` maps once and does not come through here. Every other policy is a `Strategy`, which
//! [`StreamingBuffers`] drives with one `Mapper` for its calls.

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

pub use meter::MappingStatistics;
pub use options::{BufferUsage, Protection};
pub(crate) use streaming::{StreamingBuffers, streaming_buffers};
