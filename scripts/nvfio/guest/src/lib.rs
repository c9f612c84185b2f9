//! The guest: QEMU with an emulated IOMMU and NVMe drives, or with real drives under KVM, running
//! one command among the host's files.

#![allow(missing_docs, reason = "it serves the command alone, and is no public API")]

mod accelerator;
mod assigned;
mod board;
mod cache;
mod clock;
mod counters;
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
pub use counters::Counters;
pub use drive::EmulatedDrive;
pub use kvm::assignment_obstacle;
pub use options::{AssignedDrive, Guest, Iommu, IommuModel};
pub use qemu::cpu_thread;
