//! The machine's side of a run: what uses a drive, taking it from the kernel and giving it back,
//! hugepages, and whether each mode can run. Every change is noted first, so that it can be undone
//! after a kill.

#![allow(missing_docs, reason = "it serves the command alone, and is no public API")]

pub mod admin;
pub mod bind;
pub mod doctor;
pub mod drive;
mod grant;
pub mod hugepages;
pub mod inventory;
pub mod iommu;
pub mod iotlb_counters;
pub mod kernel_log;
pub mod lease;
pub mod names;
mod node;
pub mod obstacle;
pub mod parameter;
pub mod process;
pub mod programs;
pub mod record;
pub mod setup;
mod shared_access;
mod signatures;
mod state;
mod system;
pub mod tracepoint;
mod usage;

pub use usage::InUse;
