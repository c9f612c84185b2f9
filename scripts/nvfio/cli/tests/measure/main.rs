//! `nvfio sweep`, `nvfio study` and `nvfio iotlb`, each driven as a user would.

mod assign;
mod count;
mod differential;
mod drives;
mod endings;
mod events;
mod figures;
mod gate;
mod hosts;
mod inputs;
mod iotlb;
mod job_files;
mod meaning;
mod preparation;
mod rounds;
mod selftest;
mod simulator;
mod study;
mod vm;
mod workspace;
