//! The two rings of a queue pair (§4.1), and their doorbells.

mod completion;
mod doorbell;
mod submission;

pub(super) use completion::CompletionRing;
pub(super) use doorbell::Doorbell;
pub(super) use submission::SubmissionRing;
