//! Checking an I/O, and turning its bytes into blocks.

use super::route::{Route, SizeLimits};
use super::slots::Blocks;
use super::{Io, IoQueue, Operation};
use crate::nvme::IoError;

/// Which path an I/O is checked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Path {
    Bare,
    General,
}

impl Route {
    /// Whether the I/O is valid, and `path` can take it.
    #[inline(always)]
    pub(super) fn validate(&self, path: Path, io: &Io) -> bool {
        let SizeLimits { largest, mask } =
            if path == Path::Bare { self.bare } else { self.general };
        let (offset, len) = (io.offset, io.len as u64);
        let is_whole_blocks = |size| offset.is_multiple_of(size) && len.is_multiple_of(size);
        io.len.wrapping_sub(1) < largest
            && (offset | len) & mask == 0
            && (path == Path::Bare || self.odd_factor == 1 || is_whole_blocks(self.odd_factor))
    }

    /// Those of a valid I/O.
    #[inline(always)]
    pub(super) fn blocks(&self, path: Path, io: &Io) -> Blocks {
        let (first, count) = (io.offset >> self.shift, ((io.len as u64 - 1) >> self.shift) + 1);
        if path == Path::Bare || self.odd_factor == 1 {
            return Blocks { first, count };
        }
        Blocks { first: first / self.odd_factor, count: count / self.odd_factor }
    }
}

impl Io {
    /// The number that its route has, if the queue has its namespace.
    #[inline(always)]
    pub(super) fn route(&self) -> usize {
        self.namespace.saturating_mul(Operation::ALL.len()).saturating_add(self.operation as usize)
    }
}

impl IoQueue {
    /// Why the general path cannot take the I/O.
    #[cold]
    pub(super) fn explain(&self, tag: usize, route: usize, len: usize) -> IoError {
        let is_free = self.slots.get(tag).is_some_and(|slot| slot.is_free());
        let route = self.routes.get(route);
        IoError::Invalid(match (route, route.and_then(|route| route.access)) {
            _ if !is_free => "its tag is in flight, or not below the depth",
            (None, _) => "the queue has no such namespace",
            (Some(route), _) if route.longest_command == 0 => match route.operation {
                Operation::Trim => "the drive cannot trim",
                _ => "the drive cannot do that on this namespace",
            },
            (_, Some(access)) if !self.options.access.allows(access) => {
                "the queue was opened for the other direction"
            }
            (_, Some(_)) if len > self.options.largest_io => {
                "it is larger than the queue was opened for"
            }
            _ => "it is not made of whole blocks",
        })
    }
}
