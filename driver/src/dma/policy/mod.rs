//! When buffers are mapped, and for how long they stay so.
//!
//! `static` maps once and does not come through here. Every other policy is a `Strategy`, which
//! [`StreamingBuffers`] drives with one `Mapper` for its calls.

mod extents;
mod mapper;
mod meter;
mod options;
mod sidecore;
mod strategies;
mod strategy;
mod streaming;
#[cfg(test)]
mod tests;
mod tracked;
mod worker;

pub use meter::MappingStatistics;
pub(crate) use options::BufferUsage;
pub use options::Protection;
pub(crate) use streaming::StreamingBuffers;
