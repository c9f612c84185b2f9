//! NVMe controllers as the kernel's PCI layer shows them: addresses, sysfs, binding.

mod address;
mod binding;
mod channel;
mod claim;
mod device;
mod drivers;
mod error;
mod function;
mod group;

pub use address::PciAddress;
#[doc(hidden)]
pub use binding::{Binding, Owner};
pub(crate) use channel::{ChannelRegisters, no_answer};
pub use claim::Claim;
pub(crate) use claim::ControllerLock;
pub use device::PciDevice;
pub(crate) use device::PciId;
pub use error::Error;
pub(crate) use function::Function;
#[doc(hidden)]
pub use group::IommuGroup;
