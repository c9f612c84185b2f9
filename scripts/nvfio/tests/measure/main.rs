//! `nvfio sweep` and `nvfio iotlb`, each driven as a user would.

mod count;
mod drives;
mod endings;
mod iotlb;
mod job_files;
mod simulator;
mod vm;
mod workspace;
