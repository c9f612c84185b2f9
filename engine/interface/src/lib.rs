//! What the engine and the programs that run it agree on: its options, the memory that they come
//! to, and its statistics. This is no public API.

#![forbid(unsafe_code)]

mod layout;
mod options;
mod pages;
mod statistics;

pub use layout::BufferLayout;
pub use options::{EngineOption, EngineOptions, OPTIONS, Order, Scope};
pub use pages::PageDemand;
pub use statistics::{EngineStatistics, Real};
