//! The guest: QEMU with an emulated IOMMU and NVMe drives, running one command among the host's
//! files.

#![allow(missing_docs, reason = "it serves the command alone, and is no public API")]

mod accelerator;
mod board;
mod cache;
mod clock;
mod drive;
mod initramfs;
mod kernel;
mod kvm;
mod lockstep;
mod machine;
mod options;
mod qemu;
mod run;
mod session;

pub use accelerator::{Accelerator, inside};
pub use drive::Drive;
pub use options::{Guest, Iommu, IommuModel};
