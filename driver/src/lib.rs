//! A userspace NVMe driver over physical addresses, VFIO or IOMMUFD.
//!
//! Take a [`pci::Claim`] on a drive, [attach](Controller::attach) its controller, pick a
//! [`Namespace`], and open an [`IoQueue`] on each thread. The [`sim::Simulator`] stands in for a
//! drive:
//!
//! ```
//! use nvfio_driver::sim::{Simulator, SimulatorOptions};
//! use nvfio_driver::{Io, IoQueue, Operation, QueueOptions};
//!
//! let controller = Simulator::default().attach(&SimulatorOptions::default())?;
//! let mut queue = IoQueue::open(&[controller.namespace(None)?], &QueueOptions::new(1, 4096))?;
//! let read = Io { operation: Operation::Read, namespace: 0, offset: 0, len: 4096 };
//! queue.submit(0, read)?;
//! queue.commit();
//! queue.wait().expect("one is in flight").outcome?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `examples/read_block.rs` does the same on a real drive, and `examples/identify.rs` sends commands
//! of its own. With [`setting::set_names`], error messages use a program's own names for the options.

pub mod dma;
#[doc(hidden)]
pub mod inquiry;
#[doc(hidden)]
pub mod lending;
mod name;
mod nvme;
pub mod pci;
mod pin_channel;
pub mod setting;
pub mod sim;
mod slices;
mod spec;
mod sys;
mod transport;
#[doc(hidden)]
pub mod units;

pub use dma::{Mode, PageSize, Policy};
pub use name::{DeviceName, Drive};
pub use nvme::{
    Completion, Controller, ControllerOptions, DriveCondition, Error, Failure, Io, IoError,
    IoQueue, Namespace, NamespaceStatistics, Operation, PollingTime, QueueOptions, QueueSize,
    SglOptions, Statistics,
};
#[doc(hidden)]
pub use nvme::{reclaim, unreclaimed_drives};
pub use spec::{
    Format, Health, Nsid, PiError, PiField, PiFormat, PiOptions, RawCommand, Status, Zone,
    ZoneState, Zoning,
};

/// Property tests draw the same cases on every run; `PROPTEST_RNG_SEED` draws others.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let mut config = Config { cases, failure_persistence: None, ..Config::default() };
    if matches!(config.rng_seed, RngSeed::Random) {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}
