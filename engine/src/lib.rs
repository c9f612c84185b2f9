//! nvfio's C ABI: all that a workload generator needs to run jobs on the driver.
//!
//! A *run* holds *jobs*, and each job names *files*, which are namespaces. Preparing the run
//! decides how every job will reach its drives, or refuses all of it. A started job is a *queue*.
//! `include/nvfio.h` is written from [`abi`].

pub mod abi;
mod budget;
mod checks;
mod drives;
mod host;
mod job;
mod layout;
mod plan;
mod queue;
mod run;
mod settings;
mod station;
mod statistics;
mod types;
mod walk;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// What stops a run or a job, in words that name the cause and the remedy. It is only ever shown.
type Refusal = Box<dyn std::error::Error + Send + Sync>;

/// Goes on after another thread's panic, which has been reported: drives must still be released.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
