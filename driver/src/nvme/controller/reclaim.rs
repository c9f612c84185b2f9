//! Cleaning up after a `phys` run that was killed.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nvfio_util::{attribute, names_in, wait_for};

use super::quirks::Quirks;
use super::registers::Registers;
use crate::Drive;
use crate::dma;
use crate::dma::memory::retained::Leftovers;
use crate::nvme::Error;
use crate::pci::{Claim, Function, Owner, PciAddress, PciDevice, PciId};

/// For the kernel's driver to reset a controller that it has just been given.
const PROBE_LIMIT: Duration = Duration::from_secs(30);

/// Stops a controller that a killed process left running, and only then frees the hugepages that
/// it could still write to. True if it freed any.
///
/// [`Controller::attach`](super::Controller::attach) does this by itself.
pub fn reclaim(claim: &Claim) -> Result<bool, Error> {
    let device = claim.device();
    let address = device.address();
    let leftovers = leftovers();
    if !leftovers.drives().contains(&address) {
        return Ok(false);
    }
    let _lock = claim.lock_controller().map_err(Error::Claim)?;
    let is_stopped = match device.owner() {
        Owner::Kernel => wait_for(PROBE_LIMIT, || is_live(device).then_some(())).is_some(),
        // It may be powered down, and nothing shows whether it has been reset.
        Owner::Vfio => false,
        Owner::Physical | Owner::Nobody => {
            let action = format!("stop the I/O that a killed run left on {address}");
            let function = Function::from_sysfs(device).map_err(dma::Error::doing(action))?;
            (Registers::new(Arc::new(function), Quirks::of(PciId::of(device))).disable())
                .map_err(|failure| Error::Controller { drive: Drive::Pci(address), failure })?;
            true
        }
    };
    leftovers.free(|drive| is_stopped && drive == address);
    Ok(is_stopped)
}

/// The drives for which hugepages are still retained, and which [`reclaim`] has yet to stop. It
/// first frees the pages of drives whose hot-plug slot is empty.
pub fn unreclaimed_drives() -> Vec<PciAddress> {
    leftovers().drives()
}

fn leftovers() -> Leftovers {
    let leftovers = Leftovers::find();
    leftovers.free(is_unplugged);
    leftovers
}

/// Whether the kernel's driver has finished the reset with which it starts.
fn is_live(device: &PciDevice) -> bool {
    let state = |name: &String| device.attribute(&format!("nvme/{name}/state"));
    names_in(device.path().join("nvme")).iter().filter_map(state).any(|state| state == "live")
}

/// That sysfs does not list a drive proves nothing: one that was removed there goes on running.
fn is_unplugged(drive: PciAddress) -> bool {
    let slots = Path::new("/sys/bus/pci/slots");
    let is_its_empty_slot = |slot: &String| {
        let read = |name| attribute::<String>(slots.join(slot).join(name));
        read("address").is_some_and(|place| drive.to_string().starts_with(&place))
            && read("adapter").is_some_and(|present| present == "0")
    };
    PciDevice::find(drive).is_err() && names_in(slots).iter().any(is_its_empty_slot)
}
