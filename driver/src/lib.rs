//! A polled userspace NVMe driver.
#![allow(dead_code)]

mod deadline;
pub mod dma;
mod name;
pub mod pci;
mod spec;
mod sys;
pub mod units;

pub use dma::{Mode, PageSize};
pub use name::{DeviceName, Drive};
pub use spec::Nsid;

/// Property tests draw the same cases on every run; `PROPTEST_RNG_SEED` draws others.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let mut config = Config { cases, failure_persistence: None, ..Config::default() };
    if matches!(config.rng_seed, RngSeed::Random) {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}
