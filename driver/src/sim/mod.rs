//! A software controller behind the same traits as a real one.
//!
//! It is for unit tests, injected faults and trying job files out. It proves nothing about VFIO or
//! NVMe. Its speed means nothing, or with a [`Profile`] is a model of another machine's.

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
mod profile;
mod queue;
mod simulator;
mod state;
mod timing;
mod transfer;
mod zones;

pub use fault::Fault;
pub use format::DriveFormat;
pub use options::SimulatorOptions;
pub use profile::Profile;
pub use simulator::Simulator;
