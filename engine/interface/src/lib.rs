//! What the engine and the programs that run it agree on: its options, the memory that they come
//! to, the order of jobs, and its statistics. This is no public API.

#![forbid(unsafe_code)]

mod commands;
mod layout;
mod options;
mod pages;
mod settings;
mod statistics;
mod succession;

pub use commands::CommandOptions;
pub use layout::BufferLayout;
pub use options::{EngineOption, EngineOptions, OPTIONS, Scope, SpanOrder};
pub use pages::PageDemand;
pub use settings::SETTING_NAMES;
pub use statistics::{EngineStatistics, Polling, Real, Traffic, Transfers};
pub use succession::{Start, Succession};
