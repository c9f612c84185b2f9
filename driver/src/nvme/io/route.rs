//! The way of one operation to one namespace: all that can be known of it before any I/O.

use std::num::NonZeroU64;

use super::divisor::ExactDivisor;
use super::encode::Encoding;
use super::order::Dependency;
use super::pair::QueuePair;
use super::prp::MOST_DESCRIPTORS;
use super::slots::Occupancy;
use super::{Operation, QueueOptions};
use crate::dma::Access;
use crate::nvme::Namespace;
use crate::spec::command::BlockCommand;
use crate::spec::pi::Tuples;

/// Lengths are in blocks, and sizes in bytes. A bare I/O reads only the first two cache lines.
#[repr(C, align(64))]
pub(super) struct Route {
    pub(super) encoding: Encoding,
    /// By the size of a block.
    pub(super) divisor: ExactDivisor,
    /// No I/O starts beyond this, so that none ends beyond 64 bits.
    pub(super) last_start: u64,
    /// 0 if none of its I/O is bare.
    pub(super) longest_bare: u64,
    /// The numbers of a bare I/O's blocks differ only in these bits.
    pub(super) bare_mask: u64,
    /// That of a slot with a bare I/O on this route.
    pub(super) occupancy: Occupancy,
    pub(super) ios: u64,

    /// 0 if the operation is not allowed.
    pub(super) longest_io: u64,
    /// 0 if the drive lacks the operation.
    pub(super) longest_command: u64,
    /// No command crosses a multiple of this.
    pub(super) boundary: Option<NonZeroU64>,
    /// In an I/O's buffer, offset and length.
    pub(super) block_size: usize,
    /// In the metadata buffer, for each block.
    pub(super) metadata_size: usize,
    /// If they are the driver's to make or check.
    pub(super) tuples: Option<Tuples>,
    pub(super) dependency: Dependency,
    pub(super) operation: Operation,
    pub(super) access: Option<Access>,
    /// The first of the queue's namespaces that is this one.
    pub(super) namespace: usize,
    pub(super) extra_commands: u64,
    pub(super) retries: u64,
}

impl Namespace {
    /// Whether it has the command for `operation`.
    pub fn supports(&self, operation: Operation) -> bool {
        self.largest_command(operation).is_some()
    }

    /// In bytes of data.
    fn largest_command(&self, operation: Operation) -> Option<u64> {
        let limits = &self.controller().info.limits;
        match operation {
            Operation::Flush | Operation::Read | Operation::Write => Some(u64::MAX),
            Operation::Trim => limits.deallocate.map(|_| u64::MAX),
            Operation::Compare => limits.compare,
            Operation::Verify => limits.verify,
            Operation::WriteZeroes => limits.write_zeroes,
            Operation::WriteUncorrectable => limits.write_uncorrectable,
            Operation::ZoneAppend => self.largest_append,
        }
    }

    /// The most blocks in one command of a queue with these `options`.
    fn longest_command(&self, operation: Operation, options: &QueueOptions) -> u64 {
        let (format, by_drive) = (self.format(), options.pi.by_drive);
        let mut largest = self.largest_command(operation).unwrap_or(0);
        if operation.access().is_some() {
            // One more descriptor is for the seam between two runs of memory.
            let listed = options.element_size().map(|it| it.saturating_mul(MOST_DESCRIPTORS - 1));
            let transfer = self.controller().largest_transfer().min(listed.unwrap_or(usize::MAX));
            largest = largest.min(transfer as u64);
        }
        // A drive's own tuple would take the place of the one that is to be compared.
        if operation == Operation::Compare && format.pi.is_some() && by_drive {
            return 0;
        }
        (largest / format.buffer_block_size(by_drive) as u64).min(BlockCommand::MOST_BLOCKS)
    }
}

impl Route {
    /// `index` is the namespace's among the queue's, and `pair` is on its controller.
    pub(super) fn new(
        operation: Operation,
        (index, namespace): (usize, &Namespace),
        pair: &QueuePair,
        options: &QueueOptions,
    ) -> Self {
        let (format, pi, access) = (namespace.format(), options.pi, operation.access());
        let block_size = format.buffer_block_size(pi.by_drive);
        let last_start = u64::MAX / 2 / block_size as u64;
        let longest_command = namespace.longest_command(operation, options);
        let longest_io = match access {
            _ if longest_command == 0 => 0,
            Some(access) if !options.access.allows(access) => 0,
            Some(_) => (options.largest_io / block_size) as u64,
            None => last_start,
        };
        let zone = namespace.zoning().and_then(|zoning| NonZeroU64::new(zoning.zone_blocks));
        let boundary = access.and(namespace.boundary()).and_then(NonZeroU64::new).or(zone);
        // An append lands wherever the write pointer is, but its children must follow one another.
        let is_sequential = match operation {
            Operation::ZoneAppend => options.orders_appends || longest_io > longest_command,
            _ => operation.is_write(),
        };
        let dependency = match zone {
            Some(zone) if is_sequential => Dependency::ZoneWrite(zone),
            _ if operation == Operation::Trim => Dependency::Trim,
            _ if operation == Operation::Flush => Dependency::None,
            _ => Dependency::Blocks,
        };
        let encoding = Encoding::new(operation, namespace, options);
        let is_bare = access.is_some()
            && dependency == Dependency::Blocks
            && operation != Operation::ZoneAppend
            && format.metadata_size == 0
            && options.sgl.is_none()
            && !(options.uses_placement && operation.is_write());
        let has_own_tuples = access.is_some_and(|it| it == Access::DeviceReads || pi.checks_any());
        Self {
            encoding,
            divisor: ExactDivisor::new(block_size as u64),
            last_start,
            longest_bare: if is_bare { longest_io.min(longest_command) } else { 0 },
            bare_mask: boundary.map_or(u64::MAX, |blocks| (1 << blocks.trailing_zeros()) - 1),
            occupancy: pair.occupancy,
            ios: 0,
            longest_io,
            longest_command,
            boundary,
            block_size,
            metadata_size: access.map_or(0, |_| format.separate_metadata_size(pi.by_drive)),
            tuples: Tuples::of(&format).filter(|_| has_own_tuples && !pi.by_drive),
            dependency,
            operation,
            access,
            namespace: index,
            extra_commands: 0,
            retries: 0,
        }
    }

    /// Whether any of its I/O can take more than one command.
    pub(super) fn may_split(&self) -> bool {
        self.longest_io > self.longest_command || self.boundary.is_some()
    }

    /// The size of so many blocks of a buffer.
    #[inline(always)]
    pub(super) fn bytes(&self, blocks: u64) -> usize {
        in_buffer(blocks) * self.block_size
    }

    /// The size of their metadata in its own buffer.
    #[inline(always)]
    pub(super) fn metadata_bytes(&self, blocks: u64) -> usize {
        in_buffer(blocks) * self.metadata_size
    }
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "they are fewer than a buffer's bytes")]
fn in_buffer(blocks: u64) -> usize {
    blocks as usize
}
