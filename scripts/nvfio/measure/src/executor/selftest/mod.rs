//! The self-test: nvfio beside the kernel's driver, on the same drives.

mod checks;
mod folder;
mod procedure;
mod protection;
mod quick;
mod reference;
mod results;
mod setups;
#[cfg(test)]
mod tests;

pub use procedure::SelfTest;
pub(super) use quick::failing_modes;
pub use results::SelfTestResults;
