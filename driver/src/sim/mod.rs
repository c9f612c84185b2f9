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

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use fault::Fault;

use crate::dma::AddressSpace;
use crate::{Controller, ControllerOptions, Error};
use device::Device;
use iommu::SimulatedIommu;
use medium::Medium;

/// How the simulated controller behaves.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SimulatorOptions {
    /// The pages of buffer that its IOTLB holds, least recently used first out. 0 is no IOTLB.
    pub iotlb_entries: usize,
    /// How much longer an I/O takes for each page that is not there.
    pub iotlb_miss_cost: Duration,
    /// What goes wrong.
    pub fault: Option<Fault>,
    /// If false, reads and writes succeed and do nothing: for measuring the driver alone.
    pub moves_data: bool,
    pub(crate) queue_pairs: u16,
    pub(crate) queue_entries: u16,
    /// A command moves up to `4096 << this` bytes.
    pub(crate) mdts: u8,
    pub(crate) doorbell_stride: u8,
    pub(crate) largest_deallocation: u32,
}

impl Default for SimulatorOptions {
    fn default() -> Self {
        Self {
            iotlb_entries: 0,
            iotlb_miss_cost: Duration::from_micros(1),
            fault: None,
            moves_data: true,
            queue_pairs: 64,
            queue_entries: 2048,
            mdts: 7,
            doorbell_stride: 0,
            largest_deallocation: 1 << 16,
        }
    }
}

/// A simulated drive with two namespaces of 1 GiB: the first has 512-byte blocks, the second 4 KiB
/// ones. It keeps what is written for as long as it exists.
#[derive(Default)]
pub struct Simulator {
    medium: Arc<Mutex<Medium>>,
}

impl Simulator {
    /// Starts a controller for the drive, in an address space of its own.
    pub fn attach(&self, options: &SimulatorOptions) -> Result<Controller, Error> {
        let iommu = Arc::<SimulatedIommu>::default();
        let device = Device::new(options.clone(), Arc::clone(&iommu), Arc::clone(&self.medium));
        let space = Arc::new(AddressSpace::simulated(iommu.as_backend()));
        Controller::start(
            Arc::new(device),
            space,
            None,
            &ControllerOptions::default(),
            Instant::now(),
        )
    }
}
