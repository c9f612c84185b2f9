//! Cleaning up after a `phys` run that was killed.

use std::sync::Arc;

use super::quirks::Quirks;
use super::registers::Registers;
use crate::Drive;
use crate::dma;
use crate::dma::memory::hugefile::{Leftovers, remove_orphans};
use crate::nvme::Error;
use crate::pci::{Claim, Function, Owner};

/// Stops a controller that a killed process left running, and only then frees the hugepages that
/// it could still write to. True if there were any.
///
/// [`Controller::attach`](super::Controller::attach) does this by itself.
pub fn reclaim(claim: &Claim) -> Result<bool, Error> {
    remove_orphans();
    let device = claim.device();
    let address = device.address();
    let Some(leftovers) = Leftovers::of(address) else { return Ok(false) };
    let _lock = claim.lock_controller().map_err(Error::Claim)?;
    let action = |verb| format!("{verb} that a killed run left on {address}");
    // The kernel's driver has reset it, and may be using it.
    if device.owner() != Owner::Kernel {
        let function =
            Function::from_sysfs(device).map_err(dma::Error::doing(action("stop the I/O")))?;
        // Under VFIO it may be powered down, and is cut off from physical addresses in any case.
        if device.owner() != Owner::Vfio {
            (Registers::new(Arc::new(function), Quirks::of(device)).disable())
                .map_err(|failure| Error::Controller { drive: Drive::Pci(address), failure })?;
        }
    }
    leftovers.free().map_err(dma::Error::doing(action("free the hugepages")))?;
    Ok(true)
}
