//! What a result folder holds, and reading and writing it.

pub(crate) mod assign;
pub(crate) mod cell;
pub(crate) mod files;
pub(crate) mod fio;
pub(crate) mod folder;
pub(crate) mod hosts;
pub(crate) mod latency;
pub(crate) mod mapping;
pub(crate) mod metric;
pub(crate) mod outputs;
mod platform;
pub(crate) mod probe;
pub(crate) mod question;
pub(crate) mod repeat;
pub(crate) mod run;
pub(crate) mod study;
pub(crate) mod timeline;
