use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::SimulatorOptions;
use super::device::SimulatedDevice;
use super::iommu::SimulatedIommu;
use super::medium::Medium;
use super::state::State;
use crate::dma::AddressSpace;
use crate::{Controller, ControllerOptions, Error};

/// A simulated drive with two namespaces of 1 GiB: the first has 512-byte blocks, the second 4 KiB
/// ones. It keeps what is written for as long as it exists.
#[derive(Default)]
pub struct Simulator {
    medium: Arc<Mutex<Medium>>,
}

impl Simulator {
    /// Starts a controller for the drive, in an address space of its own.
    pub fn attach(&self, options: &SimulatorOptions) -> Result<Controller, Error> {
        let (each, controller) = (std::slice::from_ref(options), ControllerOptions::default());
        Ok(self.attach_together(each, &controller, Arc::default())?.remove(0))
    }

    /// Starts several, which share an address space.
    pub(crate) fn attach_together(
        &self,
        each: &[SimulatorOptions],
        controller: &ControllerOptions,
        iommu: Arc<SimulatedIommu>,
    ) -> Result<Vec<Controller>, Error> {
        let space = Arc::new(AddressSpace::behind(iommu.as_backend()));
        let start = |options: &SimulatorOptions| {
            let state = State::new(options.clone(), Arc::clone(&iommu), Arc::clone(&self.medium));
            let (device, space) = (Arc::new(SimulatedDevice::new(state)), Arc::clone(&space));
            Controller::start(device, space, None, options.id, controller, Instant::now())
        };
        each.iter().map(start).collect()
    }
}
