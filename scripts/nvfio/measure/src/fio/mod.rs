//! One run of fio: its jobs on their drives and CPUs, its job file, and its process.

pub(crate) mod batch;
pub(crate) mod cpus;
mod groups;
pub(crate) mod invocation;
mod limit;
pub(crate) mod placement;
pub(crate) mod process;
pub(crate) mod scratch;
