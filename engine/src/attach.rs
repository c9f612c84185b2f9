//! Drives that are attached together, in one mode and one address space.

use std::collections::BTreeSet;
use std::sync::RwLock;
use std::time::{Duration, Instant};

use nvfio_driver::sim::{Simulator, SimulatorOptions};
use nvfio_driver::{Controller, ControllerOptions, DeviceName, Drive, Mode, Namespace, PageSize};

use crate::drives::ClaimedDrives;
use crate::refusal::Refusal;

/// One address space and its drives. Jobs that need the same find it attached, with no reset between.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct AttachOptions {
    pub(crate) drives: BTreeSet<Drive>,
    /// `None` for the simulator.
    pub(crate) mode: Option<Mode>,
    pub(crate) controller: ControllerOptions,
    pub(crate) simulator: SimulatorOptions,
}

/// Dropping it shuts the controllers down.
pub(crate) struct AttachedDrives {
    pub(crate) controllers: Vec<Controller>,
    pub(crate) attach_time: Duration,
    /// Those that were asked for.
    namespaces: Vec<(DeviceName, Namespace)>,
}

impl AttachOptions {
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        !self.drives.is_disjoint(&other.drives)
    }

    /// Resets the options that make no difference to its drives, which are among `controllers`.
    pub(crate) fn drop_unused(&mut self, controllers: &[Controller]) {
        let mut own = controllers.iter().filter(|it| self.drives.contains(&it.drive()));
        if !own.clone().any(Controller::offers_shadow_doorbells) {
            self.controller.shadow_doorbells = false;
        }
        if self.mode == Some(Mode::Phys) || own.all(|controller| controller.host_memory()[0] == 0) {
            self.controller.host_memory_page_size = PageSize::base();
        }
    }

    pub(crate) fn attach(
        &self,
        drives: &RwLock<ClaimedDrives>,
        simulator: &Simulator,
    ) -> Result<AttachedDrives, Refusal> {
        let drives = drives.read().map_err(|_| "an earlier step crashed")?;
        let claims = self.drives.iter().filter_map(|drive| match (drive, self.mode) {
            (Drive::Pci(address), Some(mode)) => Some(drives.bound_for(*address, mode)),
            _ => None,
        });
        let claims = claims.collect::<Result<Vec<_>, _>>()?;
        let began = Instant::now();
        let controllers = match self.mode {
            Some(mode) => Controller::attach(&claims, mode, &self.controller)?,
            None => vec![simulator.attach(&self.simulator)?],
        };
        Ok(AttachedDrives { controllers, attach_time: began.elapsed(), namespaces: Vec::new() })
    }
}

impl AttachedDrives {
    /// `None` if the file is on none of these drives.
    pub(crate) fn namespace(&mut self, file: &DeviceName) -> Option<Result<Namespace, Refusal>> {
        if let Some((_, known)) = self.namespaces.iter().find(|(name, _)| name == file) {
            return Some(Ok(known.clone()));
        }
        let controller =
            self.controllers.iter().find(|controller| controller.drive() == file.drive)?;
        let found = controller.namespace(file.nsid).map_err(Refusal::from);
        Some(found.inspect(|namespace| self.namespaces.push((*file, namespace.clone()))))
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.controllers.iter().any(|controller| controller.failure().is_some())
    }
}

/// `sim` is no mode, and is not to be mistaken for one.
pub(crate) fn mode_label(mode: Option<Mode>) -> String {
    mode.map_or_else(|| "sim".to_owned(), |mode| mode.to_string())
}
