//! `tracked`: a page is pinned when first used, and a manager unpins it once it is idle.

mod manager;
mod page_state;
mod page_table;

pub(super) use manager::Tracked;

// `page_state` takes its atomic from here, so that a test can give it loom's.
use std::sync::atomic::AtomicU32;
