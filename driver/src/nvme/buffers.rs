//! A queue's buffer memory, mapped once or behind a policy, and each tag's place in it.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use super::{Completion, Error, IoError, QueueOptions};
use crate::dma::policy::Gate;
use crate::dma::{AddressMap, AddressSpace, Iova, MappingStatistics, Mode, Region};
use crate::spec::PAGE;

pub(super) struct Buffers {
    /// Where the devices find the buffer under `static`. Under a policy it is empty.
    pub(super) addresses: AddressMap,
    pub(super) len: usize,
    /// By tag.
    pub(super) places: Box<[Place]>,
    largest_io: usize,
    /// The highest offset at which the largest I/O fits.
    last_offset: usize,
    alignment_mask: usize,
    memory: Memory,
    pub(super) pin_time: Duration,
    is_physical: bool,
}

/// A tag's buffer, checked and translated when it is placed and not for each I/O.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    pub(super) offset: usize,
    pub(super) address: Iova,
    /// The bytes of it that one PRP entry reaches. 0 under a policy, which so costs `static` not
    /// even a test.
    pub(super) plain_len: usize,
}

enum Memory {
    Static(Region),
    Gated(Box<Gate>),
}

impl Place {
    #[inline]
    fn new(addresses: &AddressMap, offset: usize, len: usize) -> Self {
        match addresses.get(offset) {
            Some(address) => Self { offset, address, plain_len: len.min(PAGE - offset % PAGE) },
            None => Self { offset, address: Iova(0), plain_len: 0 },
        }
    }
}

impl Buffers {
    pub(super) fn new(space: &AddressSpace, options: &QueueOptions) -> Result<Self, Error> {
        let began = Instant::now();
        let (addresses, memory) = match Gate::new(space, options.load(), &options.protection)? {
            Some(gate) => (AddressMap::default(), Memory::Gated(Box::new(gate))),
            None => {
                let region = space.buffers(options.buffer_size.max(1), options.page_size)?;
                (region.addresses().clone(), Memory::Static(region))
            }
        };
        let is_physical = space.mode() == Some(Mode::Phys);
        let place = |tag| Place::new(&addresses, tag * options.first_stride(), options.largest_io);
        Ok(Self {
            places: (0..options.depth).map(place).collect(),
            addresses,
            len: options.buffer_size,
            largest_io: options.largest_io,
            last_offset: options.buffer_size - options.largest_io,
            alignment_mask: options.buffer_alignment - 1,
            memory,
            pin_time: began.elapsed(),
            is_physical,
        })
    }

    /// `None` if there is no such tag, or its buffer cannot lie there.
    #[inline]
    pub(super) fn place(&mut self, tag: usize, offset: usize) -> Option<()> {
        let fits = offset <= self.last_offset && offset & self.alignment_mask == 0;
        *self.places.get_mut(tag).filter(|_| fits)? =
            Place::new(&self.addresses, offset, self.largest_io);
        Some(())
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        match &self.memory {
            Memory::Static(region) => region.start(),
            Memory::Gated(gate) => gate.start(),
        }
    }

    #[inline]
    pub(super) fn gate(&mut self) -> Option<&mut Gate> {
        match &mut self.memory {
            Memory::Static(_) => None,
            Memory::Gated(gate) => Some(gate),
        }
    }

    pub(super) fn is_open(&self, tag: usize) -> bool {
        matches!(&self.memory, Memory::Gated(gate) if gate.holds(tag))
    }

    /// Ends the tag's I/O, which fails too if a policy cannot let go of its buffer.
    pub(super) fn close(&mut self, tag: usize, outcome: Result<(), IoError>) -> Completion {
        let closed = self.gate().map_or(Ok(()), |gate| gate.close(tag));
        Completion { tag, outcome: outcome.and(closed.map_err(IoError::from)) }
    }

    /// Unmaps and frees the memory, which no device may be using.
    pub(super) fn finish(self) -> Result<MappingStatistics, Error> {
        let region = match self.memory {
            Memory::Gated(gate) => return Ok(gate.finish()?),
            Memory::Static(region) => region,
        };
        let (pinned, (maps, map_time)) = (region.pinned_bytes(), region.maps());
        let began = Instant::now();
        let unmaps = u64::from(region.release() && !self.is_physical);
        Ok(MappingStatistics {
            maps,
            unmaps,
            map_time,
            unmap_time: if unmaps == 0 { Duration::ZERO } else { began.elapsed() },
            reuse_rate: 1.0,
            longest_exposure: None,
            mean_exposure: None,
            peak_pinned_bytes: pinned,
            pinned_timeline: vec![(Duration::ZERO, pinned)],
        })
    }
}
