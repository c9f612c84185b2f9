//! What goes into an [`IoQueue`](super::IoQueue), and what comes out.

use std::time::Duration;

use crate::dma::{Access, MappingStatistics};
use crate::nvme::IoError;

/// What an I/O does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Makes completed writes durable. It has no range and no buffer.
    Flush,
    /// From the buffer to the drive.
    Write,
    /// From the drive into the buffer.
    Read,
    /// Deallocates a range. It has no buffer.
    Trim,
    /// Has the drive compare a range with the buffer, and fails if they differ.
    Compare,
    /// Writes at the write pointer of the zone that holds the offset, wherever that is by then.
    ZoneAppend,
    /// Sets a range to zeros. It has no buffer.
    WriteZeroes,
    /// Makes a range fail every read until it is written again. It has no buffer.
    WriteUncorrectable,
    /// Has the drive check that it can read a range. It has no buffer.
    Verify,
}

impl Operation {
    /// By discriminant.
    pub(super) const ALL: [Self; 9] = [
        Self::Flush,
        Self::Write,
        Self::Read,
        Self::Trim,
        Self::Compare,
        Self::ZoneAppend,
        Self::WriteZeroes,
        Self::WriteUncorrectable,
        Self::Verify,
    ];

    /// What the drive does with the buffer, if it has one.
    #[inline(always)]
    pub(super) fn access(self) -> Option<Access> {
        let access = if self == Self::Read { Access::DeviceWrites } else { Access::DeviceReads };
        let has_buffer =
            matches!(self, Self::Write | Self::Read | Self::Compare | Self::ZoneAppend);
        has_buffer.then_some(access)
    }

    /// Whether it writes blocks, and so moves a zone's write pointer.
    pub(super) fn is_write(self) -> bool {
        !matches!(self, Self::Flush | Self::Read | Self::Trim | Self::Compare | Self::Verify)
    }
}

/// One I/O. Its data is in the buffer of the tag that it is submitted with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Io {
    /// What it does.
    pub operation: Operation,
    /// Which of the queue's namespaces, counting from 0 in the order given.
    pub namespace: usize,
    /// Where on it, in bytes. Extended blocks count with their metadata, here and in the length:
    /// see [`Format::buffer_block_size`](crate::Format::buffer_block_size).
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

/// What a queue did.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// For each namespace, in the order given.
    pub namespaces: Vec<NamespaceStatistics>,
    /// For the buffer, which they share.
    pub mapping: MappingStatistics,
    /// The time it took to allocate the buffer and, under `static`, to pin and map it.
    pub pin_time: Duration,
    /// The interrupts that its drives have raised for it.
    pub interrupts: u64,
    /// If it was asked to time its polling, and has no interrupts.
    pub polling: Option<PollingTime>,
}

/// How long a queue polled for completions that had not come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PollingTime {
    /// Of all its waits together.
    pub total: Duration,
    /// From the start of the first wait to the end of the last.
    pub period: Duration,
}

/// What a queue did on one namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamespaceStatistics {
    /// I/Os submitted.
    pub ios: u64,
    /// Commands sent for them: more, where I/Os were split.
    pub commands: u64,
    /// How often a command was sent again, because its status allowed that.
    pub retries: u64,
    /// Writes to the doorbell registers. Those of a drive are counted on its first namespace.
    pub doorbells: u64,
    /// The entries in its drive's queue.
    pub queue_size: usize,
}
