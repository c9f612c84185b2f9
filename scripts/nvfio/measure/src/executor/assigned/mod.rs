//! Running cells in a KVM guest that has this machine's drives.
//!
//! The sweep stays on the host. It keeps one `machine` up for as long as cells can share it, and
//! has the `agent` in there set the guest up and run fio.

mod agent;
mod guests;
mod host_pages;
mod keeper;
mod machine;
mod marks;
mod messages;
mod observer;
mod resources;

pub use agent::serve_cells;
pub use guests::AssignOptions;
pub(super) use guests::Guests;
pub(super) use machine::Machine;
pub(super) use resources::guest_memory;
