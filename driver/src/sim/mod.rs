//! A software controller behind the same traits as a real one.
//!
//! It is for unit tests, injected faults and trying job files out. It proves nothing about VFIO or
//! NVMe, and its speed means nothing.

mod admin;
mod device;
mod fault;
mod io;
pub(crate) mod iommu;
mod iotlb;
mod medium;
mod options;
mod queue;
mod simulator;
mod state;
mod throttle;

pub use fault::Fault;
pub use options::SimulatorOptions;
pub use simulator::Simulator;
