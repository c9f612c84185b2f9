//! Checking an I/O, and turning its bytes into blocks.

use super::slots::{Blocks, SlotState};
use super::{Io, IoQueue, Operation};
use crate::nvme::IoError;

/// Which path an I/O is checked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Path {
    Bare,
    General,
}

impl IoQueue {
    /// The number of the I/O's route and its blocks, if it is valid and `path` can take it.
    #[inline(always)]
    pub(super) fn validate(&self, path: Path, tag: usize, io: &Io) -> Option<(usize, Blocks)> {
        let (state, is_bare) = (self.slots.get(tag)?.state(), path == Path::Bare);
        require(state == SlotState::Ready || !is_bare && state == SlotState::Idle)?;
        let number = Self::route_number(io)?;
        let route = self.routes.get(number)?;
        if !is_bare && io.operation == Operation::Flush {
            return Some((number, Blocks { first: 0, count: 1 }));
        }
        // What is no multiple of a block gives a quotient beyond both limits.
        let [first, count] = [io.offset, io.len as u64].map(|bytes| route.divisor.divide(bytes));
        let longest = if is_bare { route.longest_bare } else { route.longest_io };
        require(count.wrapping_sub(1) < longest && first <= route.last_start)?;
        require(!is_bare || first ^ (first + count - 1) <= route.bare_mask)?;
        Some((number, Blocks { first, count }))
    }

    #[inline(always)]
    fn route_number(io: &Io) -> Option<usize> {
        io.namespace.checked_mul(Operation::ALL.len())?.checked_add(io.operation as usize)
    }

    /// Why the general path cannot take the I/O.
    #[cold]
    pub(super) fn explain(&self, tag: usize, io: Io) -> IoError {
        let is_free = self.slots.get(tag).is_some_and(|slot| slot.is_free());
        let route = Self::route_number(&io).and_then(|number| self.routes.get(number));
        IoError::Invalid(match (route, io.operation.access()) {
            _ if !is_free => "its tag is in flight, or not below the depth",
            (None, _) => "the queue has no such namespace",
            (Some(route), _) if route.longest_command == 0 => match io.operation {
                Operation::Trim => "the drive cannot trim",
                _ => "the drive cannot do that on this namespace",
            },
            (_, Some(access)) if !self.options.access.allows(access) => {
                "the queue was opened for the other direction"
            }
            (_, Some(_)) if io.len > self.options.largest_io => {
                "it is larger than the queue was opened for"
            }
            _ => "it is not made of whole blocks",
        })
    }
}

#[inline(always)]
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
