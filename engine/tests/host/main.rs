//! The engine on this machine, through real fio and the simulated controller.

mod abi;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod jobs;
mod refusals;
