//! nvfio's C ABI: all that a workload generator needs to run jobs on the driver.
//!
//! A *run* holds *jobs*, and each job names *files*, which are namespaces. Preparing the run
//! decides how every job will reach its drives, or refuses all of it. A started job is a *queue*.
//! `include/nvfio.h` is written from [`abi`].

pub mod abi;
mod attach;
mod blank;
mod budget;
mod checks;
mod drives;
mod features;
mod host;
mod job;
mod plan;
mod queue;
mod refusal;
mod run;
mod spaces;
mod statistics;
mod tally;
mod types;
mod walk;
mod zipf;
