//! How nvfio works anywhere but in its own process: in the guest of `--vm`, in a guest of `--assign`,
//! or on a machine of `--host`.
//!
//! A *caller* starts `nvfio agent` there, and they exchange `message`s over a `link` on the agent's
//! standard input and output. Arguments and job files go that way too, so no shell ever sees them.

mod link;
mod message;

pub(crate) use link::{Frame, FrameLink, LONGEST_SILENCE, MOST_BODY_BYTES};
pub(crate) use message::{AtStake, FioExit, Message, Readiness};
pub use message::{Caller, Ending};
