//! `tracked`: a page is pinned when first used, and a manager unpins it once it is idle.
//!
//! The table and the manager are the same whether the manager is a thread of this process (`local`)
//! or of a lent drive's host (`cooperative`).

mod cooperative;
mod idle_limit;
mod local;
pub(crate) mod manager;
pub(crate) mod page_state;
pub(crate) mod page_table;
#[cfg(test)]
mod tests;

pub(super) use cooperative::Cooperative;
pub(super) use local::Tracked;

// `page_state` takes its atomic from here, so that a test can give it loom's.
use std::sync::atomic::AtomicU32;
