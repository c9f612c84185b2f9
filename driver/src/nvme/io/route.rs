//! The way of one operation to one namespace: all that can be known of it before any I/O.

use std::num::NonZeroU64;

use super::encode::Encoding;
use super::options::MOST_DESCRIPTORS;
use super::order::{Dependency, Footprint};
use super::pair::QueuePair;
use super::slots::{Blocks, Occupancy, SlotState};
use super::{Operation, QueueOptions};
use crate::dma::{Access, Policy};
use crate::nvme::Namespace;
use crate::slices::Position;
use crate::spec::command::BlockCommand;
use crate::spec::identify::DeallocationLimits;
use crate::spec::pi::Tuples;
use crate::spec::{Format, PiOptions};

/// What an I/O must keep to.
#[derive(Clone, Copy)]
pub(super) struct SizeLimits {
    /// In bytes. 0 if the operation is not allowed, or has no range.
    pub(super) largest: usize,
    /// Its offset and length have none of these bits. With the top one, their sum cannot overflow.
    pub(super) mask: u64,
}

/// Lengths are in blocks, and sizes in bytes.
#[repr(C, align(512))]
pub(super) struct Route {
    pub(super) encoding: Encoding,
    /// That of a slot with all of an I/O on this route.
    pub(super) occupancy: Occupancy,
    pub(super) pair: Position<QueuePair>,
    /// Nothing is within these while the bare path is closed.
    pub(super) bare: SizeLimits,
    pub(super) ios: u64,
    /// A block's size is `odd_factor << shift`.
    pub(super) shift: u32,
    pub(super) odd_factor: u64,
    pub(super) general: SizeLimits,
    /// 0 if none of its I/O is bare.
    pub(super) largest_bare: usize,
    /// The longest request that needs no more than its one command. Its blocks' numbers differ only
    /// in the bits of `whole_mask`.
    longest_whole: u64,
    whole_mask: u64,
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
    pub(super) format: Format,
    pub(super) pi: PiOptions,
    /// What one command takes of a trim.
    pub(super) trim_limits: DeallocationLimits,
    pub(super) dependency: Dependency,
    zone: Option<NonZeroU64>,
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
    /// `index` is the namespace's among the queue's.
    pub(super) fn new(
        operation: Operation,
        index: usize,
        namespace: &Namespace,
        occupancy: Occupancy,
        options: &QueueOptions,
    ) -> Self {
        let (format, pi, access) = (namespace.format(), options.pi, operation.access());
        let block_size = format.buffer_block_size(pi.by_drive);
        let shift = block_size.trailing_zeros();
        let mask = (1 << 63) | ((1 << shift) - 1);
        let longest_command = namespace.longest_command(operation, options);
        let largest_io = match access {
            _ if longest_command == 0 || operation == Operation::Flush => 0,
            Some(access) if !options.access.allows(access) => 0,
            Some(_) => options.largest_io,
            None => usize::MAX,
        };
        let largest_command = in_buffer(longest_command) * block_size;
        let zone = namespace.zoning().and_then(|zoning| NonZeroU64::new(zoning.zone_blocks));
        let boundary = access.and(namespace.boundary()).and_then(NonZeroU64::new).or(zone);
        // An append lands wherever the write pointer is, but its children must follow one another.
        let is_sequential = match operation {
            Operation::ZoneAppend => options.orders_appends || largest_io > largest_command,
            _ => operation.is_write(),
        };
        let dependency = match zone {
            Some(_) if is_sequential => Dependency::ZoneWrite,
            _ if operation == Operation::Trim => Dependency::Trim,
            _ if operation == Operation::Flush => Dependency::None,
            _ => Dependency::Blocks,
        };
        let encoding = Encoding::new(operation, namespace, options);
        let has_own_tuples = access.is_some_and(|it| it == Access::DeviceReads || pi.checks_any());
        let tuples = Tuples::of(&format).filter(|_| has_own_tuples && !pi.by_drive);
        let is_mapped = access.is_some() && options.protection.policy != Policy::Static;
        let is_checked = tuples.is_some() && access == Some(Access::DeviceWrites);
        let state = if is_mapped || is_checked { SlotState::Child } else { SlotState::Whole };
        let is_bare = access.is_some()
            && !is_mapped
            && dependency == Dependency::Blocks
            && !encoding.is_extended
            && !encoding.has_sgl();
        let whole_mask = boundary.map_or(u64::MAX, |it| (1 << it.trailing_zeros()) - 1);
        let mut bare =
            SizeLimits { largest: if is_bare { largest_io.min(largest_command) } else { 0 }, mask };
        if let Some((blocks, size)) = boundary.zip(bare.largest.checked_ilog2()) {
            // What is aligned to its own length crosses no boundary, and needs no further check.
            bare.largest = 1 << size.min(blocks.trailing_zeros() + shift);
            bare.mask |= bare.largest as u64 - 1;
        }
        let mut trim_limits = namespace.controller().info.limits.deallocate.unwrap_or_default();
        trim_limits.ranges = trim_limits.ranges.min(options.trim_ranges);
        Self {
            encoding,
            occupancy: Occupancy { state, ..occupancy },
            pair: Position::of(occupancy.pair()),
            bare,
            ios: 0,
            shift,
            odd_factor: (block_size >> shift) as u64,
            general: SizeLimits { largest: largest_io, mask },
            largest_bare: bare.largest,
            longest_whole: match operation {
                Operation::Trim => trim_limits.blocks.min(trim_limits.range_blocks.into()),
                _ => longest_command,
            },
            whole_mask,
            longest_command,
            boundary,
            block_size,
            metadata_size: access.map_or(0, |_| format.separate_metadata_size(pi.by_drive)),
            tuples,
            format,
            pi,
            trim_limits,
            dependency,
            zone,
            operation,
            access,
            namespace: index,
            extra_commands: 0,
            retries: 0,
        }
    }

    /// Whether one command is all that a request for these valid blocks needs.
    #[inline(always)]
    pub(super) fn is_whole(&self, Blocks { first, count }: Blocks) -> bool {
        count <= self.longest_whole && first ^ (first + count - 1) <= self.whole_mask
    }

    #[inline(always)]
    pub(super) fn claim(&self, blocks: Blocks) -> Footprint {
        let mut blocks = blocks.range();
        if let (Dependency::ZoneWrite, Some(zone)) = (self.dependency, self.zone) {
            blocks = blocks.start - blocks.start % zone..blocks.end.next_multiple_of(zone.get());
        }
        Footprint { dependency: self.dependency, namespace: self.namespace, blocks }
    }

    /// Whether any of its I/O can take more than one command.
    pub(super) fn may_split(&self) -> bool {
        self.general.largest > self.bytes(self.longest_command) || self.boundary.is_some()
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
