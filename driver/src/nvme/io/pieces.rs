//! What is remembered of a split I/O while its pieces are in flight.

use super::Io;
use crate::nvme::{Failure, IoError};
use crate::spec::Status;

/// A tag's last I/O that took several commands. It completes once, when its last piece does.
#[derive(Clone, Copy)]
pub(super) struct Split {
    pub(super) io: Io,
    /// The bytes at its end that no command was sent for yet.
    pub(super) unsent: usize,
    /// The first thing that went wrong.
    pub(super) error: Option<CommandError>,
    /// What the PRPs in the tag's further slots are for.
    pub(super) described: PieceLayout,
}

/// A buffer's address, the length of its first piece, and that of the others.
pub(super) type PieceLayout = (u64, usize, usize);

/// Why a command failed.
#[derive(Clone, Copy)]
pub(super) enum CommandError {
    Status(Status),
    Controller(Failure),
}

impl From<CommandError> for IoError {
    #[cold]
    fn from(error: CommandError) -> Self {
        match error {
            CommandError::Status(status) => status.into(),
            CommandError::Controller(failure) => Self::Controller(failure),
        }
    }
}

pub(super) const NOT_DESCRIBED: PieceLayout = (0, 0, 0);

impl Split {
    pub(super) fn unused(io: Io) -> Self {
        Self { io, unsent: 0, error: None, described: NOT_DESCRIBED }
    }
}
