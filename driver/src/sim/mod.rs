//! A software controller behind the same traits as a real one.
//!
//! It is for unit tests, injected faults and trying job files out. It proves nothing about VFIO or
//! NVMe, and its speed means nothing.

mod admin;
mod blocks;
mod device;
mod fault;
mod format;
mod io;
pub(crate) mod iommu;
mod iotlb;
mod medium;
mod options;
mod queue;
mod simulator;
mod state;
mod throttle;
mod transfer;
mod zones;

pub use fault::Fault;
pub use format::DriveFormat;
pub use options::SimulatorOptions;
pub use simulator::Simulator;
