//! `nvfio sweep` and `nvfio iotlb`, each driven as a user would.

mod count;
mod differential;
mod drives;
mod endings;
mod figures;
mod iotlb;
mod job_files;
mod meaning;
mod simulator;
mod vm;
mod workspace;
