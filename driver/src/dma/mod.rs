//! Memory that a device can reach: pages, IOVAs, the three modes, and when buffers are mapped.

mod error;
mod hugefile;
pub(crate) mod iommu;
mod iommufd;
mod kinds;
mod limits;
mod memory;
pub(crate) mod physical;
pub(crate) mod policy;
mod ranges;
mod region;
mod shared_page;
mod space;
mod vfio;

pub use error::Error;
pub(crate) use hugefile::{Leftovers, remove_orphans};
pub(crate) use kinds::Iova;
pub use kinds::{Access, Mode, PageSize};
pub use limits::{check_hugepages, check_memlock, free_hugepages};
pub use policy::{MappingStatistics, Policy, Protection};
pub(crate) use region::{AddressMap, Region};
pub(crate) use space::AddressSpace;
