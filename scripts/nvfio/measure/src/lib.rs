//! Running a fio job file over a grid of cells.
//!
//! A job file and axes make a [`Plan`]. One of its cells, with its `workload` laid out on given
//! drives, is an `Invocation` of fio.
//! An [`Experiment`] says what is kept of each, and an [`Executor`] is the place where they run.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "it serves the command alone, and is no public API")]

mod dry_run;
mod executor;
mod experiment;
mod fio;
mod iotlb;
mod job;
mod plan;
mod probe;
mod protocol;
mod study;
mod sweep;
mod trace;
mod workload;

pub use executor::{
    AssignOptions, Call, Design, Executor, GuestExecutor, GuestOptions, HostOptions, HostsExecutor,
    Inputs, LocalExecutor, Order, SelfTest, SelfTestResults, serve_caller,
};
pub use experiment::{Experiment, KnownDrives};
pub use fio::cpus::CpuList;
pub use iotlb::{IotlbOptions, IotlbProbe};
pub use job::Consent;
pub use plan::axes::Axes;
pub use plan::suite::{Suite, suite_names};
pub use plan::{Plan, RunLength};
pub use protocol::{Caller, Ending};
pub use study::{Study, StudyOptions};
pub use sweep::Sweep;
