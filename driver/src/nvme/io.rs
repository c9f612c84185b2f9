//! What goes into an [`IoQueue`](super::IoQueue), and what comes out.

use super::IoError;
use crate::dma::Access;
use crate::spec::command::io;

/// What an I/O does.
// Reads and writes are in their opcodes' order, which spares the I/O path a translation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Makes completed writes durable. It has no range and no buffer.
    Flush,
    /// From the buffer to the drive.
    Write,
    /// From the drive into the buffer.
    Read,
    /// A write that is durable once it completes (Force Unit Access).
    DurableWrite,
    /// Deallocates a range. It has no buffer.
    Trim,
}

impl Operation {
    /// The opcode of a read or an ordinary write.
    #[inline(always)]
    pub(super) fn plain_opcode(self) -> Option<u8> {
        match self {
            Self::Read => Some(io::READ),
            Self::Write => Some(io::WRITE),
            _ => None,
        }
    }

    /// What the drive does with the buffer, if it has one.
    #[inline(always)]
    pub(super) fn access(self) -> Option<Access> {
        let access = if self == Self::Read { Access::DeviceWrites } else { Access::DeviceReads };
        (!matches!(self, Self::Trim | Self::Flush)).then_some(access)
    }
}

/// One I/O. Its data is in the buffer of the tag that it is submitted with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Io {
    /// What it does.
    pub operation: Operation,
    /// Which of the queue's namespaces, counting from 0 in the order given.
    pub namespace: usize,
    /// Where on it, in bytes.
    pub offset: u64,
    /// How many bytes.
    pub len: usize,
}

/// An I/O that has ended. The drive is done with its buffer.
#[derive(Debug)]
pub struct Completion {
    /// The tag that it was submitted with.
    pub tag: usize,
    /// How it went.
    pub outcome: Result<(), IoError>,
}

impl Completion {
    #[inline]
    pub(super) fn success(tag: usize) -> Self {
        Self { tag, outcome: Ok(()) }
    }
}
