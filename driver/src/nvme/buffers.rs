//! A queue's buffer memory, mapped once or behind a policy.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use super::{Error, QueueOptions};
use crate::dma::policy::Gate;
use crate::dma::{AddressMap, AddressSpace, Iova, MappingStatistics, Mode, Region};

pub(super) struct Buffers {
    /// Where the devices find the buffer under `static`.
    pub(super) addresses: AddressMap,
    pub(super) len: usize,
    pub(super) memory: Memory,
    pub(super) pin_time: Duration,
    is_physical: bool,
}

pub(super) enum Memory {
    Static(Region),
    Gated(Box<Gate>),
}

impl Buffers {
    pub(super) fn new(space: &AddressSpace, options: &QueueOptions) -> Result<Self, Error> {
        let began = Instant::now();
        let (addresses, memory) = match Gate::new(space, options.load(), &options.protection)? {
            Some(gate) => (AddressMap::contiguous(Iova::default()), Memory::Gated(Box::new(gate))),
            None => {
                let region = space.buffers(options.buffer_size.max(1), options.page_size)?;
                (region.addresses().clone(), Memory::Static(region))
            }
        };
        let is_physical = space.mode() == Some(Mode::Phys);
        Ok(Self {
            addresses,
            len: options.buffer_size,
            memory,
            pin_time: began.elapsed(),
            is_physical,
        })
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        match &self.memory {
            Memory::Static(region) => region.start(),
            Memory::Gated(gate) => gate.start(),
        }
    }

    pub(super) fn gate(&mut self) -> Option<&mut Gate> {
        match &mut self.memory {
            Memory::Static(_) => None,
            Memory::Gated(gate) => Some(gate),
        }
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
