//! The real drives of a run: claimed for all of it, and left bound as they were found.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use nvfio_driver::pci::{Binding, Claim, Owner, PciAddress, PciDevice};
use nvfio_driver::{Mode, dma};

use crate::refusal::Refusal;

struct ClaimedDrive {
    claim: Arc<Claim>,
    original: Binding,
}

#[derive(Default)]
pub(crate) struct ClaimedDrives(BTreeMap<PciAddress, ClaimedDrive>);

/// The mode that `dma_mode=auto` means for a drive as it is bound now.
pub(crate) fn automatic_mode(device: &PciDevice) -> Result<Mode, Refusal> {
    match device.owner() {
        Owner::Physical => Ok(Mode::Phys),
        Owner::Vfio if Mode::Iommufd.check(device).is_ok() => Ok(Mode::Iommufd),
        Owner::Vfio => Ok(Mode::Vfio),
        Owner::Kernel | Owner::Nobody => {
            let (address, driver) = (device.address(), device.driver());
            let mode = if device.iommu_group().is_some() { Mode::Vfio } else { Mode::Phys };
            Err(format!(
                "{address}: is bound to {}, and this engine never takes a drive by itself.\n\
                 Bind it: sudo nvfio bind {address} --mode {mode}",
                driver.as_deref().unwrap_or("no driver")
            )
            .into())
        }
    }
}

/// Whether the drive must be rebound for `mode`. An error if that would not help, or is not allowed.
pub(crate) fn needs_rebind(
    device: &PciDevice,
    mode: Mode,
    may_rebind: bool,
) -> Result<bool, Refusal> {
    let is_ours = matches!(device.owner(), Owner::Vfio | Owner::Physical);
    match mode.check(device) {
        Ok(()) => Ok(false),
        Err(error @ (dma::Error::WrongDriver { .. } | dma::Error::Translating { .. }))
            if is_ours =>
        {
            may_rebind
                .then_some(true)
                .ok_or_else(|| format!("{}, or set dma_rebind=1", Refusal::from(error)).into())
        }
        Err(error) => Err(error.into()),
    }
}

impl ClaimedDrives {
    /// Also frees what a killed run left on the drive, so that its hugepages count as free.
    pub(crate) fn claim(&mut self, device: &PciDevice) -> Result<(), Refusal> {
        if let Entry::Vacant(entry) = self.0.entry(device.address()) {
            let claim = Arc::new(Claim::take(device.clone())?);
            nvfio_driver::reclaim(&claim)?;
            entry.insert(ClaimedDrive { claim, original: device.binding() });
        }
        Ok(())
    }

    /// The drive's claim, with the drive bound for `mode`. The plan has made sure that it may be.
    pub(crate) fn bound_for(&self, address: PciAddress, mode: Mode) -> Result<Arc<Claim>, Refusal> {
        let claim = &self.0.get(&address).ok_or("the run has released its drives")?.claim;
        if needs_rebind(claim.device(), mode, true)? {
            claim.rebind(&if mode == Mode::Phys {
                Binding::physical()
            } else {
                Binding::vfio()
            })?;
        }
        Ok(Arc::clone(claim))
    }

    /// Puts back the bindings of the drives that no controller is attached to, and lets them go.
    pub(crate) fn release(&mut self) -> Result<(), Refusal> {
        let restore = |ClaimedDrive { claim, original }| match Arc::into_inner(claim) {
            Some(claim)
                if claim.device().path().exists() && claim.device().binding() != original =>
            {
                claim.rebind(&original)
            }
            _ => Ok(()),
        };
        let outcomes: Vec<_> = std::mem::take(&mut self.0).into_values().map(restore).collect();
        Ok(outcomes.into_iter().collect::<Result<(), _>>()?)
    }
}
