//! The way of one operation to one namespace: all that can be known of it before any I/O.

use super::pair::QueuePair;
use super::slots::Occupancy;
use super::{Operation, QueueOptions};
use crate::nvme::Namespace;
use crate::nvme::ring::Producer;
use crate::spec::Nsid;
use crate::spec::command::{TransferTemplate, io};

/// A namespace's routes, by operation.
pub(super) type Routes = [Route; Operation::ALL.len()];

/// Lengths are in bytes. All that a plain I/O touches lies in the first cache line.
#[repr(C, align(64))]
pub(super) struct Route {
    /// An I/O is plain if it is no longer than this, which is 0 for an operation without a buffer,
    pub(super) longest_plain: usize,
    /// and if its offset and length have none of these bits.
    pub(super) plain_mask: u64,
    /// Unused if the operation has no buffer.
    pub(super) template: TransferTemplate,
    pub(super) ring: Producer,
    pub(super) ios: u64,
    pub(super) block_shift: u32,
    /// That of a slot with a whole I/O on this route.
    pub(super) occupancy: Occupancy,

    /// 0 if the operation is not allowed.
    pub(super) longest_io: usize,
    pub(super) block_mask: u64,
    longest_command: usize,
    /// No command crosses a multiple of one more than this.
    boundary_mask: u64,
    /// The pieces of a split I/O are this long, but for the first and last,
    pub(super) piece_len: usize,
    /// and the first is shorter by the bits of its offset that are in this.
    piece_mask: u64,
    pub(super) extra_commands: u64,
    pub(super) retries: u64,
    pub(super) nsid: Nsid,
    pub(super) operation: Operation,
}

impl Route {
    /// `pair` is on the namespace's controller.
    pub(super) fn all_to(
        namespace: &Namespace,
        pair: &QueuePair,
        options: &QueueOptions,
    ) -> Routes {
        Operation::ALL.map(|operation| Self::new(operation, namespace, pair, options))
    }

    fn new(
        operation: Operation,
        namespace: &Namespace,
        pair: &QueuePair,
        options: &QueueOptions,
    ) -> Self {
        let (controller, nsid) = (namespace.controller(), namespace.nsid());
        let (block_shift, block_mask) =
            (namespace.block_size().trailing_zeros(), namespace.block_size() - 1);
        let (is_allowed, longest_io, longest_command) = match operation.access() {
            Some(access) => {
                (options.access.allows(access), options.largest_io, pair.size.largest_transfer)
            }
            None if operation == Operation::Trim => {
                let blocks = controller.info.largest_deallocation as usize;
                (controller.can_trim(), usize::MAX, blocks << block_shift)
            }
            None => (true, usize::MAX, usize::MAX),
        };
        let longest_io = if is_allowed { longest_io } else { 0 };
        let boundary = operation.access().and(namespace.boundary());
        let mut longest_plain = operation.access().map_or(0, |_| longest_io.min(longest_command));
        // With the top bit, no sum of offset and length overflows.
        let mut plain_mask = block_mask | 1 << 63;
        if let Some((boundary, shift)) = boundary.zip(longest_plain.checked_ilog2()) {
            // What is aligned to its own length crosses no boundary, and takes no further check.
            longest_plain = 1 << shift.min(boundary.ilog2());
            plain_mask |= longest_plain as u64 - 1;
        }
        let piece_len =
            longest_command.min(boundary.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX));
        let opcode = if operation == Operation::Read { io::READ } else { io::WRITE };
        Self {
            longest_plain,
            plain_mask,
            template: TransferTemplate::new(opcode, nsid, operation == Operation::DurableWrite),
            ring: pair.submissions.producer.clone(),
            ios: 0,
            block_shift,
            occupancy: pair.occupancy,
            longest_io,
            block_mask,
            longest_command,
            boundary_mask: boundary.map_or(u64::MAX, |bytes| bytes - 1),
            piece_len,
            piece_mask: boundary.map_or(0, |_| piece_len as u64 - 1),
            extra_commands: 0,
            retries: 0,
            nsid,
            operation,
        }
    }

    /// Whether one command can take all of a valid I/O.
    #[inline(always)]
    pub(super) fn fits(&self, offset: u64, len: usize) -> bool {
        len <= self.longest_command && (len as u64 - 1) <= !offset & self.boundary_mask
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the mask is below a `usize`")]
    pub(super) fn first_piece_len(&self, offset: u64) -> usize {
        self.piece_len - (offset & self.piece_mask) as usize
    }
}
