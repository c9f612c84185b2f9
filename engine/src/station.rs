//! A station: drives that are attached together, in one mode and one address space.

use std::collections::BTreeSet;
use std::sync::RwLock;
use std::time::{Duration, Instant};

use nvfio_driver::sim::{Simulator, SimulatorOptions};
use nvfio_driver::{Controller, ControllerOptions, DeviceName, Drive, Mode, Namespace};

use crate::Refusal;
use crate::drives::Drives;

/// Jobs that need the same get the same station, with no reset between them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Setup {
    pub(crate) drives: BTreeSet<Drive>,
    /// `None` for the simulator.
    pub(crate) mode: Option<Mode>,
    pub(crate) controller: ControllerOptions,
    pub(crate) simulator: SimulatorOptions,
}

/// What stations are attached from.
#[derive(Default)]
pub(crate) struct Hardware {
    pub(crate) drives: RwLock<Drives>,
    simulator: Simulator,
}

/// An attached station. Dropping it shuts its controllers down.
pub(crate) struct Station {
    pub(crate) controllers: Vec<Controller>,
    pub(crate) attach_time: Duration,
}

impl Setup {
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        !self.drives.is_disjoint(&other.drives)
    }

    pub(crate) fn attach(&self, hardware: &Hardware) -> Result<Station, Refusal> {
        let drives = hardware.drives.read().map_err(|_| "an earlier step crashed")?;
        let claims = self.drives.iter().filter_map(|drive| match (drive, self.mode) {
            (Drive::Pci(address), Some(mode)) => Some(drives.bound_for(*address, mode)),
            _ => None,
        });
        let claims = claims.collect::<Result<Vec<_>, _>>()?;
        let began = Instant::now();
        let controllers = match self.mode {
            Some(mode) => Controller::attach(&claims, mode, &self.controller)?,
            None => vec![hardware.simulator.attach(&self.simulator)?],
        };
        Ok(Station { controllers, attach_time: began.elapsed() })
    }
}

impl Station {
    /// `None` if the file is on another station's drive.
    pub(crate) fn namespace(&self, file: &DeviceName) -> Option<Result<Namespace, Refusal>> {
        let controller =
            self.controllers.iter().find(|controller| controller.drive() == file.drive)?;
        Some(controller.namespace(file.nsid).map_err(Refusal::from))
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.controllers.iter().any(|controller| controller.failure().is_some())
    }
}

/// `sim` is no mode, and is not to be mistaken for one.
pub(crate) fn mode_label(mode: Option<Mode>) -> String {
    mode.map_or_else(|| "sim".to_owned(), |mode| mode.to_string())
}
