//! Running cells in a KVM guest that has this machine's drives.
//!
//! The sweep stays on the host. It keeps one `machine` up for as long as cells can share it, and
//! has the agent in there run the `cells`, since those share their rounds with the host's own.

mod cells;
mod guests;
mod host_pages;
mod keeper;
mod machine;
mod marks;
mod observer;
mod resources;

pub(super) use cells::{agent_in_guest, serve_cells};
pub use guests::AssignOptions;
pub(super) use guests::Guests;
pub(super) use machine::Machine;
pub(super) use resources::guest_memory;
