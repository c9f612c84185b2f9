//! Memory that a device can reach.

mod kinds;

pub use kinds::{Access, Mode, PageSize};
