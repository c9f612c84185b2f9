//! Memory that a device can reach: pages, IOVAs, the three modes, and when buffers are mapped.

mod aliases;
pub(crate) mod backend;
mod error;
pub(crate) mod memory;
mod page_size;
pub(crate) mod policy;
mod region;
pub(crate) mod ring;
mod space;
mod timer;
mod types;
pub(crate) mod views;

pub(crate) use aliases::Aliases;
#[doc(hidden)]
pub use backend::encryption::refuses_identity_domains;
#[doc(hidden)]
pub use backend::platform::pages_per_call;
pub use error::Error;
#[doc(hidden)]
pub use memory::limits::{check_hugepages, check_memlock, free_hugepages};
pub use page_size::PageSize;
pub use policy::{MappingStatistics, Protection};
pub(crate) use region::Region;
pub(crate) use space::AddressSpace;
#[doc(hidden)]
pub use timer::{MappingTimer, TimedMemory};
pub use types::{Access, Mode, Policy};
pub(crate) use types::{AddressMap, Iova};
