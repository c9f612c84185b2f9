//! The plain path under a policy: one command, between opening a buffer and closing it.

use super::queue_pair::Role;
use super::{Completion, Io, IoError, IoQueue};
use crate::spec::PAGE;

impl IoQueue {
    /// Takes a valid read or write within one page. For any other I/O, and under `static`, it does
    /// nothing and returns `None`.
    #[inline(always)]
    pub(super) fn submit_gated(&mut self, tag: usize, io: Io) -> Option<Result<(), IoError>> {
        let opcode = io.operation.plain_opcode()?;
        let access = io.operation.access()?;
        let offset = self.buffers.places.get(tag)?.offset;
        let gate = self.buffers.gate()?;
        let target = self.targets.get_mut(io.namespace)?;
        let pair = &mut self.pairs[target.pair];
        let is_plain = target.is_plain(&io, self.options.largest_io.min(PAGE - offset % PAGE))
            && self.options.access.allows(access)
            && pair.is_idle(tag)
            && !gate.holds(tag);
        if !is_plain {
            return None;
        }
        let address = match gate.open(tag, offset..offset + io.len, access) {
            Ok(address) => address,
            Err(error) => return Some(Err(error.into())),
        };
        pair.post(tag, Role::Gated, target.command(opcode, &io, [address.0, 0]));
        target.ios += 1;
        Some(Ok(()))
    }

    /// The next completion of the pair `current`, if it is the success of such an I/O.
    #[inline(always)]
    pub(super) fn poll_gated(&mut self, current: usize) -> Option<Completion> {
        let gate = self.buffers.gate()?;
        let tag = self.pairs[current].complete_plain(Role::Gated)?;
        Some(Completion { tag, outcome: gate.close(tag).map_err(IoError::from) })
    }
}
