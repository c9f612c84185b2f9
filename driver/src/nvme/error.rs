use std::time::Duration;

use crate::setting::{DEPTH, INTERRUPTS, QUEUE_SIZE, TIMEOUT};
use crate::spec::{Nsid, PiError, Status};
use crate::{Drive, dma, pci};

/// Why a controller, namespace or queue cannot be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Dma(#[from] dma::Error),
    #[error("{drive}: {failure}")]
    Controller { drive: Drive, failure: Failure },
    #[error("{drive}: the controller refused to {action}: {status}")]
    Refused { drive: Drive, action: &'static str, status: Status },
    #[error(
        "{drive}: the controller reports nonsense for {field}.\n\
         Update its firmware, or see whether the kernel's driver accepts it"
    )]
    Nonsense { drive: Drive, field: &'static str },
    #[error("{drive}: the controller {reason}, which nvfio does not support.\nUse another drive")]
    Unsupported { drive: Drive, reason: &'static str },
    #[error("{drive}: has no namespace {nsid}.\nIts active namespaces: {active}")]
    NoNamespace { drive: Drive, nsid: String, active: String },
    #[error(
        "{drive}/{nsid}: is formatted with {bytes} bytes of metadata a block, which nvfio does not \
         support.\nUse a format whose metadata is a multiple of 4 bytes"
    )]
    Metadata { drive: Drive, nsid: Nsid, bytes: u16 },
    #[error(
        "{drive}/{nsid}: is a {kind} namespace, which nvfio does not support.\nUse an ordinary one"
    )]
    CommandSet { drive: Drive, nsid: Nsid, kind: &'static str },
    #[error(
        "{drive}: has {available} queue pairs, and {needed} queues need one each.\n\
         Open {available} or fewer"
    )]
    QueuePairs { drive: Drive, available: usize, needed: usize },
    #[error(
        "{drive}: {DEPTH}={depth} needs a queue of {} entries, and {limit} is {entries}.\n\
         Use {DEPTH}={} or less, or a larger queue",
        depth + 1, entries.saturating_sub(1)
    )]
    Depth { drive: Drive, depth: usize, entries: usize, limit: String },
    #[error(
        "{drive}: {QUEUE_SIZE}={entries} is more than its largest queue, {largest}.\n\
         Use that or less, or max"
    )]
    QueueSize { drive: Drive, entries: usize, largest: usize },
    #[error("cannot open a queue: {0}")]
    Misuse(String),
    #[error(transparent)]
    Claim(pci::Error),
    #[error(
        "{drive}/{nsid}: is not ready after {waited:?}, as during a format or after a power cut.\n\
         Try again later, or raise {TIMEOUT}"
    )]
    NotReady { drive: Drive, nsid: Nsid, waited: Duration },
    #[error("{drive}/{nsid}: {reason}")]
    Unfit { drive: Drive, nsid: Nsid, reason: String },
    #[error("{drive}: the command was not sent: {reason}")]
    NotSent { drive: Drive, reason: String },
    #[error(
        "{drive}: has {available} MSI-X vectors for queues, and {needed} queues with {INTERRUPTS} \
         need one each.\nUse fewer, or poll"
    )]
    Vectors { drive: Drive, available: usize, needed: usize },
    #[error("{drive}: cannot set its interrupts up: {cause}.\nCheck the kernel log, or poll")]
    Interrupts { drive: Drive, cause: std::io::Error },
}

/// Why a controller was given up. It has then been stopped, and all its I/O fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Failure {
    #[error(
        "the drive does not answer: it was removed, or has lost its link.\nCheck the kernel log"
    )]
    Removed,
    #[error("the controller reports a fatal status.\nCheck its error log, or restart the machine")]
    Fatal,
    #[error(
        "the controller is no longer ready: it was reset or removed behind our back.\n\
         Check the kernel log"
    )]
    NoLongerReady,
    #[error(
        "the controller did not {action} within {waited:?}.\n\
         Check `dmesg`, then shut the machine down and start it again"
    )]
    Stuck { action: &'static str, waited: Duration },
    #[error(
        "a command did not complete within {0:?} and could not be aborted, so the controller was \
         reset.\nIf the drive is merely slow, raise {TIMEOUT}"
    )]
    Timeout(Duration),
    #[error(
        "the controller completed command {0:#06x}, which is unknown or was completed before, so \
         it was reset.\nUpdate its firmware"
    )]
    UnknownCompletion(u16),
}

/// Why one I/O failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum IoError {
    /// It was not sent, since it is not valid.
    #[error("{0}")]
    Invalid(&'static str),
    /// The drive says so.
    #[error("{0}")]
    Status(Status),
    /// It took too long, and the drive gave it up when asked.
    #[error("it did not complete within {TIMEOUT}, and was aborted")]
    Aborted,
    /// The whole controller failed.
    #[error(transparent)]
    Controller(Failure),
    /// Its buffer could not be mapped or unmapped.
    #[error(transparent)]
    Mapping(#[from] Box<dma::Error>),
    /// A block's protection information is wrong, as the drive or the driver found.
    #[error(transparent)]
    Pi(Box<PiError>),
}

impl From<Status> for IoError {
    fn from(status: Status) -> Self {
        if status == Status::ABORT_REQUESTED { Self::Aborted } else { Self::Status(status) }
    }
}
