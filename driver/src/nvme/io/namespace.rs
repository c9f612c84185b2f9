//! A namespace as the I/O path sees it: all that can be known before any I/O, by operation.

use super::pair::QueuePair;
use super::{Operation, QueueOptions};
use crate::nvme::Namespace;
use crate::spec::Nsid;
use crate::spec::command::{TransferTemplate, io};

pub(super) struct OpenNamespace {
    pub(super) block_mask: u64,
    pub(super) block_shift: u32,
    pub(super) nsid: Nsid,
    /// Which of the queue's pairs leads to it.
    pub(super) pair: usize,
    pub(super) ios: u64,
    pub(super) extra_commands: u64,
    operations: [OperationRules; Operation::ALL.len()],
}

/// Lengths are in bytes.
pub(super) struct OperationRules {
    /// 0 if the operation is not allowed.
    pub(super) longest_io: usize,
    /// A longer I/O is split.
    pub(super) longest_command: usize,
    /// The lesser of those two, or 0 if the operation has no buffer.
    pub(super) longest_plain: usize,
    /// Unused if the operation has no buffer.
    pub(super) template: TransferTemplate,
}

impl OpenNamespace {
    /// `pairs[pair]` is on the namespace's controller.
    pub(super) fn new(
        namespace: &Namespace,
        (pairs, pair): (&[QueuePair], usize),
        options: &QueueOptions,
    ) -> Self {
        let (controller, nsid) = (namespace.controller(), namespace.nsid());
        let block_shift = namespace.block_size().trailing_zeros();
        let rules = |operation: Operation| {
            let (is_allowed, longest_io, longest_command) = match operation.access() {
                Some(access) => (
                    options.access.allows(access),
                    options.largest_io,
                    pairs[pair].size.largest_transfer,
                ),
                None if operation == Operation::Trim => {
                    let blocks = controller.info.largest_deallocation as usize;
                    (controller.can_trim(), usize::MAX, blocks << block_shift)
                }
                None => (true, usize::MAX, usize::MAX),
            };
            let longest_io = if is_allowed { longest_io } else { 0 };
            let opcode = if operation == Operation::Read { io::READ } else { io::WRITE };
            OperationRules {
                longest_io,
                longest_command,
                longest_plain: operation.access().map_or(0, |_| longest_io.min(longest_command)),
                template: TransferTemplate::new(opcode, nsid, operation == Operation::DurableWrite),
            }
        };
        Self {
            block_mask: namespace.block_size() - 1,
            block_shift,
            nsid,
            pair,
            ios: 0,
            extra_commands: 0,
            operations: Operation::ALL.map(rules),
        }
    }

    #[inline(always)]
    pub(super) fn rules(&self, operation: Operation) -> &OperationRules {
        &self.operations[operation as usize]
    }
}
