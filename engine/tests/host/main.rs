//! The engine on this machine, through real fio and the simulated controller.

mod abi;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod features;
mod jobs;
mod refusals;
