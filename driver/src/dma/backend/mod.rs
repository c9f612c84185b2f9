//! How each mode makes memory reachable.

pub(super) mod encryption;
pub(crate) mod iommu;
pub(super) mod iommufd;
pub(super) mod lent;
pub(crate) mod physical;
pub(super) mod platform;
pub(super) mod vfio;

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nvfio_util::lock;

use super::memory::pages::{Memory, PageSource};
use super::memory::shared_page::PagePool;
use super::{AddressMap, Error};
use crate::Drive;

/// What physical addresses and an IOMMU each do in their own way.
pub(super) trait Backend: Send + Sync {
    fn page_source(&self) -> PageSource;

    /// The pages that these drives may share.
    fn page_pool(&self) -> &PagePool;

    fn unstopped(&self) -> &Unstopped;

    /// Pins `memory` and lets every device in the space read and write it.
    fn map(self: Arc<Self>, memory: &Memory, merging: Merging) -> Result<DeviceMapping, Error>;
}

/// Whether the IOMMU may use larger pages than the memory has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Merging {
    Forbidden,
    /// For memory whose page size is on no label. It takes fewer mappings.
    Allowed,
}

/// What a backend did to make memory reachable.
pub(super) struct DeviceMapping {
    pub(super) addresses: AddressMap,
    /// The calls that it took, and the time in them.
    pub(super) maps: u64,
    pub(super) map_time: Duration,
    /// Undoes it when dropped.
    pub(super) _guard: Box<dyn Any + Send + Sync>,
}

/// The drives that could not be stopped. They may use any address that they were ever given, so
/// while there is one, no address of their space is given out again.
#[derive(Default)]
pub(super) struct Unstopped(Mutex<Vec<Drive>>);

impl Unstopped {
    pub(super) fn add(&self, drive: Drive) {
        lock(&self.0).push(drive);
    }

    /// Where nothing is sure to keep them from retained memory, they keep its pages.
    pub(super) fn abandon(&self, memory: &Memory) {
        for drive in &*lock(&self.0) {
            if let (Some(pages), Drive::Pci(address)) = (memory.retained(), drive) {
                pages.abandon_to(*address);
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }
}
