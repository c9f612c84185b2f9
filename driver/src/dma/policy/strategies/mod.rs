//! The policies that need no tracking table.

pub(super) mod asynchronous;
pub(super) mod deferred;
mod iova_pool;
pub(super) mod optimistic;
pub(super) mod shared;
pub(super) mod strict;
