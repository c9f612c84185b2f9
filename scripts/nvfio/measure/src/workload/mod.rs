//! What a job file means: each section's I/O, its files, and where those lie on a drive.

mod extent;
mod files;
mod io;
mod packing;
mod ranges;
mod reliance;
mod replay;
mod sizes;

pub(crate) use io::MAX_THREADS;
pub(crate) use io::SectionIo;
pub(crate) use ranges::Capacity;
pub(crate) use ranges::arrange;
pub(crate) use reliance::Reliance;
pub(crate) use sizes::WRITE;
